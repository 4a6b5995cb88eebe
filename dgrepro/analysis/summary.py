"""The DRM paper's Tables 1 and 2, worked out from its tables of single data sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from html import escape
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from dgrepro.analysis import captions
from dgrepro.analysis.cells import Cell, all_notes, average, grouped, worst
from dgrepro.analysis.frames import published_frame, score_frame
from dgrepro.analysis.render import (
    FORMATS,
    Grid,
    Html,
    Printable,
    as_csv,
    as_html,
    lay_out,
    note_lines,
    render,
)
from dgrepro.analysis.stats import UNCHANGED
from dgrepro.analysis.table import CSV_COLUMNS, Table, csv_row, entry, table
from dgrepro.data.registry import DATASETS
from dgrepro.errors import UsageError, check_name
from dgrepro.experiments.methods import method_card
from dgrepro.experiments.summaries import SUMMARIES
from dgrepro.published import ALL, AVERAGE, WORST, printed
from dgrepro.runs.choices import studies
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import config_of, own_rule
from dgrepro.selection import RULES

if TYPE_CHECKING:
    from pandas import DataFrame

_SCALE_NOTES = {
    "smoke": captions.SMOKE,
    "laptop": f"{captions.REDUCED} Each data set's own table lists the changes.",
}


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    """Table 1 or 2 of the DRM paper, ours beside theirs. Print it, or leave it last in a notebook cell.

    Attributes:
        name: ``drm/correlation-shift`` or ``drm/domainbed``.
        tables: The tables that it sums up, by data set.
        cells: Its own cells, column by column.
    """

    name: str
    tables: Mapping[str, Table] = field(repr=False)
    cells: tuple[Cell, ...] = field(repr=False)

    def render(self, format: str = "text") -> str:
        """Write the table out, with its caption.

        Args:
            format: ``text``, ``csv``, ``markdown`` or ``latex``.

        Returns:
            What ``dgrepro table`` prints.

        Raises:
            UsageError: For an unknown format.
        """
        if check_name(format, FORMATS, "format") == "csv":
            return as_csv(csv_rows(self), CSV_COLUMNS)
        return render(_grid(self, format), format)

    def scores(self) -> "DataFrame":
        """Each seed's result in each cell.

        Returns:
            The frame of :func:`dgrepro.analysis.scores`. A ``setting`` is ``worst`` or ``average``, and the
            mean over all data sets has the ``dataset`` ``all``.
        """
        return score_frame(self.cells)

    def published(self) -> "DataFrame":
        """The paper's figures, with ours.

        Returns:
            The frame of :func:`dgrepro.analysis.published`.
        """
        return published_frame(self.cells)

    def _repr_html_(self) -> str:
        return as_html(_grid(self, "html"), self.render("csv"), self.name)


def summary_table(name: str, store: Store | None = None, **choices: Any) -> Summary:
    """Work out Table 1 or 2 of the DRM paper from the records at hand. It trains nothing.

    To train its runs, give the same name to :func:`dgrepro.notebook.studies`.

    Args:
        name: ``drm/correlation-shift`` or ``drm/domainbed``.
        store: Where records are looked up; by default yours, and then the shipped ones.
        **choices: Those of :class:`~dgrepro.Study`, but for ``held_out``.

    Returns:
        The table, with a column or two for each data set.

    Raises:
        UsageError: For an unknown name, or a choice that a study refuses.

    Example:
        >>> summary = summary_table("drm/correlation-shift", methods="erm")
        >>> summary.published().query("dataset == 'colored-mnist'").setting.tolist()
        ['worst', 'average']
    """
    card, store = SUMMARIES[check_name(name, SUMMARIES, "summary table")], store_or_default(store)
    if choices.get("held_out") is not None:
        raise UsageError(
            f"{name} needs every held-out domain. To choose some, name one data set's table, "
            f"such as {card.experiments[0].name}."
        )
    tables = {config_of(s).dataset.name: table(s, store) for s in studies(name, **choices).values()}
    cells = [
        _summed_up(row, setting)
        for each in tables.values()
        for setting in card.settings
        for row in grouped(each.cells, attrgetter("method")).values()
    ]
    if printed("drm", card.table, ALL, "erm", AVERAGE):
        # A data set lacks a row only if it has no such hyperparameter, or no such method of the user's.
        rows = grouped(cells, attrgetter("label")).values()
        cells += [_over_datasets(row) for row in rows if len(row) == len(tables)]
    cells = [replace(_beside_paper(cell, card.table), experiment=name) for cell in cells]
    return Summary(name, tables, tuple(cells))


def csv_rows(summary: Summary) -> list[dict[str, object]]:
    """Each cell under its data set's experiment, with the number of the summary's table."""
    rows, first = [], next(iter(summary.tables.values()))
    for cell in summary.cells:
        study = summary.tables.get(cell.dataset, first).study
        experiment = summary.name if cell.dataset == ALL else study.experiment
        rows.append(csv_row(study, cell) | {"experiment": experiment, "table": SUMMARIES[summary.name].table})
    return rows


def _summed_up(row: Sequence[Cell], setting: str) -> Cell:
    *domains, mean = row
    if setting == AVERAGE or not mean.values:
        return replace(mean, setting=setting)
    return replace(worst(domains), setting=WORST, whole=mean.whole)


def _over_datasets(row: Sequence[Cell]) -> Cell:
    mean = replace(average(row), dataset=ALL)
    if mean.values:
        return replace(mean, notes=all_notes(row))
    missing = ", ".join(cell.dataset for cell in row if not cell.values)
    return replace(
        mean, draws=0, notes=(f"this mean needs every data set, and lacks {missing or 'a common seed'}",)
    )


def _beside_paper(cell: Cell, table_number: str) -> Cell:
    method = cell.method.removesuffix(UNCHANGED)
    if cell.changed or cell.selection != own_rule(method_card("domainbed", method)):
        return replace(cell, published=())
    return replace(cell, published=printed("drm", table_number, cell.dataset, method, cell.setting))


def _grid(summary: Summary, format: str) -> Grid:
    card = SUMMARIES[summary.name]

    def heading(cell: Cell) -> str:
        dataset = _dataset_heading(summary, cell.dataset)
        if len(card.settings) == 1:
            return dataset
        return (
            Html(f"{escape(dataset)}<br>{cell.setting}") if format == "html" else f"{dataset}, {cell.setting}"
        )

    # An unchanged twin shares its row with the plain method of a data set that the change does not reach.
    cells = [replace(cell, method=cell.method.removesuffix(UNCHANGED)) for cell in summary.cells]
    title = f"{card.title} (Table {card.table} of the DRM paper), {cells[0].scale} scale"
    if any(cell.changed for cell in cells):
        title += ", changed"
    if format == "text":
        title = f"{summary.name}: {title}"
    return Grid(title, lay_out(cells, partial(entry, format=format), column=heading), _notes(summary, format))


def _dataset_heading(summary: Summary, dataset: str) -> str:
    """Marked where our results come from another regime than the paper's."""
    if dataset == ALL:
        return "All seven"
    detailed = summary.tables[dataset]
    if "trunk" in config_of(detailed.study.unchanged).dataset.options and any(
        cell.values for cell in detailed.cells
    ):
        return f"{DATASETS[dataset].title} (ours on frozen features)"
    return DATASETS[dataset].title


