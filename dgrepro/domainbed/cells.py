"""DomainBed's three selection rules, applied to its own runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isnan, sqrt
from statistics import fmean, pstdev

import numpy as np

from dgrepro.domainbed.folder import SweepRuns
from dgrepro.domainbed.results import DOMAINS, Job, Run, natural
from dgrepro.errors import counted
from dgrepro.selection import LEAVE_ONE_OUT, ORACLE_LAST, VALIDATION, best_checkpoint

RULES = (VALIDATION, LEAVE_ONE_OUT, ORACLE_LAST)
AVERAGE = "average"


@dataclass(frozen=True)
class SweepCell:
    rule: str
    dataset: str
    algorithm: str
    label: str  # the algorithm, with the settings that tell its rows apart
    domain: str
    values: dict[int, float]  # test accuracy in percent, by trial
    draws: dict[int, int]  # how many the rule chose among, by trial
    notes: tuple[str, ...]  # for an empty cell, why

    @property
    def spread(self) -> float | None:
        """DomainBed's ±: a standard error whose variance is divided by n, not n - 1. One trial has none."""
        return pstdev(self.values.values()) / sqrt(len(self.values)) if len(self.values) > 1 else None


def cells_of(sweep: SweepRuns) -> list[SweepCell]:
    """Every cell: by rule, data set, algorithm and domain, each row ending with its average."""
    cells, rows = [], rows_of(sweep)
    for rule in RULES:
        for label, jobs in rows:
            names = names_of(jobs[0].dataset, sweep.domains[jobs[0].dataset])
            row = [_cell(sweep, rule, label, jobs, names, test) for test in range(len(names))]
            row.append(_average(row))
            shared = _about_the_row(sweep, label, jobs)
            cells += [replace(cell, notes=(*shared, *cell.notes)) if cell.values else cell for cell in row]
    return cells


def names_of(dataset: str, domains: int) -> list[str]:
    known = DOMAINS.get(dataset, "").split()
    return known if len(known) == domains else [f"env{i}" for i in range(domains)]


def rows_of(sweep: SweepRuns) -> list[tuple[str, list[Job]]]:
    """DomainBed pools runs whose settings differ, as though they were draws. Here each has its own row."""
    groups: dict[tuple[str, str], dict[tuple[tuple[str, str], ...], list[Job]]] = defaultdict(dict)
    for job in (*sweep.runs, *sweep.left_out):
        groups[job.dataset, job.algorithm].setdefault(job.settings, []).append(job)
    rows = []
    for (_, algorithm), variants in groups.items():
        shared = set.intersection(*map(set, variants))
        for settings, jobs in variants.items():
            own = ", ".join(f"{name}={value}" for name, value in settings if (name, value) not in shared)
            rows.append((f"{algorithm} ({own})" if own else algorithm, jobs))
    return sorted(rows, key=lambda row: (natural(row[1][0].dataset), row[1][0].dataset, natural(row[0])))


def _about_the_row(sweep: SweepRuns, label: str, row: list[Job]) -> list[str]:
    """What a reader must know before setting the row beside a published one, and its label does not say."""
    counts = Counter(s for job in row if job in sweep.runs for s in sweep.runs[job].switches.items())
    everywhere = sum(job in sweep.runs for job in row)
    settings = {f"{name}={value}": "" for name, value in row[0].settings}
    settings |= {
        f"{k}={v}": "" if n == everywhere else f" in {counted(n, 'run')}" for (k, v), n in counts.items()
    }
    in_label = label.removeprefix(f"{row[0].algorithm} (").removesuffix(")").split(", ")
    unsaid = sorted(setting + where for setting, where in settings.items() if setting not in in_label)
    notes = [f"run with {', '.join(unsaid)}"] if unsaid else []
    if reseeded := {job.trial for job in row if job in sweep.reseeded}:
        notes.append(
            f"trial {_listed(reseeded)}: only --seed differs from another trial, so the split is the same"
        )
    return notes


