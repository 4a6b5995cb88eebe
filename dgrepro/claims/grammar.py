"""How a claim is declared, and how the verdicts on its comparisons make a verdict on the whole."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from math import inf, nan
from typing import Any

from dgrepro.analysis.cells import Cell
from dgrepro.analysis.stats import MARGIN, Estimate
from dgrepro.data.registry import DATASETS
from dgrepro.experiments import EXPERIMENTS, Experiment
from dgrepro.experiments.methods import METHODS
from dgrepro.published import ALL, LABELS

HOLDS, FAILS, INCONCLUSIVE, UNTESTED = "holds", "fails", "inconclusive", "untested"


@dataclass(frozen=True)
class Column:
    """A column of a paper's table, or else of the ``experiment`` of our own that is named."""

    paper: str
    table: str
    dataset: str
    setting: str
    experiment: str = ""


@dataclass(frozen=True)
class Reader:
    """Something other than a cell's own metric: its name, and how to read it for each seed."""

    name: str
    read: Callable[[Cell], Mapping[int, float]]


@dataclass(frozen=True)
class Contrast:
    """A method's score, less a baseline's if there is one, must lie strictly between two bounds.

    Attributes:
        columns: The score is the mean over these, within each seed.
        selection: A selection rule for both, in place of each one's own.
        probe: What to read, if not the column's metric.
        elsewhere: The publication whose figure for the baseline is meant, if it compares two of them.
        against: The baseline's column, if it is not the method's. Then there is only one of each.
    """

    method: str
    baseline: str | None
    columns: tuple[Column, ...]
    low: float = -inf
    high: float = inf
    _: KW_ONLY
    selection: str | None = None
    probe: Reader | None = None
    elsewhere: str = ""
    against: Column | None = None

    @property
    def subject(self) -> str:
        """What is measured, as in ``DRM − ERM on Colored MNIST (-90%)``."""
        rows = method_label(self.method)
        datasets = _mean_of(dataset_title(column.dataset) for column in self.columns)
        detail = _mean_of(column.setting for column in self.columns)
        if self.against:
            detail += f" − {self.against.setting}"
        elif self.baseline:
            rows += f" − the {self.elsewhere}'s" if self.elsewhere else f" − {method_label(self.baseline)}"
        if self.probe:
            detail += f", {self.probe.name}"
        return f"{rows} on {datasets} ({detail})"

    @property
    def bounds(self) -> str:
        """Where it must lie, as in ``above 0``."""
        ends = {"above": self.low, "below": self.high}
        return " and ".join(f"{side} {end:g}" for side, end in ends.items() if abs(end) < inf)

    def cells(self, column: Column) -> list[tuple[Column, str]]:
        """The method's cell in a column, then the baseline's if there is one."""
        if self.baseline is None:
            return [(column, self.method)]
        return [(column, self.method), (self.against or column, self.baseline)]

    def verdict(self, result: Estimate | None) -> str:
        """It holds if the whole interval is within the bounds, and fails if none of it is."""
        if result is None:
            return UNTESTED
        if result.low is None or result.high is None:
            return INCONCLUSIVE
        if self.low < result.low and result.high < self.high:
            return HOLDS
        return FAILS if result.high <= self.low or result.low >= self.high else INCONCLUSIVE


@dataclass(frozen=True)
class Quorum:
    """Of the parts, ``every`` one must hold, or ``most``, or ``either``."""

    rule: str
    parts: tuple["Test", ...]


Test = Contrast | Quorum
# Columns to be taken one by one. A tuple among them stands for its mean.
Where = Iterable[Column | tuple[Column, ...]]


