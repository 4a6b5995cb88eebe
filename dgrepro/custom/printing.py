"""A comparison as it is read: the verdict, the warnings that qualify it, and one table, in each format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from html import escape
from operator import attrgetter
from statistics import fmean

import numpy as np

from dgrepro.analysis import render
from dgrepro.analysis.captions import search_sentence, selection_sentences
from dgrepro.analysis.cells import Cell, all_notes, grouped
from dgrepro.analysis.render import Grid, lay_out, note_lines
from dgrepro.analysis.stats import FEWEST_SEEDS, MARGIN, Estimate
from dgrepro.custom import suspects
from dgrepro.custom.experiment import ERM
from dgrepro.custom.readers import WORST_DOMAIN
from dgrepro.custom.results import FIRST_STEP, GroupScore, Results
from dgrepro.metrics import ACCURACY, BALANCED_ACCURACY, METRICS, WORST_GROUP, guessing
from dgrepro.published import AVERAGE
from dgrepro.training.linear import DETECTED, DRM_LINEAR

CSV_COLUMNS = (
    "metric", "method", "held_out", "selection", "seeds", "draws", "mean", "low", "high",
    "gap", "gap_low", "gap_high", "verdict", "note", "worst_domain", "worst", "class", "shortcut", "examples",
)  # fmt: skip
BETTER, WORSE, NO_EVIDENCE = "better than ERM", "worse than ERM", "no evidence of a gain over ERM"
# How many held-out domains fit side by side, with their intervals and without.
_MOST_WITH_INTERVALS, _MOST_DOMAINS = 4, 8
_MOST_GROUPS = 12  # rows of the table of groups


def rendered(results: Results, format: str) -> str:
    """The whole result as ``text``, ``csv``, ``markdown`` or ``latex``."""
    if format == "csv":
        return render.as_csv([*_csv_rows(results), *_csv_group_rows(results)], CSV_COLUMNS)
    opening, grids = [*verdict(results), *warnings(results), *shortcut_found(results)], _grids(results)
    if format == "latex":  # a paper may take one table without the other, so each caption has the warnings
        tables = [render.as_latex(replace(grid, notes=[*opening, *grid.notes])) for grid in grids]
        return "\n\n".join(tables)
    paragraphs = [render.wrapped(opening)] if format == "text" else list(map(render.escape_markdown, opening))
    return "\n\n".join([*paragraphs, *(render.render(grid, format) for grid in grids)])


def as_html(results: Results) -> str:
    """The same for a notebook, with a link to the CSV."""
    opening = f"<p><b>{escape(' '.join(verdict(results)))}</b></p>"
    opening += "".join(f"<p>{escape(line)}</p>" for line in (*warnings(results), *shortcut_found(results)))
    csv_text = rendered(results, "csv")
    tables = "".join(render.as_html(grid, csv_text) for grid in _grids(results))
    return f'<div class="{render.NO_MATHS}">{opening}</div>{tables}'


def summary(results: Results) -> str:
    """The recommendation, the warnings, any shortcut, and a sentence on each method."""
    methods = [
        f"{results.label(name)}: {_against_erm(results, name)}." for name in results.rows if name != ERM
    ]
    return " ".join([_recommendation(results), *warnings(results), *shortcut_found(results), *methods])


def verdict(results: Results) -> list[str]:
    """Which method to use, and which ones differ clearly from ERM."""
    others = [name for name in results.judged() if name != ERM]
    if ERM not in results.judged() or not others:
        return [_recommendation(results)]
    by_verdict = grouped(others, lambda name: _verdict_word(results, results.metric, name, AVERAGE))
    sentences = [] if BETTER in by_verdict else [f"There is {NO_EVIDENCE}."]
    for word in (BETTER, WORSE):
        if names := by_verdict.get(word):
            sentences.append(f"Clearly {word}: {', '.join(map(results.label, names))}.")
    return [_recommendation(results), " ".join(sentences)]


def warnings(results: Results) -> list[str]:
    """Why a score may say less than it seems to: first of the data, and then of single methods."""
    cells = [
        replace(row[0], setting=AVERAGE, notes=_doubts(results, name)) for name, row in results.rows.items()
    ]
    return [f"Warning: {line}" for line in (*results.experiment.data.flattering, *note_lines(cells))]


def shortcut_found(results: Results) -> list[str]:
    """What the search for a shortcut found, what it cannot see, and how often DRM-linear acted on one."""
    if results.suspects is None:
        return []
    sentences = suspects.sentences(results.suspects, results.experiment, results.store)
    records = [record for cell in results.rows.get(DRM_LINEAR, ()) for record in cell.records]
    if records:
        reweighted = sum(bool(record.probes.get(DETECTED)) for record in records)
        sentences.append(f"DRM-linear reweighted the rows in {reweighted} of {len(records)} fits.")
    return [" ".join(sentences)]


def _doubts(results: Results, method: str) -> tuple[str, ...]:
    """The warnings on one method's scores."""
    doubts = [_against_guessing(results, method)]
    if FIRST_STEP in all_notes(results.rows[method]):
        doubts.append(FIRST_STEP)
    return tuple(filter(None, doubts))


