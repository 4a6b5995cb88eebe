"""A study's table beside the published one: a pure function of records."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from dgrepro.analysis import captions
from dgrepro.analysis.cells import UNJUDGED, Cell, all_notes, first_stage, hparams_of
from dgrepro.analysis.render import (
    FORMATS,
    Grid,
    Html,
    Printable,
    as_csv,
    as_html,
    lay_out,
    render,
    search_size,
)
from dgrepro.analysis.rows import NO_RECORDS, cells_of
from dgrepro.analysis.stats import Estimate, estimate, gap_by_seed
from dgrepro.errors import check_name
from dgrepro.published import SPREADS
from dgrepro.runs.cost import cost_to_fill
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import Study, check_study, config_of, declaration

CSV_COLUMNS = (
    *("experiment", "paper", "table", "dataset", "method", "variant", "setting", "metric", "selection"),
    *("scale", "seeds", "draws", "mean", "low", "high", "published", "source", "verdict", "note"),
)


@dataclass(frozen=True, repr=False)
class Table(Printable):
    """Our results beside the published ones. Print it, or leave it last in a notebook cell.

    Attributes:
        study: What it shows.
        cells: Its cells, row by row.
        origins: A sentence on whose records they are, if some are yours and some are shipped.
        cost: The number of runs that its empty cells need, with their time if records can tell it.
    """

    study: Study
    cells: tuple[Cell, ...] = field(repr=False)
    origins: tuple[str, ...] = field(default=(), repr=False)
    cost: str = field(default="", repr=False)

    @property
    def methods(self) -> list[str]:
        """The names of its rows."""
        return list(dict.fromkeys(cell.method for cell in self.cells))

    @property
    def settings(self) -> list[str]:
        """The names of its columns."""
        return list(dict.fromkeys(cell.setting for cell in self.cells))

    def cell(self, method: str, setting: str) -> Cell:
        """Look up one result.

        Args:
            method: One of :attr:`methods`.
            setting: One of :attr:`settings`.

        Returns:
            The cell, which has no values if its runs have no records.

        Raises:
            UsageError: If the table has no such row or column.
        """
        check_name(method, self.methods, "method of this table")
        row = {cell.setting: cell for cell in self.cells if cell.method == method}
        return row[check_name(setting, row, "setting of this table")]

    def gap(self, method: str, baseline: str, setting: str) -> Estimate | None:
        """Subtract one row from another, within each seed that has both.

        Args:
            method: The row to subtract from.
            baseline: The row to subtract.
            setting: The column.

        Returns:
            The mean gap in points with its 95% interval, or ``None`` if they share no seed.

        Raises:
            UsageError: If the table has no such row or column.
        """
        return estimate(gap_by_seed(self.cell(method, setting).values, self.cell(baseline, setting).values))

    def render(self, format: str = "text") -> str:
        """Write the table out, with its caption.

        Args:
            format: ``text``, ``csv``, ``markdown`` or ``latex``.

        Returns:
            What ``dgrepro table`` prints.

        Raises:
            UsageError: For an unknown format.
        """
        return render_tables([self], format)

    def _repr_html_(self) -> str:
        return as_html(_grid(self, "html"), self.render("csv"), self.study.experiment)


def table(study: Study, store: Store | None = None) -> Table:
    """Work out a study's table from the records at hand. It trains nothing.

    Args:
        study: The experiment, with any choices that narrow or change it.
        store: Where records are looked up; by default yours, and then the shipped ones.

    Returns:
        The table. A cell without records says which command would fill it.

    Raises:
        UsageError: If ``study`` is no :class:`Study`, or ``store`` no :class:`Store`.

    Example:
        >>> slab = table(Study("matchdg/slab", methods="erm,perfmatch"))
        >>> slab.settings
        ['source 1', 'source 2', 'target']
        >>> slab.gap("perfmatch", "erm", "target").low > 0
        True
    """
    check_study(study)
    store = store_or_default(store)
    cells = cells_of(study, store)
    records = {record.spec.id: record for cell in cells for record in cell.records}.values()
    own = sum(map(store.owns, records))
    origins = f"Your store has {own} of the {len(records)} records, and the rest are shipped."
    is_unrun = any(note.startswith(NO_RECORDS) for note in all_notes(cells))
    return Table(
        study,
        tuple(cells),
        origins=(origins,) if 0 < own < len(records) else (),
        cost=cost_to_fill(study, store) if is_unrun else "",
    )


def render_tables(tables: Sequence[Table], format: str) -> str:
    """Several tables one after another, or in one CSV."""
    if check_name(format, FORMATS, "format") == "csv":
        return as_csv((csv_row(each.study, cell) for each in tables for cell in each.cells), CSV_COLUMNS)
    return "\n\n".join(render(_grid(each, format), format) for each in tables)


def _grid(table: Table, format: str) -> Grid:
    study, cells = table.study, table.cells
    title = captions.title(study, cells)
    rows = lay_out(cells, partial(entry, format=format), more={"seeds × draws": search_size})
    if format == "latex":  # a paper's caption must stand alone, and its readers have no store to fill
        notes = [line.partition("; to fill it:")[0] for line in captions.caption(study, cells, on_store=())]
        notes = [*captions.search_sentence(cells), *notes]
    else:
        cost = [f"The table lacks {table.cost}."] if table.cost else []
        notes = captions.caption(study, cells, [*table.origins, *cost])
    if format == "text":
        title = f"{study.experiment}: {title}"
    return Grid(title, rows, [*captions.legend(cells, format, captions.DRAWS), *notes])


def entry(cell: Cell, format: str) -> str:
    """Our result, with the published figures and their verdicts in brackets."""
    if format == "html":
        return _html_entry(cell)
    ours = cell.estimate
    text = f"{ours:.1f}" if ours else cell.verdict
    theirs = []
    for figure in cell.published:
        words = [f"{figure.mean:.1f}"]
        # With the verdicts, a table is too wide for a printed page.
        if format != "latex" and (verdict := cell.verdict_on(figure)) not in UNJUDGED:
            words += [verdict, captions.within(cell, figure)]
        theirs.append(" ".join(filter(None, words)))
    return f"{text} [{', '.join(theirs)}]" if theirs else text


def _html_entry(cell: Cell) -> Html:
    lines = [f"<b>{cell.estimate:.1f}</b>" if cell.values else f"<i>{cell.verdict}</i>"]
    for figure in cell.published:
        spans = [f"<span>[{figure.text}]</span>"]
        if (verdict := cell.verdict_on(figure)) not in UNJUDGED:
            spans.append(f'<span class="verdict {verdict}">{verdict}</span>')
        if within := captions.within(cell, figure):
            spans.append(f"<span>{within}</span>")
        lines.append(f"<small>{' '.join(spans)}</small>")
    return Html("<br>".join(lines))


def csv_row(study: Study, cell: Cell) -> dict[str, object]:
    """A cell's entries under :data:`CSV_COLUMNS`."""
    experiment, config = declaration(study), config_of(study)
    row: dict[str, object] = {
        "experiment": cell.experiment,
        "paper": experiment.paper,
        "table": experiment.table,
        "dataset": cell.dataset,
        "method": cell.method,
        "variant": cell.changed,
        "setting": cell.setting,
        "metric": cell.metric,
        "selection": cell.selection,
        "scale": cell.scale,
        "seeds": len(cell.values),
        "draws": cell.draws,
        "verdict": cell.verdict,
    }
    notes = list(cell.notes)
    if ours := cell.estimate:
        row |= ours.rounded(2)
        notes += [config.note] if config.note else []
    if cell.published:
        first, *others = cell.published
        quoting = f", quoting {first.quoted_from}" if first.quoted_from else ""
        row |= {"published": first.mean, "source": f"{first.source}, Table {first.table}{quoting}"}
        if first.spread_text:
            kind = SPREADS.get(first.spread_kind, "a spread of unknown kind")
            notes.append(f"printed as {first.text}, with {kind}")
        if within := captions.within(cell, first):
            notes.append(f"consistent {within} points")
        notes += [f"{other.source} (second-hand): {other.text}" for other in others]
    return row | {"note": "; ".join([*notes, *captions.slips(study, cell)])}


def chosen_hparams(tables: Sequence[Table]) -> str:
    """One JSON line for each seed of each cell: the selected run, its checkpoint and its hyperparameters."""
    lines = []
    for cell in (cell for each in tables for cell in each.cells):
        for seed, choice in cell.chosen.items():
            line = {
                "experiment": cell.experiment,
                "scale": cell.scale,
                "method": cell.method,
                "setting": cell.setting,
                "selection": cell.selection,
                "seed": seed,
                "run": choice.record.spec.id,
                "step": choice.record.steps[choice.checkpoint],
                "hparams": hparams_of(cell, choice),
            }
            if stage := first_stage(cell, choice):
                line["first_stage"] = {"run": stage.spec.id, "hparams": dict(stage.spec.method.options)}
            lines.append(json.dumps(line))
    return "\n".join(lines)
