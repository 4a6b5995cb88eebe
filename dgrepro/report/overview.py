"""How the chapters on the DRM paper's Tables 1 and 2 show a summary: in words, a figure and a table."""

from collections.abc import Callable, Sequence
from html import escape
from statistics import fmean

from dgrepro.data import DATASETS
from dgrepro.report import figures
from dgrepro.report.canvas import BLUE, GREY, ORANGE, finish, panels, styled
from dgrepro.report.cells import Cell, command
from dgrepro.report.findings import SMOKE, count, listed, qualified, versus
from dgrepro.report.formats import as_csv
from dgrepro.report.markup import Output, brackets, entry, folded, frame, prose, table_html
from dgrepro.report.summary import ALL, SETTINGS, WORST, Summary
from dgrepro.report.table import Table
from dgrepro.runs.study import setup_of
from dgrepro.selection import RULES


def answer(summary: Summary) -> str:
    """DRM against ERM on each data set that has both, in the first of the summary's settings."""
    setting, scale = SETTINGS[summary.number][0], _scale(summary)
    sentences, lacking = [], []
    for name, table in summary.tables.items():
        cells = summary.columns[name, setting]
        if {"drm", "erm"} <= {cell.method for cell in cells if cell.values}:
            compared = versus(Table(table.study, tuple(cells)), "drm", "erm", setting)
            sentences.append(f"On {_regime(summary, name)}, {compared}.")
        else:
            lacking.append(_title(name))
    if len(lacking) < len(summary.tables):
        which = "each method's worst domain" if setting == WORST else "averages over held-out domains"
        sentences.append(f"These are {which}, at {scale} scale.")
    if lacking:
        sentences.append(f"DRM is not yet compared with ERM on {listed(lacking)}.")
    return qualified(next(iter(summary.tables.values())), *sentences)


def against_baselines(summary: Summary) -> Output:
    """Where DRM stands among the baselines that have a result."""
    setting, sentences = SETTINGS[summary.number][0], []
    for name in summary.tables:
        cells = summary.columns[name, setting]
        drm, best = _leaders(cells, _ours)
        if drm and best:
            ran = sum(bool(cell.values) for cell in cells) - 1
            sentences.append(
                f"On {_regime(summary, name)}, {ran} of {count(len(cells) - 1, 'baseline')} ran; "
                f"the best is {best.label} at {_ours(best):.1f}%, against DRM's {_ours(drm):.1f}%."
            )
    return prose(*sentences or ["No data set has results of DRM and of a baseline yet."])


@styled
def figure(summary: Summary) -> Output:
    """DRM and the best baseline on each data set, in the paper and here."""
    settings, names = SETTINGS[summary.number], list(dict.fromkeys(name for name, _ in summary.columns))
    drawn, (axes,) = panels(1, len(settings), 1.4 + 0.42 * len(names), sharey=True)
    sources = (("published", _theirs, ORANGE, -0.17), ("ours", _ours, BLUE, 0.17))
    for ax, setting in zip(axes, settings, strict=True):
        for row, name in enumerate(names):
            for source, score, colour, shift in sources:
                leaders = _leaders(summary.columns[name, setting], score)
                points = [score(cell) if cell else None for cell in leaders]
                if all(leaders):
                    ax.plot(points, [row + shift] * 2, color=colour, linewidth=1)
                for point, who, fill in zip(points, ("DRM", "best baseline"), ("full", "none"), strict=True):
                    if point is not None:
                        ax.plot(
                            point, row + shift, "o", color=colour, fillstyle=fill, label=f"{who}, {source}"
                        )
                if source == "ours" and not any(leaders):
                    ax.text(2, row + shift, "not run", color=GREY, style="italic", va="center", size="small")
        ax.set(xlim=(0, 101), ylim=(len(names) - 0.5, -0.5), xlabel="accuracy (%)")
        ax.set(title="worst held-out domain" if setting == WORST else "average over held-out domains")
        ax.set_yticks(range(len(names)), [_regime(summary, name) for name in names])
    return finish(
        drawn,
        f"DRM and the best baseline on each data set, as published and here at {_scale(summary)} scale. "
        "Our best baseline is the best of those that ran. It is picked by its test score, which flatters it.",
    )


def table(summary: Summary) -> Output:
    several = len(SETTINGS[summary.number]) > 1
    head = [
        escape(_regime(summary, name)) + (f"<br>{setting}" if several else "")
        for name, setting in summary.columns
    ]
    rows = [[escape(row[0].label), *map(entry, row)] for row in zip(*summary.columns.values(), strict=True)]
    cells = [cell for column in summary.columns.values() for cell in column]
    remarks = [
        f"Accuracy in percent: the mean over seeds ± its 95% Student t interval. {brackets(cells)}",
        "A cell needs a result on every held-out domain. "
        + (
            "The worst is the domain with the lowest mean."
            if several
            else "The last column needs every data set."
        ),
        "Each data set's own table, below, gives its seeds and draws, and how it departs from the paper.",
    ]
    remarks += dict.fromkeys(
        f"{_title(name)}: {note}"
        for name, found in summary.tables.items()
        if (note := setup_of(found.study).note) and any(cell.values for cell in found.cells)
    )
    remarks += (
        [f"Selection: {RULES[rule]}."]
        if (rule := next(iter(summary.tables.values())).study.selection)
        else []
    )
    remarks += [SMOKE] if _scale(summary) == "smoke" else []
    heading, text = (
        f"Table {summary.number} of the DRM paper, {_scale(summary)} scale",
        as_csv(summary.csv_rows()),
    )
    return Output(text, frame(heading, [["method", *head], *rows], remarks, text))


def dataset(summary: Summary, name: str) -> list[Output | Table]:
    """One data set's plot and table. With no result, the published figures are folded away."""
    found = summary.tables[name]
    if any(cell.values for cell in found.cells):
        return [figures.accuracy(found), found]
    return [
        prose(f"Not run at {found.study.scale} scale. To fill it: {command(found.study)}"),
        Output(str(found), folded("Show the published figures", table_html(found))),
    ]


def _leaders(cells: Sequence[Cell], score: Callable[[Cell], float | None]) -> tuple[Cell | None, Cell | None]:
    """DRM and the best method that has nothing of DRM, among the cells that have a score."""
    scored = [cell for cell in cells if score(cell) is not None]
    baselines = [cell for cell in scored if not cell.method.startswith("drm")]
    drm = next((cell for cell in scored if cell.method == "drm"), None)
    return drm, max(baselines, key=lambda cell: score(cell) or 0.0, default=None)


def _ours(cell: Cell) -> float | None:
    return fmean(cell.values.values()) if cell.values else None


def _theirs(cell: Cell) -> float | None:
    return cell.published[0].mean if cell.published else None


def _title(dataset: str) -> str:
    return "All seven" if dataset == ALL else DATASETS[dataset].title


def _regime(summary: Summary, dataset: str) -> str:
    """A data set's title, marked where our results come from another regime than the paper's."""
    found = summary.tables.get(dataset)
    frozen = found and "trunk" in setup_of(found.study).dataset.options and any(c.values for c in found.cells)
    return _title(dataset) + (" (ours on frozen features)" if frozen else "")


def _scale(summary: Summary) -> str:
    return str(next(iter(summary.tables.values())).study.scale)
