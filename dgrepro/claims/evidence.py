"""A claim tested on our records: which runs are its primary estimate, and what they conclude."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from dgrepro.analysis.cells import Cell, grouped
from dgrepro.analysis.render import listed
from dgrepro.analysis.rows import cells_of
from dgrepro.analysis.stats import Estimate, estimate, gap_by_seed, mean_by_seed
from dgrepro.claims.grammar import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    UNTESTED,
    Claim,
    Column,
    Contrast,
    Judgement,
    Measured,
    chance_of,
    contrasts,
    dataset_title,
    experiment_of,
    judge,
    method_label,
    narrowed,
)
from dgrepro.claims.reductions import broken_by, is_frozen
from dgrepro.experiments import EXPERIMENTS
from dgrepro.runs.plan import draws_of, seeds_of, why_not
from dgrepro.runs.store import Store
from dgrepro.runs.study import Study, cards_of, config_of, declaration

OURS = "our records"
PAPER, LAPTOP, REDUCED_PAPER = "paper", "laptop", "reduced paper"
AS_PUBLISHED, FULL_SIZE, UNSEARCHED = "as published", "full size", "full size, no search"
SEARCHED, REDUCED = "reduced scale, with a search", "reduced scale"
REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
SUPPORTED, NOT_SUPPORTED = "supported", "not supported"
NOT_TESTABLE, NOT_TESTED = "not testable at this scale", "not tested"
CONCLUSIONS = REPRODUCED, NOT_REPRODUCED, SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE, NOT_TESTABLE, NOT_TESTED

LEAST_GAIN = 1.0  # points: a gain that is surely smaller, and may be none, is no gain
WIDEST = 10.0  # points: an open interval that is wider says nothing
NO_GAIN = f"An interval includes 0 and rules out a gain of {LEAST_GAIN:g} point or more."
TOO_WIDE = f"An interval is over {WIDEST:g} points wide, and spans the claim's threshold."
UNDECIDED = "An interval lies on both sides of the claim's threshold."
ONE_SEED = "One seed gives no interval."
ROWS_MISSING = "Some of the comparisons that the claim needs were not run."
SIZED = "The claim states how large an effect is, which only the published protocol can confirm or refute."
PARTIAL_MEAN = "The claim is about a mean over several data sets, and these runs cover only some of them."
MIXED = "The two methods were trained on different copies of the data."


@dataclass(frozen=True)
class Basis:
    """Runs on which to test a claim: its own tables at some scale, or another ``experiment``."""

    protocol: str
    scale: str
    draws: int | None = None
    experiment: str = ""


def nearest_first(claim: Claim) -> list[Basis]:
    """The rule for evidence: a claim's primary estimate is the first of these that is completely recorded."""
    searched = [Basis(SEARCHED, LAPTOP, experiment=claim.searched)] if claim.searched else []
    return [Basis(AS_PUBLISHED, PAPER), Basis(UNSEARCHED, PAPER, draws=1), *searched, Basis(REDUCED, LAPTOP)]


def conclusion(claim: Claim, judged: Judgement) -> str:
    """Only the whole published protocol reproduces a claim, and only one that a paper makes."""
    if judged.broken_by:
        return NOT_TESTABLE
    if judged.verdict not in (HOLDS, FAILS):
        return NOT_TESTED if judged.verdict == UNTESTED else INCONCLUSIVE
    as_published = bool(claim.section) and judged.protocol == AS_PUBLISHED and judged.complete
    if judged.verdict == FAILS:
        return NOT_REPRODUCED if as_published else NOT_SUPPORTED
    return REPRODUCED if as_published and not judged.untested else SUPPORTED


@dataclass(frozen=True)
class _Entry:
    """A cell, with the study of its one row and what that declares."""

    study: Study
    cell: Cell
    seeds: int
    draws: int
    can_run: bool

    def is_complete(self, seeds: int) -> bool:
        """Whether it has its first ``seeds`` seeds, with every declared draw."""
        recorded = {record.spec.seed for record in self.cell.records}
        return recorded >= set(range(seeds)) and self.cell.draws >= self.draws


