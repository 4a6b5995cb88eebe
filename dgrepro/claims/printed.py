"""A claim tested on a publication's own printed numbers."""

from collections.abc import Sequence
from statistics import fmean

from dgrepro.analysis.stats import Estimate, welch_interval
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
    judge,
)
from dgrepro.published import AVERAGE, CAVEATS, Figure, printed

AGREE, DISAGREE = "means agree", "means disagree"


def on_printed(claim: Claim, source: str) -> Judgement:
    """Where the printed spreads leave it open, or there are none, the verdict says what the means show."""
    if isinstance(claim.test, str) or claim.circular:
        return Judgement(source, UNTESTED)
    by_interval, by_mean, measured = {}, {}, []
    for each in contrasts(claim.test):
        sides = _sides(each, source)
        terms = [(sign / len(side), f) for sign, side in zip((1, -1), sides, strict=False) for f in side]
        gap = combined(terms) if terms else None
        by_interval[each] = each.verdict(gap)
        by_mean[each] = each.verdict(gap and Estimate(gap.mean, gap.mean, gap.mean))
        scores = tuple(fmean(figure.mean for figure in side) for side in sides)
        verdict = _softened(by_interval[each], by_mean[each])
        measured.append(Measured(each, gap, verdict, scores=scores, chance=chance_of(each)))
    sources = dict.fromkeys([source, *(each.elsewhere for each in by_mean)])
    return Judgement(
        source,
        _softened(judge(claim.test, by_interval), judge(claim.test, by_mean)),
        measured=tuple(measured),
        notes=tuple(CAVEATS[name] for name in sources if name in CAVEATS),
    )


def combined(terms: Sequence[tuple[float, Figure]]) -> Estimate:
    """A weighted sum, with Welch's interval if every figure has a spread of a known kind.

    The papers print nothing by which to pair their runs, so the figures are taken as independent.
    """
    mean = round(sum(weight * f.mean for weight, f in terms), 9)  # so that a printed tie is exactly 0
    if not all(f.spread_kind and f.runs > 1 for _, f in terms):
        return Estimate(mean)
    # A spread printed as 0.0 was only too small to show.
    errors = [(weight * f.standard_error(f.spread or f.spread_step / 2), f.runs) for weight, f in terms]
    return welch_interval(mean, errors)


def _softened(by_interval: str, by_mean: str) -> str:
    if by_interval != INCONCLUSIVE:
        return by_interval
    return {HOLDS: AGREE, FAILS: DISAGREE}.get(by_mean, by_mean)


def _sides(each: Contrast, source: str) -> list[list[Figure]]:
    """The method's figure in each column, and then the baseline's. It is empty unless all are printed."""
    if each.selection or each.probe or each.elsewhere == source:
        return []
    sides: list[list[Figure]] = [[], []]
    sources = source, each.elsewhere or source
    for column in each.columns:
        for cell, whose, side in zip(each.cells(column), sources, sides, strict=False):
            if (figure := _figure(*cell, whose)) is None:
                return []
            side.append(figure)
    return [side for side in sides if side]


def _figure(column: Column, method: str, source: str) -> Figure | None:
    # Only the DRM paper's summary tables give an average's spread.
    numbers = ("2", "1") if (column.paper, column.setting) == ("drm", AVERAGE) else (column.table,)
    figures = [f for n in numbers for f in printed(column.paper, n, column.dataset, method, column.setting)]
    return next((figure for figure in figures if figure.source == source), None)
