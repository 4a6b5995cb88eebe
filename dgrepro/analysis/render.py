"""Laying cells out as a grid, and rendering a grid as text, Markdown, LaTeX, HTML or CSV."""

import csv
import io
import re
import textwrap
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from operator import attrgetter
from typing import Any

from tabulate import tabulate

from dgrepro.analysis.cells import Cell, all_notes, grouped
from dgrepro.published import AVERAGE

FORMATS = ("text", "csv", "markdown", "latex")
NO_MATHS = "mathjax_ignore tex2jax_ignore"  # CSS classes, so that a user's $ starts no formula


class Html(str):
    """An entry that is markup already. Any other string is escaped."""


@dataclass(frozen=True)
class Grid:
    """A table that is ready to render.

    Attributes:
        title: The line above it.
        rows: Its entries, the first row being the header.
        notes: The sentences under it.
    """

    title: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


class Printable(ABC):
    """A table that shows its text when it is printed, or left last in a cell of a plain console."""

    @abstractmethod
    def render(self, format: str = "text") -> str:
        """Write the table out, with its caption."""

    def __str__(self) -> str:
        return self.render()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # a dataclass's own repr would spell out every record


def lay_out(
    cells: Sequence[Cell],
    entry: Callable[[Cell], str],
    *,
    column: Callable[[Cell], str] = attrgetter("setting"),
    corner: str = "method",
    absent: str = "",
    more: Mapping[str, Callable[[Sequence[Cell]], str]] | None = None,
) -> list[list[str]]:
    """Arrange cells with a row for each label and a column for each setting, in order of appearance.

    Args:
        cells: What the table shows.
        entry: The text of one cell.
        column: The heading of a cell's column, if that is not its setting.
        corner: The heading of the labels.
        absent: What stands where a row has no cell.
        more: Further columns by heading, each a function of a row's cells.

    Returns:
        The header, and then the rows.
    """
    headings, more = list(dict.fromkeys(map(column, cells))), more or {}
    rows = [[corner, *headings, *more]]
    for (_, label), row in grouped(cells, attrgetter("method", "label")).items():
        entries = {column(cell): entry(cell) for cell in row}
        rest = [describe(row) for describe in more.values()]
        rows.append([label, *(entries.get(heading, absent) for heading in headings), *rest])
    return rows


def search_size(cells: Sequence[Cell]) -> str:
    """Seeds × draws behind some cells, as ranges where they differ. It is empty if none has a result."""
    seeds = [len(cell.values) for cell in cells if cell.values]
    draws = [cell.draws_of(seed) for cell in cells for seed in cell.values]
    return f"{_span(seeds)} × {_span(draws)}" if seeds else ""


def _span(counts: Sequence[int]) -> str:
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)}–{max(counts)}"


def note_lines(cells: Sequence[Cell]) -> list[str]:
    """A sentence for each note of a table's cells, which names the rows and columns that it concerns."""
    lines = []
    for note in all_notes(cells):
        subject = name_cells([cell for cell in cells if note in cell.notes], among=cells)
        if subject:
            line = f"{subject.replace('all rows', 'All rows', 1)}: {note}"
        else:
            line = note[0].upper() + note[1:]
        lines.append(line if has_command(line) else line.removesuffix(".") + ".")
    return lines


def name_cells(cells: Sequence[Cell], *, among: Sequence[Cell], whole_rows: bool = False) -> str:
    """Some of a table's cells in words, as in ``ERM, IRM on -90%``. It is empty if they are all of them."""
    if len(cells) == len(among):
        return ""
    every_label = dict.fromkeys(cell.label for cell in among)
    every_setting = list(dict.fromkeys(cell.setting for cell in among if cell.setting != AVERAGE))
    labels_by_columns: dict[str, list[str]] = {}
    for label, row in grouped(cells, attrgetter("label")).items():
        settings = [cell.setting for cell in row if cell.setting != AVERAGE]
        columns = "" if whole_rows or settings == every_setting else ", ".join(settings)
        labels_by_columns.setdefault(columns, []).append(label)
    phrases = []
    for columns, labels in labels_by_columns.items():
        others = [label for label in every_label if label not in labels]
        if len(labels) > 3 * len(others) + 3:  # naming the exceptions is much shorter
            rows = f"all rows but {', '.join(others)}" if others else "all rows"
        else:
            rows = ", ".join(labels)
        phrases.append(f"{rows} on {columns}" if columns else rows)
    return "; ".join(phrases)


