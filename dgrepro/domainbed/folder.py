"""A sweep's folder: which of its runs count, and why the others do not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dgrepro.domainbed.identity import grouped, row_of, with_edits, with_seeds
from dgrepro.domainbed.results import DOMAINS, Job, Run, natural, printable, read_results
from dgrepro.errors import UsageError

RESULTS = "results.jsonl"
DEPTH = 3  # how far below the given folder the runs may lie
LAST_STEP = 5000  # of DomainBed's own data sets, counted from 0
# Arguments that change no result.
HARMLESS = {
    "data_dir",
    "output_dir",
    "skip_model_save",
    "save_model_every_checkpoint",
    "hparams",
    "test_envs",
}


@dataclass(frozen=True)
class SweepRuns:
    runs: dict[Job, Run] = field(default_factory=dict)  # those that count
    left_out: dict[Job, str] = field(default_factory=dict)  # the others, and what each is: "unfinished"
    doubts: dict[Job, list[str]] = field(default_factory=dict)  # of a run that counts, as in "it diverged"
    reseeded: set[Job] = field(default_factory=set)  # in a trial of their own for their --seed alone
    domains: dict[str, int] = field(default_factory=dict)  # how many each data set has
    remarks: list[str] = field(default_factory=list)  # each starts with a folder's name

    def say(self, folder: str, remark: str) -> None:
        self.remarks.append(f"{folder}: {remark}.")

    def doubt(self, run: Run, briefly: str, remark: str) -> None:
        self.doubts.setdefault(run.job, []).append(briefly)
        self.say(run.folder, remark)


def read_sweep(root: Path) -> SweepRuns:
    """Read the runs in or under ``root``. Only their results are opened, and never a pickle."""
    sweep = SweepRuns()
    folders = tqdm(_folders(root.expanduser()).items(), "Reading runs", delay=5, mininterval=5, leave=False)
    attempts = with_seeds(with_edits([run for folder, name in folders for run in _read(folder, name, sweep)]))
    ends = _last_steps(attempts)
    for job, copies in grouped(attempts, lambda run: run.job).items():
        # Picking by score would favour repeated runs.
        run = max(reversed(copies), key=lambda run: (run.steps[-1], len(run.steps), run.done))
        if run.steps[-1] < (end := ends[row_of(run)]):
            sweep.left_out[job] = "unfinished"
            for copy in copies:
                sweep.say(copy.folder, _unfinished(copy, end))
            continue
        sweep.runs[job] = run
        if len(copies) > 1:
            sweep.doubt(run, "repeated, and counted once", _repeated(run, copies))
    _inspect(sweep)
    sweep.remarks[:] = sorted(set(sweep.remarks), key=lambda remark: (natural(remark), remark))
    if not sweep.runs and not sweep.left_out:
        raise UsageError("\n".join([f"No run in {root} can fill a table.", *sweep.remarks]))
    return sweep


def _folders(root: Path) -> dict[Path, str]:
    """The runs' folders, with their names: ``root`` if it is a run, and the nearest level that has any."""
    if root.name == RESULTS and root.is_file():
        return {root.parent: printable(root.resolve().parent.name)}
    try:
        alone = (root / RESULTS).exists()
        found, level = {root: printable(root.resolve().name)} if alone else {}, [root]
        for _ in range(1 if alone else DEPTH):
            inside = (p for folder in level for p in folder.iterdir() if not p.name.startswith((".", "__")))
            level = sorted(filter(Path.is_dir, inside), key=lambda path: (natural(str(path)), path))
            # An empty folder among runs is a run that never started. Within a run, it is just a folder.
            if runs := [folder for folder in level if next(folder.glob(RESULTS), None)]:
                return found | {p: printable(str(p.relative_to(root))) for p in (runs if alone else level)}
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename} ({error.strerror}). Give a sweep's folder, unpacked."
        ) from error
    if not found:
        raise UsageError(
            f"{root} is not a DomainBed sweep: it holds no {RESULTS}, down to {DEPTH} folders deep."
        )
    return found


