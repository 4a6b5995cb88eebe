"""Each method's scores on a user's data, their intervals, and which method to prefer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import hypot
from statistics import fmean

import numpy as np

from dgrepro.analysis import rows
from dgrepro.analysis.cells import Cell, average, worst
from dgrepro.analysis.stats import FEWEST_SEEDS, MARGIN, BySeed, Estimate, estimate, gap_by_seed
from dgrepro.custom import baselines, suspects, uncertainty
from dgrepro.custom.experiment import CORRECTION, ERM, SCORES, UserExperiment
from dgrepro.custom.readers import WORST_DOMAIN
from dgrepro.custom.split import units
from dgrepro.custom.uncertainty import Influence
from dgrepro.data.base import Array
from dgrepro.errors import UsageError
from dgrepro.experiments.methods import first_stage_of
from dgrepro.experiments.search import MethodCard
from dgrepro.metrics import ACCURACY, METRICS, group_accuracies
from dgrepro.published import AVERAGE
from dgrepro.record import Record
from dgrepro.runs.plan import why_not
from dgrepro.runs.store import Store
from dgrepro.runs.study import Study, cards_of, columns_of
from dgrepro.selection import VALIDATION, Choice, choose_checkpoint

FIRST_STEP = "in one seed or more, the checkpoint after a single step was selected, so training did not help"
UNCORRECTED = (
    "found no shortcut in which the training domains differ (on few rows it can miss one), and left its "
    "correction off"
)
CORRECTED = (
    "cancelled something whose link to the label differs between the training domains. If that is the true "
    "signal, as where one domain's labels are noisier, it does harm"
)
_ONE_CLASS = "there is no AUROC for a domain of one class, and the average leaves it out"


@dataclass(frozen=True)
class GroupScore:
    """One method's accuracy on one class × shortcut group of a held-out domain, in percent by seed."""

    method: str
    held_out: str
    truth: str
    shortcut: str
    examples: int
    values: BySeed