def listed(names: Iterable[str]) -> str:
    """Names as a sentence lists them, as in ``ERM, IRM and DRM``."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def has_command(line: str) -> bool:
    """Such a line is neither wrapped nor given a full stop, so that the command can be copied."""
    return "dgrepro " in line


def render(grid: Grid, format: str) -> str:
    """A grid as ``text``, ``markdown`` or ``latex``."""
    return {"text": as_text, "markdown": as_markdown, "latex": as_latex}[format](grid)


def as_text(grid: Grid) -> str:
    table = tabulate(grid.rows[1:], grid.rows[0], disable_numparse=True)
    return "\n\n".join(filter(None, [grid.title, table, wrapped(grid.notes)]))


def wrapped(lines: Iterable[str], indent: int = 2) -> str:
    """The lines, each filled to 100 characters. A path stays in one piece, and a command on one line."""
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=" " * indent, break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(line if has_command(line) else wrapper.fill(line) for line in lines)


def as_markdown(grid: Grid) -> str:
    rows = [[escape_markdown(entry) for entry in row] for row in grid.rows]
    rows.insert(1, ["---"] * len(rows[0]))
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = "\n".join(f"- {escape_markdown(note)}" for note in grid.notes)
    return "\n\n".join(filter(None, [f"**{escape_markdown(grid.title)}**", table, notes]))


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", text)


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "×": r"$\times$"}
    | {"`": r"\textasciigrave{}", "−": "$-$"}
)


def as_latex(grid: Grid) -> str:
    """It needs the packages ``booktabs`` and ``graphicx``, and shrinks to the line if it is wider."""
    header, *body = [" & ".join(map(_escape_latex, row)) + r" \\" for row in grid.rows]
    caption = " ".join(line.removesuffix(".") + "." for line in [grid.title, *grid.notes])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(grid.rows[0])}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _escape_latex(text: str) -> str:
    escaped = re.sub("-(?=-)", "-{}", text.translate(_LATEX)).replace("–", "--")
    # The line break before it would take a leading [ or * for its own argument.
    return "{}" + escaped if text.startswith(("[", "*")) else escaped


def as_html(grid: Grid, csv_text: str, name: str = "") -> str:
    """A grid with a link to ``csv_text``, which holds the CSV itself and so works from any place.

    The element's id comes from ``name``, or else from the title.
    """
    header, *body = [[text if isinstance(text, Html) else escape(text) for text in row] for row in grid.rows]
    # On a phone, a table of sentences has no header, and names each entry's column beside it.
    if any('class="long"' in entry for row in body for entry in row[1:]):
        tags = [f'<td data-column="{re.sub("<[^>]*>", "", heading)}">' for heading in header[1:]]
    else:
        tags = ["<td>"] * len(header[1:])
    head = "".join(f'<th scope="col">{heading}</th>' for heading in header)
    rows = ""
    for label, *entries in body:
        data = "".join(f"{tag}{entry}</td>" for tag, entry in zip(tags, entries, strict=True))
        rows += f'<tr><th scope="row">{label}</th>{data}</tr>'
    file, content = "-".join(re.findall(r"\w+", grid.title.lower())), b64encode(csv_text.encode()).decode()
    link = f'<a download="{file}.csv" href="data:text/csv;charset=utf-8;base64,{content}">CSV</a>'
    # A command follows a colon and ends its sentence.
    items = [re.sub(r"(?<=: )dgrepro .*", r"<code>\g<0></code>", escape(note)) for note in grid.notes]
    notes = f'<ul class="remarks">{"".join(f"<li>{item}</li>" for item in items)}</ul>' if items else ""
    return (
        f'<div class="results {NO_MATHS}" id="{anchor(name or grid.title)}">'
        f'<p class="heading"><b>{escape(grid.title)}</b> {link}</p><div class="wide" tabindex="0">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>{notes}</div>"
    )


def anchor(name: str) -> str:
    """The id of a table on its page, from its experiment or its title."""
    return "-".join(["table", *re.findall(r"\w+", name.lower())])


def as_csv(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> str:
    """Rows with named entries. One that a row lacks is left empty."""
    return grid_csv([columns, *([row.get(name) for name in columns] for row in rows)])


def grid_csv(rows: Iterable[Sequence[object]]) -> str:
    """Rows of entries, the first being the header."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_no_formula, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _no_formula(entry: object) -> object:
    """An apostrophe stops a spreadsheet from running a user's text as a formula. Numbers need none."""
    if not isinstance(entry, str) or not entry.lstrip().startswith(("=", "+", "-", "@")):
        return entry
    return entry if re.fullmatch(r"[+-][\d.]+(%| ± [\d.]+)?", entry) else f"'{entry}"