def _guessing(results: Results, metric: str) -> tuple[float, float]:
    """What guessing scores on the held-out examples, and the most points that luck adds."""
    data = results.experiment.data
    counts = [
        np.bincount(data.y[results.experiment.test_rows(d)], minlength=len(data.classes))
        for d in results.held_out
    ]
    return guessing(metric, np.transpose(counts))


def _may_be_guessing(results: Results, metric: str, method: str) -> bool:
    """Whether the method has a score that is not clearly better than guessing."""
    if (score := results.score(metric, method)) is None:
        return False
    level, luck = _guessing(results, metric)
    return score.mean <= level + luck or (score.low is not None and score.low <= level)


def _against_guessing(results: Results, method: str) -> str:
    """A warning, unless the method is clearly better than guessing or has no score."""
    if not _may_be_guessing(results, results.metric, method):
        return ""
    level, _ = _guessing(results, results.metric)
    guess = "naming each domain's commonest class" if results.metric == ACCURACY else "guessing"
    return f"not clearly better than {guess} ({level:.1f}% {METRICS[results.metric]})"


def _nothing_beats_guessing(results: Results, judged: Sequence[str]) -> bool:
    """A small worst group can hide that a method has learnt, which all of the examples together show."""
    best = results.best(judged)
    if results.metric == WORST_GROUP and not _may_be_guessing(results, BALANCED_ACCURACY, best):
        level, _ = _guessing(results, WORST_GROUP)
        if fmean(results.cell(WORST_GROUP, best).values.values()) > level:
            return False
    return all(_may_be_guessing(results, results.metric, name) for name in judged)


def _recommendation(results: Results) -> str:
    metric, judged, choice = results.metric, results.judged(), results.simplest()
    scored = [name for name in results.rows if results.cell(metric, name).values]
    if not scored:
        return "There is no result yet."
    best = results.best(judged or scored)
    has_highest = f"has the highest {METRICS[metric]}, {results.score(metric, best):.1f}"
    highest = f"{results.label(best)} {has_highest}"
    if choice is None:
        return f"No verdict, which takes {FEWEST_SEEDS} seeds. {highest}."
    if _nothing_beats_guessing(results, judged):
        return f"No winner: no method clearly beats guessing. {highest}."
    if choice != best:
        return (
            f"Use {results.label(choice)}: at {results.score(metric, choice):.1f}, it is the simplest method "
            f"that is shown to be within {MARGIN:g} points of the best. {highest}."
        )
    simpler = judged[: judged.index(best)]
    if not simpler:
        return f"Use {results.label(best)}: it is the simplest method, and {has_highest}."
    leads = {name: results.judged_gap(metric, best, baseline=name) for name in simpler}
    unclear = [name for name, lead in leads.items() if lead is None or lead[0] <= 0]
    if not unclear:
        return f"Use {results.label(best)}: it clearly beats every simpler method, and {has_highest}."
    rival = results.best(unclear)
    more = "seeds (--seeds)" if results.needs_seeds(best, rival) else "held-out examples"
    return (
        f"{highest}, but does not clearly beat {results.label(rival)}, which is simpler "
        f"({results.gap(metric, best, baseline=rival):+.1f} points). "
        f"It takes more {more} to choose between them."
    )