@dataclass(frozen=True)
class Claim:
    """Something that a paper says of its results, in our words.

    Attributes:
        name: For the CSV, and for links.
        section: Where the paper says it. Empty for a question of our own.
        test: What would bear it out; or a sentence on why nothing here can.
        searched: The experiment that runs it at reduced scale with a hyperparameter search, if one does.
        control: An experiment that is shown beside the primary estimate, and is never that estimate.
        remark: What a reader must know before relying on a verdict, whichever it is.
        sized: It states a size, which only the published protocol can judge.
        circular: It only repeats a printed figure, so the paper's own numbers are no test of it.
    """

    name: str
    paper: str
    section: str
    words: str
    test: Test | str
    _: KW_ONLY
    searched: str = ""
    control: str = ""
    remark: str = ""
    sized: bool = False
    circular: bool = False


def chance_of(each: Contrast) -> float | None:
    """The accuracy of guessing in percent, if a comparison is of accuracies and its data sets share one."""
    classes = {DATASETS[column.dataset].classes for column in each.columns}
    columns = [c for column in each.columns for c in experiment_of(column).columns]
    is_accuracy = not each.probe and all(c.metric == "accuracy" for c in columns)
    return 100 / classes.pop() if is_accuracy and len(classes) == 1 else None


@cache
def experiment_of(column: Column) -> Experiment:
    """Where several experiments give one table, the first is the whole of it."""
    if column.experiment:
        return EXPERIMENTS[column.experiment]
    same = (e for e in EXPERIMENTS.values() if (e.paper, e.table) == (column.paper, column.table))
    return next(e for e in same if e.scales["paper"].dataset.name == column.dataset)


def contrasts(test: Test | str) -> list[Contrast]:
    """All the comparisons that a test is made of."""
    if isinstance(test, Quorum):
        return [contrast for part in test.parts for contrast in contrasts(part)]
    return [test] if isinstance(test, Contrast) else []


def narrowed(test: Test, datasets: Collection[str]) -> Test | None:
    """The test on these data sets alone, if it has any of them. A mean over several takes only these."""
    if isinstance(test, Contrast):
        columns = tuple(column for column in test.columns if column.dataset in datasets)
        return replace(test, columns=columns) if columns else None
    parts = [narrowed(part, datasets) for part in test.parts]
    if test.rule == "either" and any(parts):  # a data set that we lack could yet bear it out
        parts = [left or part for left, part in zip(parts, test.parts, strict=True)]
    return Quorum(test.rule, tuple(filter(None, parts))) if any(parts) else None


@dataclass(frozen=True)
class Measured:
    """One comparison's result on one body of evidence.

    Attributes:
        contrast: The comparison.
        result: Its estimate, unless a score is missing.
        verdict: ``holds``, ``fails``, ``inconclusive`` or ``untested``; or, on printed numbers, what the
            means show.
        reason: A sentence on why, where the interval does not make that plain.
        scores: The method's mean score, and then the baseline's if there is one.
        chance: The accuracy of guessing, if the scores are accuracies.
        seeds: How many of our seeds it is paired over.
        declared: How many are declared.
    """

    contrast: Contrast
    result: Estimate | None
    verdict: str
    _: KW_ONLY
    reason: str = ""
    scores: tuple[float, ...] = ()
    chance: float | None = None
    seeds: int = 0
    declared: int = 0

    @property
    def margin(self) -> float:
        """How far the mean lies on the claimed side of the nearer bound."""
        if self.result is None:
            return nan
        return min(self.result.mean - self.contrast.low, self.contrast.high - self.result.mean)


@dataclass(frozen=True)
class Judgement:
    """A verdict on one body of evidence, with all that it rests on.

    Attributes:
        evidence: Our records, or a publication.
        verdict: The verdict on the whole claim.
        measured: Its comparisons.
        notes: What the tables say beside the cells that it reads.
        scale: ``paper``, ``reduced paper`` or ``laptop``, for our records.
        protocol: How near those records are to the published protocol, in words.
        study: Their experiments.
        broken_by: The reduction of ours that makes these records no test of the claim, if one does.
        untested: The claim's data sets that the verdict does not cover.
        shortfalls: The ``seeds`` or ``draws`` that it has and that are declared, where those are more.
        complete: Whether every row that can be run on its data sets has all its declared seeds and draws.
        commands: What would supply the missing records.
    """

    evidence: str
    verdict: str
    _: KW_ONLY
    measured: tuple[Measured, ...] = ()
    notes: tuple[str, ...] = ()
    scale: str = ""
    protocol: str = ""
    study: str = ""
    broken_by: str = ""
    untested: tuple[str, ...] = ()
    shortfalls: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    complete: bool = False
    commands: tuple[str, ...] = ()