def _read(folder: Path, name: str, sweep: SweepRuns) -> Iterator[Run]:
    """The attempts in a folder that a rule could use."""
    try:
        attempts, remarks = read_results(folder / RESULTS, name)
    except OSError as error:
        sweep.say(name, f"left out, as its {RESULTS} cannot be read ({error.strerror})")
        return
    if not attempts:
        remarks.append(f"left out, as its {RESULTS} holds no checkpoint")
    for remark in remarks:
        sweep.say(name, remark)
    for run in attempts:
        job = run.job
        sweep.domains[job.dataset] = max(sweep.domains.get(job.dataset, 0), run.inside.shape[1])
        if job.algorithm == "DCRM":
            why = "it is DRM's first stage, whose accuracies are those of telling domains apart"
        elif len(job.held_out) not in (1, 2):
            why = f"no rule uses a run with {len(job.held_out)} test domains"
        elif job.unbalanced not in (None, *job.held_out):
            sweep.left_out[job] = "scored with partners on its test domain"
            why = "its fenv is not one of its test_envs"
        else:
            yield run
            continue
        sweep.say(name, f"left out, as {why}")


def _last_steps(attempts: Sequence[Run]) -> dict[object, float]:
    """The step that the runs of each row must reach. A file `done` can be lost, or outlive a cut file."""
    ends: dict[object, float] = {}
    for alike in grouped(
        attempts, lambda run: (run.job.dataset, dict(run.job.settings).get("steps"))
    ).values():
        for key, row in grouped(alike, row_of).items():
            furthest = max(row, key=lambda run: (run.steps[-1], len(run.steps)))
            reached = furthest.steps[-1]
            if type(steps := furthest.args.get("steps")) is int:
                planned: float = steps - 1
            elif any(run.done for run in row):
                planned = reached
            elif furthest.job.dataset in DOMAINS and not any(run.done for run in alike):
                planned = LAST_STEP
            else:
                # A first checkpoint, or the last whole line of a cut file, is no sign of an end.
                seen = [run.steps[-1] for run in alike if run.done or (run.sound_file and run.steps[-1])]
                planned = max(seen, default=inf)
            # Until 2021, which brought `task`, the last step was scored only if a checkpoint fell on it.
            interval = min((b - a for a, b in pairwise(furthest.steps)), default=1)
            slack = interval if furthest.done or "task" not in furthest.args else 1
            ends[key] = reached if reached + slack > planned else planned
    return ends


def _unfinished(run: Run, end: float) -> str:
    despite = ", despite its file `done`" * run.done
    goal = f" of {end}" if end < inf else ", and no file `done`"
    return f"left out, as it is unfinished{despite}: step {run.steps[-1]}{goal}"


def _repeated(kept: Run, copies: Sequence[Run]) -> str:
    others = sorted({run.folder for run in copies} - {kept.folder}, key=natural)
    where = f"also in {', '.join(others)}" if others else "all in this folder"
    # A fork's own argument may name a network, or just a GPU. We cannot tell which.
    names = {
        k for run in copies for k in run.args if k in kept.args and run.args[k] != kept.args[k]
    } - HARMLESS
    differ = f", although they differ in {printable(', '.join(sorted(names)))}" if names else ""
    return f"repeated: of {len(copies)} attempts ({where}) only the last of the longest counts{differ}"


def _inspect(sweep: SweepRuns) -> None:
    """Name the runs that count, as they do for DomainBed, although something is amiss."""
    for row in grouped(sweep.runs.values(), row_of).values():
        schedule = {step for run in row for step in run.steps}
        for run in row:
            if lacking := schedule.difference(run.steps):
                steps = f"step {min(lacking)}" + (f" and {len(lacking) - 1} more" if len(lacking) > 1 else "")
                sweep.doubt(
                    run, "short of checkpoints", f"counted, but it lacks {steps}, which similar runs have"
                )
    for job, run in sweep.runs.items():
        if job.trial != run.args["trial_seed"]:
            sweep.reseeded.add(job)
            sweep.say(run.folder, f"counted as trial {job.trial}, as it repeats a run with another --seed")
        if not run.sound_file:
            sweep.doubts.setdefault(job, []).append("read from a damaged or shared file")
        if run.diverged:
            sweep.doubt(run, "diverged", "counted, but it diverged: a loss is NaN or infinite")
        if run.inside.shape[1] < sweep.domains[job.dataset] or np.isnan([run.inside, run.outside]).any():
            remark = "an accuracy is missing, NaN or infinite; a rule that needs it skips that checkpoint"
            sweep.doubt(run, "short of accuracies", remark)
    if unmarked := [run for run in sweep.runs.values() if not run.done]:
        first, *rest = dict.fromkeys(run.folder for run in unmarked)
        which = first + (f" and {len(rest)} more" if rest else "")
        steps = ", ".join(map(str, sorted({run.steps[-1] for run in unmarked})))
        remark = f"counted without a file `done`, which git often ignores: step {steps} is the last known"
        sweep.say(which, remark)