def _verdict_word(results: Results, metric: str, method: str, column: str) -> str:
    if (ends := results.judged_gap(metric, method, column)) is None:
        return f"{NO_EVIDENCE}; a verdict either way takes {FEWEST_SEEDS} seeds"
    low, high = ends
    if low > 0:
        return BETTER
    return WORSE if high < 0 else NO_EVIDENCE


def _against_erm(results: Results, method: str) -> str:
    metric, row = results.metric, results.rows[method]
    if gap := results.gap(metric, method):
        interval = "" if gap.low is None else f", 95% interval {gap.low:z.1f} to {gap.high:z.1f}"
        word = _verdict_word(results, metric, method, AVERAGE)
        return f"{word} ({gap.mean:+z.1f} points of {METRICS[metric]}{interval})"
    empty = [cell for cell in row if not cell.chosen]
    if not empty:
        return f"no gap in {METRICS[metric]} to report"
    if len(empty) < len(row):
        return f"no average; with {empty[0].setting} held out, {empty[0].notes[-1]}"
    return empty[0].notes[-1]


def _grids(results: Results) -> list[Grid]:
    groups = results.group_scores()
    return [_score_grid(results), _group_grid(results, groups)] if groups else [_score_grid(results)]


def _score_grid(results: Results) -> Grid:
    metric, domains = results.metric, len(results.held_out)

    def entry(cell: Cell) -> str:
        if cell.values and cell.setting != AVERAGE and domains > _MOST_WITH_INTERVALS:
            return f"{fmean(cell.values.values()):.1f}"
        return _formatted(results.score(metric, cell.method, cell.setting), ".1f")

    def worst_domain(row: Sequence[Cell]) -> str:
        cell = results.cell(metric, row[0].method, WORST_DOMAIN)
        return f"{fmean(cell.values.values()):.1f} on {cell.setting}" if cell.values else "none"

    def gap(row: Sequence[Cell]) -> str:
        return "" if row[0].method == ERM else _formatted(results.gap(metric, row[0].method), "+.1f")

    cells = results.cells(metric)
    more: dict[str, Callable[[Sequence[Cell]], str]] = {"gap to ERM": gap}
    if domains > _MOST_DOMAINS:
        cells, more = [cell for cell in cells if cell.setting == AVERAGE], {WORST_DOMAIN: worst_domain} | more
    title = f"{METRICS[metric][0].upper()}{METRICS[metric][1:]} on each held-out domain, in percent"
    return Grid(title, lay_out(cells, entry, more=more), _caption(results))


def _formatted(result: Estimate | None, style: str) -> str:
    return "none" if result is None else format(result, style)


def _caption(results: Results) -> list[str]:
    experiment = results.experiment
    cells = [cell for cell in results.cells(results.metric) if cell.setting != AVERAGE]
    examples = "the held-out examples" if results.units is None else "the groups of held-out examples"
    if len(experiment.seeds) > 1:
        interval = f"A ± is a 95% interval that covers the seeds and {examples}, but not other domains."
    else:
        interval = "One seed gives no interval, so any gap may be chance."
    networks = [cell for cell in cells if cell.method in experiment.methods]
    models = f"Network: {experiment.config}. Baselines: on {experiment.linear.config.features}."
    # A warning stands beside the verdict already.
    noted = [replace(cell, notes=tuple(n for n in cell.notes if n != FIRST_STEP)) for cell in cells]
    return [
        " ".join([interval, *search_sentence(networks), "The CSV has every metric."]),
        f"{experiment.metric} {models}",
        " ".join(selection_sentences(cells)),
        *experiment.warnings(results.held_out),
        *note_lines(noted),
    ]


