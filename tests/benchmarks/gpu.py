"""All that a GPU is wanted for, in order of worth, until the time is up. Run it again to go on."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from dgrepro.paths import data_root
from dgrepro.runs.store import RECORDS

ROOT = Path(__file__).parents[2]
CUDA_TESTS = [f"tests/training/test_{name}.py" for name in ("device", "no_sync", "features")]
SWEEPS = {
    "colored-mnist": "drm/colored-mnist --methods erm,drm --held-out -90%",
    "resnet-row": "matchdg/rotated-mnist-resnet",  # the hardest column of the next
    "table-2-mnist": "matchdg/rotated-mnist",
    "table-2-fashion": "matchdg/rotated-fashion",
    "pacs-matchdg": "matchdg/pacs-resnet18",
    "pacs-drm": "drm/pacs --methods erm,drm",
}
SAVE_SECONDS = "5"  # a run that is stopped loses this long, and its way to the next checkpoint
GRACE = 3  # seconds between Ctrl-C and the kill
DONE, STOPPED, REFUSED, FAILED = "done", "stopped at the time limit", "passed over", "FAILED"
# Asked in a process of its own, so that this one holds no memory on the card.
ASK = """import torch
from dgrepro.training.device import find_devices
from dgrepro.training.provenance import environment
print(environment(torch.device(find_devices("cuda")[0]))["commit"] or "")"""


def checks(scale):
    quick = ["--quick", "--scale", "laptop"] if scale == "smoke" else []
    return {
        "cuda-tests": ["pytest", "-q", "-k", "cuda", "-p", "no:cacheprovider", *CUDA_TESTS],
        "benchmark": ["tests.benchmarks.bench", *quick],
    }


def within(seconds, module, log, environment):
    """The exit status of ``python -m``, or ``None`` if it had to be stopped. It leaves no process behind."""
    with log.open("w") as file:
        command = [sys.executable, "-u", "-m", *module]
        process = subprocess.Popen(
            command, stdout=file, stderr=subprocess.STDOUT, cwd=ROOT, env=environment, start_new_session=True
        )
    try:
        return process.wait(seconds - GRACE)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            with suppress(subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)
                process.wait(GRACE)
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def unshippable(commit):
    """Why records that name this commit would be trained in vain, if they would."""
    if not commit:
        return "its records would name no commit, and could not be shipped. Set DGREPRO_COMMIT."
    if commit.endswith("-dirty"):
        return "its records could not be shipped until the changes in dgrepro/ are committed."
    return None


def work(folder, seconds, scale, obstacle=None):
    """Yields each job's name and how it ended. A check that has passed at this scale is not made again."""
    deadline = time.monotonic() + seconds
    environment = {"DGREPRO_SAVE_SECONDS": SAVE_SECONDS, **os.environ}
    environment |= {"DGREPRO_DATA": str(data_root()), "DGREPRO_HOME": str(folder)}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the machine may come with any
    tests = checks(scale)
    size = ["--scale", scale, *(["--seeds", "1"] if scale == "smoke" else ["--device", "cuda"])]
    sweeps = {name: ["dgrepro", "run", *words.split(), *size] for name, words in SWEEPS.items()}
    for name, module in (tests | sweeps).items():
        log, kept = folder / f"{name}.log", folder / f"{name}-{scale}.txt"
        if kept.exists():
            yield name, DONE
            continue
        if obstacle and name in sweeps:
            yield name, f"{REFUSED}: {obstacle}"
            continue
        # A check cannot be resumed, so one that does not fit must leave time to train.
        allowed = min(deadline - time.monotonic(), seconds / 3 if name in tests else seconds)
        if allowed <= GRACE:
            yield name, "not reached"
            continue
        print(f"{name}: running, for {allowed:.0f} s at most", flush=True)
        status = within(allowed, module, log, environment)
        last = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
        if status == 0 and name in tests:
            log.replace(kept)
        if status == 2 and name in sweeps:  # such as missing data, with the command that fetches it
            yield name, f"{REFUSED}: {last}"
        else:
            yield name, {0: DONE, None: STOPPED}.get(status, f"{FAILED}: {last}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.gpu", description=__doc__)
    parser.add_argument("--hours", type=float, default=0.4, help="all of it ends within this long")
    parser.add_argument("--folder", type=Path, default="gpu-results", help="where everything is left")
    parser.add_argument("--scale", choices=["paper", "smoke"], default="paper", help="smoke needs no card")
    choices, start = parser.parse_args(), time.monotonic()
    if not 0 < choices.hours < 1e4:
        parser.error(f"--hours must be above 0 and below 10,000, not {choices.hours}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # so that the job in hand is stopped too
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    obstacle = None
    if choices.scale == "paper":
        found = subprocess.run([sys.executable, "-c", ASK], cwd=ROOT, capture_output=True, text=True)
        if found.returncode:
            last = found.stderr.strip().rpartition("\n")[2]
            parser.exit(2, f"There is no card to use. {last.partition(': ')[2]}\n")
        obstacle = unshippable(found.stdout.strip())
    folder, failed = choices.folder.expanduser().absolute(), False
    folder.mkdir(parents=True, exist_ok=True)
    seconds = 3600 * choices.hours - (time.monotonic() - start)
    for name, ending in work(folder, seconds, choices.scale, obstacle):
        print(f"{name}: {ending}", flush=True)
        failed |= ending.startswith(FAILED)
    shipping = f"To add its records to a checkout, run: dgrepro ship {shlex.quote(str(folder))}"
    shipping = "Smoke records are never shipped." if choices.scale == "smoke" else shipping
    print(f"The logs are in {folder}.", shipping if (folder / RECORDS).exists() else "No run has finished.")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
