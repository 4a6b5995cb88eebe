"""`make gpu`, on the CPU. A real card's image lacks the packages that are hidden here."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from dgrepro import Study, plan
from dgrepro.training import provenance
from tests.benchmarks import gpu
from tests.runs.driver import has_ended
from tests.support import dgrepro, results, stored, wait_for

ABSENT = "IPython captum distributed ipykernel jupyter_book nbformat openpyxl papermill pooch pydicom"


@pytest.fixture
def bare(tmp_path, monkeypatch, no_data):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_jobs_go_in_order_until_the_time_is_up_and_a_check_that_passed_is_not_repeated(tmp_path, monkeypatch):
    now, given = [0.0], []

    def within(seconds, module, log, environment):
        given.append((log.stem, seconds))
        status, took = {"cuda-tests": (0, 10), "colored-mnist": (2, 0), "resnet-row": (1, 5)}.get(
            log.stem, (None, seconds)
        )
        now[0] += took
        log.write_text("first\nlast\n")
        return status

    monkeypatch.setattr(gpu, "within", within)
    monkeypatch.setattr(gpu, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    endings = [ending for _, ending in gpu.work(tmp_path, 300, "paper")]
    assert endings == [
        gpu.DONE,
        gpu.STOPPED,
        "passed over: last",
        "FAILED: last",
        gpu.STOPPED,
        *["not reached"] * 3,
    ]
    assert [seconds for _, seconds in given] == [100, 100, 190, 190, 185]
    given.clear()
    list(gpu.work(tmp_path, 300, "paper"))
    assert given[0][0] == "benchmark"


@pytest.fixture
def started(monkeypatch):
    """The command of each job, which passes at once."""
    commands = {}

    def within(seconds, module, log, environment):
        commands[log.stem] = module
        log.touch()
        return 0

    monkeypatch.setattr(gpu, "within", within)
    return commands


def test_a_smoke_run_does_not_stand_for_the_checks_on_a_card_and_full_size_never_takes_the_cpu(
    tmp_path, started
):
    list(gpu.work(tmp_path, 300, "smoke"))
    started.clear()
    list(gpu.work(tmp_path, 300, "paper"))
    assert list(started) == ["cuda-tests", "benchmark", *gpu.SWEEPS]
    assert all("--device cuda" in " ".join(started[name]) for name in gpu.SWEEPS)


def test_every_test_that_needs_a_card_is_among_those_run():
    files = [file for file in gpu.ROOT.glob("tests/**/test_*.py") if not file.samefile(__file__)]
    needy = {str(f.relative_to(gpu.ROOT)) for f in files if "needs a CUDA device" in f.read_text("utf-8")}
    assert needy == set(gpu.CUDA_TESTS)


@pytest.mark.parametrize(("commit", "trains"), [("", False), ("0123abcd-dirty", False), ("0123abcd", True)])
def test_the_card_is_not_spent_on_records_that_cannot_be_shipped(tmp_path, started, commit, trains):
    endings = dict(gpu.work(tmp_path, 300, "paper", gpu.unshippable(commit)))
    assert ("benchmark" in started, "colored-mnist" in started) == (True, trains)
    assert ("shipped" in endings["colored-mnist"]) != trains


def test_the_commit_can_be_told_where_git_fails(monkeypatch):
    monkeypatch.setenv("DGREPRO_COMMIT", "0123abcd")
    monkeypatch.setattr(subprocess, "check_output", Mock(side_effect=FileNotFoundError))
    assert provenance._commit.__wrapped__() == "0123abcd"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_closed_terminal_stops_the_job_in_hand(tmp_path, spawn, number):
    (tmp_path / "long.py").write_text("import os, time; print(os.getpid()); time.sleep(60)")
    code = (
        "import os, signal; from tests.benchmarks import gpu;"
        f"signal.signal({int(number)}, signal.SIG_DFL); os.environ['PYTHONPATH'] = {str(tmp_path)!r};"
        "gpu.checks = lambda scale: {'job': ['long']}; gpu.main()"
    )
    process, log = spawn("-c", code, "--scale", "smoke", "--folder", str(tmp_path)), tmp_path / "job.log"
    wait_for(lambda: log.exists() and log.read_text().strip())
    job = int(log.read_text())
    process.send_signal(number)
    assert (process.communicate()[1], process.returncode, has_ended(job)) == ("", 128 + number, True)


def test_a_job_that_ignores_ctrl_c_is_killed_with_its_children(tmp_path, monkeypatch):
    (tmp_path / "deaf.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "print(os.fork() or os.getpid())\n"
        "time.sleep(600)\n"
    )
    monkeypatch.setattr(gpu, "GRACE", 0.2)
    assert gpu.within(2, ["deaf"], tmp_path / "log", {**os.environ, "PYTHONPATH": str(tmp_path)}) is None
    child = int((tmp_path / "log").read_text().split()[0])
    wait_for(lambda: has_ended(child), 10)


@pytest.mark.slow
def test_a_run_that_is_stopped_at_the_limit_goes_on_to_the_same_result(home, monkeypatch, undisturbed):
    """The limit falls as soon as a run has saved itself, however slow the machine."""
    wait = subprocess.Popen.wait

    def until_saved(process, seconds=None):
        if (seconds or 0) < 100:
            return wait(process, seconds)
        wait_for(lambda: any(home.glob("cache/resume/*.safetensors")))
        raise subprocess.TimeoutExpired(process.args, seconds)

    job = ["tests.runs.driver", "run", "test/slow", "--methods", "erm", "--seeds", "1", "--device", "cpu"]
    environment = {**os.environ, "DGREPRO_SAVE_SECONDS": "0.1"}
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "wait", until_saved)
        assert gpu.within(600, job, home / "log", environment) is None
    assert not stored(home)
    assert gpu.within(600, job, home / "log", environment) == 0
    (record,) = stored(home)
    assert ("resumed_at" in record.provenance, results(record)) == (True, undisturbed[record.spec.id])


@pytest.mark.slow
def test_at_smoke_scale_it_does_everything_on_a_bare_image_and_ship_takes_its_folder(bare, tmp_path):
    folder = tmp_path / "the results"
    command = ["make", "gpu", "SCALE=smoke", f"FOLDER={folder}", "BIN=absent", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=gpu.ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count(": done\n")) == (0, 2 + len(gpu.SWEEPS)), (
        done.stdout + done.stderr
    )
    assert "speed-up: " in (folder / "benchmark-smoke.txt").read_text()
    first = plan(Study("drm/colored-mnist", scale="smoke", methods="erm,drm", held_out="-90%", seeds=1))
    assert {record.spec.id for record in stored(folder)[: len(first)]} == {spec.id for spec in first}

    taken, refused = dgrepro("ship", str(folder)), dgrepro("ship", str(tmp_path))
    assert (taken.returncode, "smoke" in taken.stdout) == (0, True)
    assert (refused.returncode, "has no records.jsonl" in refused.stderr) == (2, True)