class RecordJudge:
    """Judges claims on a store, and works out each row of a table once."""

    def __init__(self, store: Store, seeds: int | None = None) -> None:
        self._store, self._seeds = store, seeds
        self._rows: dict[tuple[object, ...], dict[str, _Entry]] = {}

    def judgements(self, claim: Claim) -> list[Judgement]:
        """One for each study that has records, with the primary estimate first.

        While no study is complete, the one with the most seeds stands in. No score has a say in the choice.
        """
        if isinstance(claim.test, str):
            return [Judgement(OURS, UNTESTED)]
        bases = nearest_first(claim)
        (paper, *_), *others = studies = [self._judged(claim, basis) for basis in bases]
        laptop = others[-1][0]
        # Until it has its draws, a study with a search only reads the runs of one without.
        searched = [each for each, *_ in others[:-1] if "draws" not in each.shortfalls]
        tested = [each for each in (paper, *searched, laptop) if each.verdict != UNTESTED]
        broken = [each for _, *set_aside in studies for each in set_aside]
        fullest = max(tested or broken or [laptop], key=lambda each: sum(m.seeds for m in each.measured))
        first = next((each for each in tested if each.complete), fullest)
        if first.scale in ("", LAPTOP) and (claim.sized or broken or self._needs_full_size(claim, bases[-1])):
            first = replace(first, commands=paper.commands)
        if claim.control:
            control, *_ = self._judged(claim, Basis(REDUCED, LAPTOP, experiment=claim.control))
            tested += [control] if control.verdict != UNTESTED else []
        # Where the published protocol is cheap, or has no search, several of them read the same records.
        unique: dict[object, Judgement] = {}
        for each in (first, *tested, *broken):
            unique.setdefault((each.scale, each.study, each.measured), each)
        return list(unique.values())

    def _judged(self, claim: Claim, basis: Basis) -> list[Judgement]:
        """The verdict on the data sets that can test the claim, and then on those that a reduction broke."""
        reductions: dict[str, str] = {}  # by data set that has records
        for each in contrasts(claim.test):
            for column, pair in self._entries(each, basis).items():
                if all(entry.cell.values for entry in pair):
                    known = [reductions.get(column.dataset, ""), *(broken_by(entry.cell) for entry in pair)]
                    reductions[column.dataset] = next(filter(None, known), "")
        datasets = grouped(reductions, reductions.__getitem__)
        judgements = [self._on_datasets(claim, basis, datasets.pop("", []))]
        for reduction, names in datasets.items():
            observed = self._on_datasets(claim, basis, names)
            judgements.append(replace(observed, verdict=INCONCLUSIVE, broken_by=reduction))
        return judgements

    def _on_datasets(self, claim: Claim, basis: Basis, datasets: Collection[str]) -> Judgement:
        assert not isinstance(claim.test, str)
        wanted = {each: self._entries(each, basis) for each in contrasts(claim.test)}
        test = narrowed(claim.test, datasets) or claim.test
        read = {each: self._entries(each, basis) for each in contrasts(test)}
        measured = []
        for each, columns in read.items():
            if any(column.dataset not in datasets for column in each.columns):
                columns = {}
            measured.append(_measured(each, columns, sized=claim.sized, partial=each not in wanted))
        used = [e for m in measured if m.result for pair in read[m.contrast].values() for e in pair]
        claimed = dict.fromkeys(column.dataset for each in wanted for column in each.columns)
        untested = dict.fromkeys(dataset_title(name) for name in claimed if name not in datasets)
        missing, complete = [], True
        for columns in wanted.values():
            # A comparison is paired, so a row's further seeds are of no use to it.
            seeds = min((entry.seeds for pair in columns.values() for entry in pair), default=0)
            for column, pair in columns.items():
                short = [entry for entry in pair if not entry.is_complete(seeds)]
                missing += short
                if short and column.dataset in datasets and all(entry.can_run for entry in pair):
                    complete = False
        return Judgement(
            OURS,
            judge(test, {m.contrast: m.verdict for m in measured}),
            measured=tuple(measured),
            notes=tuple(_notes(used)),
            scale=_scale(used),
            protocol=_protocol(basis, used),
            study=", ".join(dict.fromkeys(entry.study.experiment for entry in used)),
            untested=tuple(untested) if used else (),
            shortfalls=_shortfalls(measured, used),
            complete=complete,
            commands=_commands(missing),
        )

    def _entries(self, each: Contrast, basis: Basis) -> dict[Column, list[_Entry]]:
        """The method's cell and the baseline's, in each column whose experiment runs both."""
        return {
            column: [self._entry(c, method, each.selection, basis) for c, method in each.cells(column)]
            for column in each.columns
            if not each.elsewhere and all(_runs(*cell) for cell in each.cells(column))
        }

    def _entry(self, column: Column, method: str, selection: str | None, basis: Basis) -> _Entry:
        name, scale, draws = basis.experiment or experiment_of(column).name, basis.scale, basis.draws
        if (key := (name, scale, method, draws, selection)) not in self._rows:
            study = Study(
                name, scale=scale, methods=method, seeds=self._seeds, draws=draws, selection=selection
            )
            (card,) = cards_of(study)
            seeds = len(seeds_of(replace(study, seeds=None), card))
            declared = seeds, draws_of(study, card), not why_not(study, card)
            self._rows[key] = {c.setting: _Entry(study, c, *declared) for c in cells_of(study, self._store)}
        return self._rows[key][column.setting]

    def _needs_full_size(self, claim: Claim, reduced: Basis) -> bool:
        pairs = (pair for each in contrasts(claim.test) for pair in self._entries(each, reduced).values())
        return any(not e.can_run or is_frozen(config_of(e.study).dataset) for pair in pairs for e in pair)