def judge(test: Test, verdicts: Mapping[Contrast, str]) -> str:
    """Some of a table's rows can refute a claim, but it takes all of them to bear it out."""
    if isinstance(test, Contrast):
        return verdicts[test]
    parts = [judge(part, verdicts) for part in test.parts]
    missing = [verdicts[each] == UNTESTED for each in contrasts(test)]
    need = {"every": len(parts), "most": len(parts) // 2 + 1, "either": 1}[test.rule]
    if len(parts) - parts.count(FAILS) < need:
        return FAILS
    if parts.count(HOLDS) >= need and (test.rule == "either" or not any(missing)):
        return HOLDS
    return UNTESTED if all(missing) else INCONCLUSIVE


def every(*parts: Test) -> Quorum:
    """All of the parts must hold."""
    return Quorum("every", parts)


def most(*parts: Test) -> Quorum:
    """More than half of the parts must hold."""
    return Quorum("most", parts)


def either(*parts: Test) -> Quorum:
    """One of the parts must hold."""
    return Quorum("either", parts)


def between(
    methods: str, baselines: str | None, where: Where, low: float = -inf, high: float = inf, **how: Any
) -> Quorum:
    """Each of the methods against each of the baselines, everywhere. Names are separated by spaces."""
    columns = [each if isinstance(each, tuple) else (each,) for each in where]
    others: Sequence[str | None] = baselines.split() if baselines else [None]
    return every(
        *(Contrast(m, b, c, low, high, **how) for c in columns for m in methods.split() for b in others)
    )


def beats(methods: str, baselines: str, where: Where, by: float = 0.0, **how: Any) -> Quorum:
    """The methods lead the baselines, by more than ``by`` points."""
    return between(methods, baselines, where, low=by, **how)


def below(methods: str, baselines: str, where: Where, **how: Any) -> Quorum:
    """The methods score lower than the baselines."""
    return between(methods, baselines, where, high=0.0, **how)


def no_worse(methods: str, baselines: str, where: Where) -> Quorum:
    """The methods are less than the margin behind the baselines."""
    return between(methods, baselines, where, low=-MARGIN)


def alike(methods: str, baselines: str, where: Where, **how: Any) -> Quorum:
    """The methods are within the margin of the baselines."""
    return between(methods, baselines, where, low=-MARGIN, high=MARGIN, **how)


def scores(methods: str, where: Where, over: float = -inf, under: float = inf, **how: Any) -> Quorum:
    """The methods' own scores lie between two bounds."""
    return between(methods, None, where, low=over, high=under, **how)


def method_label(method: str) -> str:
    """A method's name in print, even if the papers only quote it."""
    for cards in METHODS.values():
        if method in cards:
            return cards[method].label
    if "+" in method:
        return "+".join(map(method_label, method.split("+")))
    variants = (card for each in EXPERIMENTS.values() for card in each.variants if card.name == method)
    return LABELS.get(method) or next((card.label for card in variants), method)


def dataset_title(dataset: str) -> str:
    """A data set's name in print, without what tells its versions apart."""
    if dataset not in DATASETS:
        return "all data sets" if dataset == ALL else dataset
    return DATASETS[dataset].title.partition(",")[0]


def _mean_of(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return f"the mean of {', '.join(distinct)}" if len(distinct) > 1 else distinct[0]