def _group_grid(results: Results, scores: Sequence[GroupScore]) -> Grid:
    """Domain by domain where that fits on a screen, since a score is that of a domain's own worst group."""
    names, title = ["held_out", "truth", "shortcut"], "Accuracy in each class × shortcut group, in percent"
    if len(results.held_out) > 1 and len(grouped(scores, attrgetter(*names))) > _MOST_GROUPS:
        names.remove("held_out")
        title += ", over all held-out domains"
    methods = list(dict.fromkeys(score.method for score in scores))
    sizes, accuracies = {}, {}
    for group, own in grouped(scores, attrgetter(*names)).items():
        sizes[group] = sum({score.held_out: score.examples for score in own}.values())
        accuracies[group] = {
            method: sum(fmean(part.values.values()) * part.examples for part in parts) / sizes[group]
            for method, parts in grouped(own, attrgetter("method")).items()
            if sum(part.examples for part in parts) == sizes[group]  # a part of the domains would mislead
        }
    hardest = sorted(sizes, key=lambda group: min(accuracies[group].values(), default=0))[:_MOST_GROUPS]
    rows = [[*["held out", "class", "shortcut"][-len(names) :], "examples", *methods]]
    for group in (group for group in sizes if group in hardest):
        entries = [f"{accuracies[group][m]:.1f}" if m in accuracies[group] else "none" for m in methods]
        rows.append([*group, f"{sizes[group]:,}", *entries])
    left_out = len(sizes) - len(hardest)
    return Grid(title, rows, [f"The CSV has {left_out:,} easier groups too."] if left_out else [])


def _csv_rows(results: Results) -> Iterator[dict[str, object]]:
    for method in results.rows:
        warned = _csv_warnings(results, method)
        for metric in dict.fromkeys([results.metric, *METRICS]):
            for column in results.columns:
                cell = results.cell(metric, method, column)
                notes = cell.notes
                if column == AVERAGE and not results.cell(ACCURACY, method).values:
                    notes = ("it needs every held-out domain",)
                row: dict[str, object] = {
                    "metric": METRICS[metric],
                    "method": method,
                    "held_out": column,
                    "selection": cell.selection,
                    "seeds": len(cell.values),
                    "draws": cell.draws,
                    "note": "; ".join(dict.fromkeys([*warned, *notes])),
                }
                if score := results.score(metric, method, column):
                    row |= score.rounded(2)
                if method != ERM and (gap := results.gap(metric, method, column)):
                    row |= zip(("gap", "gap_low", "gap_high"), gap.rounded(2).values(), strict=False)
                    row["verdict"] = _verdict_word(results, metric, method, column)
                if column == AVERAGE and (lowest := results.cell(metric, method, WORST_DOMAIN)).values:
                    row |= {"worst_domain": lowest.setting, "worst": f"{fmean(lowest.values.values()):.2f}"}
                yield row


def _csv_group_rows(results: Results) -> Iterator[dict[str, object]]:
    for method, scores in grouped(results.group_scores(), attrgetter("method")).items():
        note = "; ".join(_csv_warnings(results, method))
        for score in scores:
            cell = results.cell(ACCURACY, method, score.held_out)
            yield {
                "metric": "group accuracy",
                "method": method,
                "held_out": score.held_out,
                "selection": cell.selection,
                "seeds": len(score.values),
                "draws": cell.draws,
                "mean": f"{fmean(score.values.values()):.2f}",
                "note": note,
                "class": score.truth,
                "shortcut": score.shortcut,
                "examples": score.examples,
            }


def _csv_warnings(results: Results, method: str) -> list[str]:
    """Every row of a method carries them, since a reader may keep just one."""
    return [
        *(warning.removesuffix(".") for warning in results.experiment.data.flattering),
        *_doubts(results, method),
    ]