def verdict_on(each: Contrast, result: Estimate) -> tuple[str, str]:
    """The verdict on one comparison of ours, and the reason for it if that is not plain."""
    if result.low is None or result.high is None:
        return INCONCLUSIVE, ONE_SEED
    verdict = each.verdict(result)
    if verdict == INCONCLUSIVE and result.high - result.low > WIDEST:
        return INCONCLUSIVE, TOO_WIDE
    if each.baseline and each.low == 0 and result.low <= 0 <= result.high < LEAST_GAIN:
        return FAILS, NO_GAIN
    return verdict, UNDECIDED if verdict == INCONCLUSIVE else ""


def _runs(column: Column, method: str) -> bool:
    """DomainBed's search suits any method. MatchDG's tables have settings for their own rows only."""
    return column.paper == "drm" or method in experiment_of(column).methods


def _measured(
    each: Contrast, columns: Mapping[Column, Sequence[_Entry]], *, sized: bool, partial: bool
) -> Measured:
    if len(columns) < len(each.columns):
        return Measured(each, None, UNTESTED, reason=ROWS_MISSING)
    sides = []  # the method's scores by seed, then the baseline's
    for side in zip(*columns.values(), strict=True):
        sides.append(mean_by_seed([each.probe.read(e.cell) if each.probe else e.cell.values for e in side]))
    by_seed = gap_by_seed(*sides) if each.baseline else sides[0]
    if (result := estimate(by_seed)) is None:
        return Measured(each, None, UNTESTED, reason=ROWS_MISSING)
    entries = [entry for pair in columns.values() for entry in pair]
    verdict, reason = verdict_on(each, result)
    if not each.against and any(map(_mixed, columns.values())):
        verdict, reason = INCONCLUSIVE, MIXED
    elif sized and not all(entry.cell.whole for entry in entries):
        verdict, reason = INCONCLUSIVE, SIZED
    elif partial:
        verdict, reason = INCONCLUSIVE, PARTIAL_MEAN
    return Measured(
        each,
        result,
        verdict,
        reason=reason,
        scores=tuple(fmean(side[seed] for seed in by_seed) for side in sides),
        chance=chance_of(each),
        seeds=len(by_seed),
        declared=min(entry.seeds for entry in entries),
    )