class Results:
    """A comparison's cells. Scores come from its records, and intervals from its stored predictions too.

    A ``column`` is a held-out domain, their ``average``, or a method's ``worst domain``.

    Attributes:
        experiment: The data and the choices.
        store: Where the records and predictions are.
        metric: What the methods are judged by, as a key of ``METRICS``.
        held_out: The names of the held-out domains.
        rows: Each method's accuracy on each held-out domain, with the runs behind it.
        units: For each example, the number that it shares with those that it is not independent of.
        suspects: What the search for a shortcut found, if there was one.
    """

    def __init__(self, experiment: UserExperiment, studies: Mapping[str, Study], store: Store) -> None:
        self.experiment, self.store, self.metric = experiment, store, experiment.metric.name
        self.held_out, self.units = list(studies), units(experiment.data)
        self.suspects = suspects.stored(experiment, store)
        self.rows: dict[str, list[Cell]] = {}
        self._complexity: dict[str, tuple[float, ...]] = {}  # the simplest sorts first
        self._influences: dict[tuple[object, ...], Influence] = {}
        for rank, name in enumerate(baselines.applicable(experiment)):
            self.rows[name] = [self._baseline_cell(name, domain) for domain in studies]
            self._complexity[name] = 0, rank
        for study in studies.values():
            for card in cards_of(study):
                self.rows.setdefault(card.name, []).append(self._network_cell(study, card))
                self._complexity[card.name] = 1, card.name != ERM, bool(first_stage_of(card)), card.passes

    @property
    def columns(self) -> list[str]:
        """The held-out domains, and their average if there are several."""
        return [*self.held_out, AVERAGE] if len(self.held_out) > 1 else self.held_out

    def label(self, method: str) -> str:
        """A method's name in print."""
        return self.rows[method][0].label

    def cells(self, metric: str) -> list[Cell]:
        """The whole table by one metric, row by row."""
        return [self.cell(metric, method, column) for method in self.rows for column in self.columns]

    def cell(self, metric: str, method: str, column: str = AVERAGE) -> Cell:
        """One result. That of the worst domain has the domain's name as its ``setting``."""
        if column in self.held_out:
            return _by_metric(self.rows[method][self.held_out.index(column)], metric)
        row = [_by_metric(cell, metric) for cell in self.rows[method]]
        mean = average([cell for cell in row if cell.values or not cell.chosen] or row)
        if column == WORST_DOMAIN and mean.values:
            lowest = worst(row)
            return replace(lowest, values={seed: lowest.values[seed] for seed in mean.values})
        return mean

    def score(self, metric: str, method: str, column: str = AVERAGE) -> Estimate | None:
        """The mean over seeds, with an interval that covers the seeds and the held-out examples."""
        cell = self.cell(metric, method, column)
        if len(cell.values) < 2:
            return estimate(cell.values)
        return self._interval(cell.values, self._influence(metric, cell, cell.values))

    def gap(self, metric: str, method: str, column: str = AVERAGE, baseline: str = ERM) -> Estimate | None:
        """``method`` minus ``baseline``, paired by seed and by example."""
        ours, theirs = (self.cell(metric, name, column) for name in (method, baseline))
        gaps = gap_by_seed(ours.values, theirs.values)
        if len(gaps) < 2:
            return estimate(gaps)
        influence = self._influence(metric, ours, gaps) - self._influence(metric, theirs, gaps)
        return self._interval(gaps, influence)

    def judged_gap(
        self, metric: str, method: str, column: str = AVERAGE, baseline: str = ERM
    ) -> tuple[float, float] | None:
        """The ends of the gap's interval, if the two share enough seeds for a verdict."""
        gap = self.gap(metric, method, column, baseline)
        ours, theirs = (self.cell(metric, name, column).values for name in (method, baseline))
        if len(gap_by_seed(ours, theirs)) < FEWEST_SEEDS:
            return None
        if gap is None or gap.low is None or gap.high is None:
            return None
        return gap.low, gap.high

    def judged(self) -> list[str]:
        """The methods that have enough seeds for a verdict, from the simplest."""
        enough = [name for name in self.rows if len(self.cell(self.metric, name).values) >= FEWEST_SEEDS]
        return sorted(enough, key=self._complexity.__getitem__)

    def best(self, methods: Iterable[str]) -> str:
        """The first of those with the highest mean."""
        return max(methods, key=lambda name: fmean(self.cell(self.metric, name).values.values()))

    def simplest(self) -> str | None:
        """The simplest method that is shown to be within the margin of the best, or else the best.

        It must be shown, since a method that is merely not shown to be worse may only be noisy.
        """
        if not (judged := self.judged()):
            return None
        best = self.best(judged)
        for method in judged[: judged.index(best)]:
            lead = self.judged_gap(self.metric, best, baseline=method)
            if lead and lead[1] < MARGIN:
                return method
        return best

    def needs_seeds(self, method: str, baseline: str) -> bool:
        """Whether the seeds, more than the examples, are what leaves a gap uncertain."""
        ours, theirs = (self.cell(self.metric, name).values for name in (method, baseline))
        over_seeds = _half_width(estimate(gap_by_seed(ours, theirs)))
        return 2 * over_seeds**2 > _half_width(self.gap(self.metric, method, baseline=baseline)) ** 2

    def group_scores(self) -> list[GroupScore]:
        """Each class × shortcut group of each held-out domain, for each method. None without a shortcut."""
        data, scores = self.experiment.data, []
        if data.shortcut is None:
            return []
        for cell in (cell for row in self.rows.values() for cell in row if cell.chosen):
            test, by_seed = self.experiment.test_rows(cell.setting), {}
            for seed, choice in cell.chosen.items():
                probabilities = self.probabilities(choice)
                groups, by_seed[seed], sizes = group_accuracies(
                    probabilities, data.y[test], data.shortcut[test]
                )
            for at, (label, shortcut) in enumerate(groups):
                score = GroupScore(
                    method=cell.method,
                    held_out=cell.setting,
                    truth=data.classes[label],
                    shortcut=data.shortcut_names[shortcut],
                    examples=int(sizes[at]),
                    values={seed: 100 * float(accuracies[at]) for seed, accuracies in by_seed.items()},
                )
                scores.append(score)
        return scores

    def probabilities(self, choice: Choice) -> Array:
        """What a selected model predicted for its held-out domain, as [row, class]."""
        file = self.store.predictions_file(choice.record.spec)
        try:
            return np.load(file, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise UsageError(f"{file} is gone or damaged. Compare again with --fresh.") from error

    def _interval(self, by_seed: BySeed, influence: Influence) -> Estimate:
        """The two sources of error are independent, so their half-widths add as squares."""
        mean = fmean(by_seed.values())
        half_width = hypot(_half_width(estimate(by_seed)), uncertainty.half_width(influence, self.units))
        half_width = min(half_width, 100.0)
        return Estimate(mean, mean - half_width, mean + half_width)

    def _influence(self, metric: str, cell: Cell, seeds: Iterable[int]) -> Influence:
        """That of every example of the data on a cell's mean over ``seeds``."""
        domains = [
            each
            for each in self.rows[cell.method]
            if cell.setting in (each.setting, AVERAGE) and _by_metric(each, metric).values
        ]
        deviation, weight = np.zeros((2, len(self.experiment.data.y)))
        for domain in domains:
            part = self._domain_influence(metric, domain, tuple(seeds))
            test = self.experiment.test_rows(domain.setting)
            deviation[test], weight[test] = part.deviation / len(domains), part.weight / len(domains)
        return Influence(deviation, weight)

    def _domain_influence(self, metric: str, cell: Cell, seeds: Sequence[int]) -> Influence:
        key = metric, cell.method, cell.setting, seeds
        if key not in self._influences:
            data, test = self.experiment.data, self.experiment.test_rows(cell.setting)
            y, shortcut = data.y[test], None if data.shortcut is None else data.shortcut[test]
            predictions = (self.probabilities(cell.chosen[seed]) for seed in seeds)
            by_seed = [uncertainty.influence(metric, each, y, shortcut) for each in predictions]
            self._influences[key] = uncertainty.mean_of(by_seed)
        return self._influences[key]

    def _baseline_cell(self, name: str, held_out: str) -> Cell:
        specs = (baselines.spec_of(self.experiment, name, held_out, seed) for seed in self.experiment.seeds)
        records = tuple(filter(None, map(self.store.find, specs)))
        rule = baselines.BASELINES[name].estimator.rule
        chosen = {record.spec.seed: choose_checkpoint(record, rule) for record in records}
        for record in records:
            _check_scores(record)
        return Cell(
            method=name,
            label=baselines.BASELINES[name].label,
            setting=held_out,
            selection=rule,
            values={seed: 100 * choice.test_accuracy for seed, choice in chosen.items()},
            draws=1,
            notes=() if chosen else (_why_empty(baselines.why_not_fitted(self.experiment, name, held_out)),),
            chosen=chosen,
            records=records,
        )

    def _network_cell(self, study: Study, card: MethodCard) -> Cell:
        (column,) = columns_of(study)
        cell = rows.cell(study, card, column, self.store)
        for record in cell.records:
            if SCORES in record.spec.probes and not record.diverged:
                _check_scores(record)
        notes = list(cell.notes) if cell.records else [_why_empty(why_not(study, card))]
        choices = cell.chosen.values()
        gates = [is_uncorrected(choice) for choice in choices if CORRECTION in choice.record.probes]
        for is_off, words in ((True, UNCORRECTED), (False, CORRECTED)):
            if count := gates.count(is_off):
                notes.append(f"in {count} of {len(choices)} seeds, it {words}")
        if any(choice.checkpoint == 0 and len(choice.record.steps) > 1 for choice in choices):
            notes.append(FIRST_STEP)
        return replace(cell, notes=tuple(notes))


def is_uncorrected(choice: Choice) -> bool:
    """Whether it is of a run of DRM-plus that only averaged its weights."""
    return CORRECTION in choice.record.probes and not choice.record.probes[CORRECTION]["applied"]


def _check_scores(record: Record) -> None:
    """Refuse a record that lacks one of its scores on the held-out domain, or has an impossible one."""
    series = f"{VALIDATION}/accuracy", f"test/accuracy/{record.spec.held_out[0]}"
    shares = [record.probes.get(SCORES, {}).get(METRICS[name], -1) for name in METRICS if name != ACCURACY]
    has_series = all(set(record.scores.get(name, ())) - {None} for name in series)
    if not has_series or any(share is not None and not 0 <= share <= 1 for share in shares):
        raise UsageError(f"The record of {record.spec} is damaged. Compare again with --fresh.")


def _by_metric(accuracy: Cell, metric: str) -> Cell:
    """The cell of the same runs by another metric."""
    if metric == ACCURACY:
        return accuracy
    shares = {seed: choice.record.probes[SCORES][METRICS[metric]] for seed, choice in accuracy.chosen.items()}
    values = {seed: 100 * share for seed, share in shares.items() if share is not None}
    notes = accuracy.notes if len(values) == len(shares) else (*accuracy.notes, _ONE_CLASS)
    return replace(accuracy, metric=METRICS[metric], values=values, notes=notes)


def _half_width(result: Estimate | None) -> float:
    return 0.0 if result is None or result.high is None else result.high - result.mean


def _why_empty(reason: str | None) -> str:
    return f"cannot be applied, since {reason}" if reason else "not run yet"