def _cell(sweep: SweepRuns, rule: str, label: str, row: list[Job], names: list[str], test: int) -> SweepCell:
    others = [i for i in range(len(names)) if i != test]
    scores: dict[int, list[tuple[float, int, float]]] = defaultdict(list)
    lost, doubts = Counter[str](), Counter[str]()
    for job in (job for job in row if job.held_out == (test,)):
        pairs = {i: replace(job, held_out=tuple(sorted((test, i)))) for i in others if rule == LEAVE_ONE_OUT}
        needed = [job, *pairs.values()]
        if absent := next((each for each in needed if each not in sweep.runs), None):
            which = " and ".join(names[i] for i in absent.held_out)
            lost[f"the run that holds out {which} is {sweep.left_out.get(absent, 'missing')}"] += 1
            continue
        doubts.update(doubt for each in needed for doubt in sweep.doubts.get(each, []))
        if chosen := _choose(rule, sweep.runs[job], others, {i: sweep.runs[p] for i, p in pairs.items()}):
            scores[job.trial].append((chosen[0], job.draw, chosen[1]))
        else:
            lost["no checkpoint has all the accuracies that the rule needs"] += 1

    notes = [f"{counted(count, 'draw')} left out, as {why}" for why, count in sorted(lost.items())]
    notes += [f"{counted(count, 'run')} {doubt}" for doubt, count in sorted(doubts.items())]
    if not scores and not lost:
        notes.append("no run holds out this domain alone")
    if scores and (unscored := {job.trial for job in row} - scores.keys()):
        notes.append(f"no result for trial {_listed(unscored)}")
    if scores and rule == VALIDATION and any(job.unbalanced is not None for job in row):
        notes.append("its validation sets are balanced with DRM's partners")
    # The largest hparams_seed wins a tie.
    values = {trial: 100 * max(scores[trial])[2] for trial in sorted(scores)}
    draws = {trial: len(scores[trial]) for trial in values}
    return SweepCell(rule, row[0].dataset, row[0].algorithm, label, names[test], values, draws, tuple(notes))


def _choose(rule: str, run: Run, others: list[int], pairs: dict[int, Run]) -> tuple[float, float] | None:
    """The validation and test accuracy at the checkpoint that a rule picks, if there is one to pick."""
    (test,) = run.job.held_out
    if not others or run.inside.shape[1] <= max(others):
        return None
    validation = np.full(len(run.steps), np.nan)
    if rule == VALIDATION:
        validation = run.outside[:, others].mean(axis=1)
    elif rule == ORACLE_LAST:
        validation[-1] = run.outside[-1, test]
    else:
        curves = [dict(zip(pair.steps, pair.inside[:, i], strict=True)) for i, pair in pairs.items()]
        validation = np.mean([[curve.get(step, np.nan) for step in run.steps] for curve in curves], axis=0)
    tests = run.inside[:, test].tolist()
    series = [None if isnan(v + t) else v for v, t in zip(validation.tolist(), tests, strict=True)]
    if all(score is None for score in series):
        return None
    best = best_checkpoint(series)
    return float(validation[best]), tests[best]


def _average(row: Sequence[SweepCell]) -> SweepCell:
    """Over domains, trial by trial. A trial that lacks a domain would be averaged over an easier task."""
    seen = {trial for cell in row for trial in cell.values}
    whole = sorted(trial for trial in seen if all(trial in cell.values for cell in row))
    notes = []
    if empty := [cell.domain for cell in row if not cell.values]:
        notes.append(f"no result for {', '.join(empty)}")
    elif partial := seen.difference(whole):
        notes.append(f"without trial {_listed(partial)}, where a domain has no result")
    values = {trial: fmean(cell.values[trial] for cell in row) for trial in whole}
    draws = {trial: min(cell.draws[trial] for cell in row) for trial in whole}
    return replace(row[0], domain=AVERAGE, values=values, draws=draws, notes=tuple(notes))


def _listed(trials: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(trials)))