def _mixed(pair: Sequence[_Entry]) -> bool:
    return len({record.provenance["data"] for entry in pair for record in entry.cell.records}) > 1


def _scale(used: Sequence[_Entry]) -> str:
    if any(entry.study.scale == LAPTOP for entry in used):
        return LAPTOP
    if not used:
        return ""
    return PAPER if all(entry.cell.whole for entry in used) else REDUCED_PAPER


def _protocol(basis: Basis, used: Sequence[_Entry]) -> str:
    """What was run, which may be less than the basis asks for, or more where the whole protocol is cheap."""
    scale = _scale(used)
    if scale in ("", LAPTOP):
        return scale and basis.protocol
    if scale == PAPER and all(declaration(entry.study).table for entry in used):
        return AS_PUBLISHED
    is_unsearched = all(entry.cell.draws == 1 and config_of(entry.study).searched for entry in used)
    return UNSEARCHED if is_unsearched else FULL_SIZE


def _shortfalls(measured: Sequence[Measured], used: Sequence[_Entry]) -> dict[str, tuple[int, int]]:
    short = {
        "seeds": [(m.seeds, m.declared) for m in measured if m.seeds < m.declared],
        "draws": [(entry.cell.draws, entry.draws) for entry in used if entry.cell.draws < entry.draws],
    }
    return {name: min(counts) for name, counts in short.items() if counts}


def _notes(used: Sequence[_Entry]) -> list[str]:
    """All that the tables say beside these cells."""
    if not used:
        return []
    rows: dict[str, dict[str, None]] = {}
    for entry in used:
        for note in entry.cell.notes:
            rows.setdefault(note, {})[entry.cell.label] = None
    draws = " or ".join(map(str, sorted({entry.cell.draws for entry in used})))
    on_scales = filter(None, dict.fromkeys(config_of(entry.study).note for entry in used))
    every_label = {entry.cell.label for entry in used}
    on_rows = [
        f"{'All rows' if labels.keys() == every_label else ', '.join(labels)}: {note}."
        for note, labels in rows.items()
    ]
    return [f"The number of hyperparameter configurations for each seed is {draws}.", *on_scales, *on_rows]


def why_untested(claim: Claim) -> str:
    """Why some or all of a claim's comparisons can have no records, if that is so."""
    if isinstance(claim.test, str):
        return claim.test
    every = contrasts(claim.test)
    if any(each.elsewhere for each in every):
        return "The claim compares two publications, so our runs are no test of it."
    cells = (cell for each in every for column in each.columns for cell in each.cells(column))
    rows = dict.fromkeys(method_label(method) for column, method in cells if not _runs(column, method))
    return (
        f"The paper quotes its figures for {listed(rows)} from other work, and we do not run them."
        if rows
        else ""
    )


def _commands(missing: Iterable[_Entry]) -> tuple[str, ...]:
    """As few commands as will train the missing cells."""
    merged: dict[str, list[str]] = {}
    for name, own in grouped(missing, lambda entry: entry.study.experiment).items():
        methods, settings = {e.cell.method for e in own}, {e.cell.setting for e in own}
        splits = [s.name for s in EXPERIMENTS[name].columns if s.probe is None]
        study = replace(
            own[0].study,
            methods=None if methods == set(EXPERIMENTS[name].methods) else sorted(methods),
            held_out=[s for s in splits if s in settings] if settings < set(splits) else None,
        )
        merged.setdefault(study.command.replace(name, "{}"), []).append(name)
    return tuple(words.format(" ".join(names)) for words, names in merged.items())