def _notes(summary: Summary, format: str) -> list[str]:
    cells, study = summary.cells, next(iter(summary.tables.values())).study
    lines = [*captions.legend(cells, format), *captions.change_sentence(cells)]
    if any(cell.dataset == ALL for cell in cells):
        lines.append(
            "A cell needs a result on every held-out domain. The last column needs every data set, and takes "
            "only the seeds that they all have."
        )
    else:
        lines.append(
            "A cell needs a result on every held-out domain. The worst is that with the lowest mean."
        )
    if study.selection:
        lines.append(f"Model selection uses {RULES[study.selection]}.")
    else:
        lines.append(
            "Model selection uses training-domain validation, which for DRM is balanced by its stage 1."
        )
    if study.scale in _SCALE_NOTES:
        lines.append(_SCALE_NOTES[str(study.scale)])

    # What qualifies a result in its own table qualifies it here, with data sets as the columns.
    results = []
    for dataset, detailed in summary.tables.items():
        title = DATASETS[dataset].title
        own = [cell for cell in cells if cell.dataset == dataset]
        filled = [cell for cell in own if cell.values and cell.setting == AVERAGE]
        if filled:
            sentences = [*captions.search_sentence(filled), *captions.unequal_searches(filled)]
            lines.append(" ".join([f"{title}:", *sentences, config_of(detailed.study).note]).strip())
        awaits_change = detailed.study.changes and not any(cell.changed for cell in filled)
        if format != "latex" and (awaits_change or not filled):
            missing = "changed result" if filled else "result"
            cost = f", and lacks {detailed.cost}" if detailed.cost else ""
            lines.append(f"{title} has no {missing} yet{cost}; to fill it: {detailed.study.command}")
        for row in grouped(own, attrgetter("label")).values():
            results.append(replace(row[0], setting=title, notes=all_notes(c for c in row if c.values)))
    return [*lines, *captions.precisions(cells), *note_lines(results)]
