"""The papers against themselves. The checks know of no slip in advance, and allow for all rounding."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby
from math import prod
from operator import attrgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any

from dgrepro.analysis.cells import grouped
from dgrepro.analysis.render import as_csv, listed, wrapped
from dgrepro.claims.grammar import dataset_title, method_label
from dgrepro.claims.printed import combined
from dgrepro.errors import check_name
from dgrepro.published import (
    AVERAGE,
    CAVEATS,
    NETWORKS,
    SLACK,
    WORST,
    Figure,
    Quote,
    all_figures,
    cited,
    domain_cells,
    quotes,
    row_averages,
)

if TYPE_CHECKING:  # the command prints the same rows without it
    from pandas import DataFrame

Row = dict[str, Any]

CHECKS = {
    "average": "Averages against their cells",
    "summary": "Summary tables against the detailed ones",
    "spread": "An average's spread against its cells' spreads",
    "repeat": "Neighbouring cells repeated between rows",
    "twice": "One setting printed twice",
    "prose": "Numbers in the prose against the tables",
}
RARE = 1e-3  # a repeat is flagged if chance would give it less often than this
USUAL_SPREAD = 1.0  # points, where a table prints none
SMALL = 1.0  # points between two readings of a mean, below which they tell the same story
PROPOSED = "drm", "matchdg", "mdghybrid"
ABOUT = 0.1  # the share of a round number by which it may be off
_CSV_COLUMNS = "check", "source", "place", "subject", "gap", "finding", "note"
_FAIRNESS = (
    "The numbers were read from text copies of the papers, so a slip may be in our copy and not in the PDF."
)


def audit() -> "DataFrame":
    """Check each paper's printed numbers against each other.

    Returns:
        A row for each check, with the largest gap first.
        The ``check`` is ``average``, ``summary``, ``spread``, ``repeat``, ``twice`` or ``prose``. Its
        ``source``, ``place`` and ``subject``, and the ``methods`` whose cells it checks, separated by commas.
        The ``finding`` says what is printed and what it was compared with, ``gap`` how far apart they are (0
        for a repeat), and ``flagged`` whether that is more than rounding or chance explains. ``passes`` names
        the rows that are ahead on one reading of a mean and behind on the other, where either row is a method
        that the paper proposes. A flag's ``stake`` is ``copy`` in a row quoted from elsewhere, or else
        ``order`` if it passes a row, ``number`` for prose, a repeat or a mean that is off by a point, and
        ``detail`` for the rest.

    Example:
        >>> audit().query("flagged and check == 'average'").subject.str.contains("DANN").any().item()
        True
    """
    from pandas import DataFrame

    return DataFrame(audit_rows())


def readings() -> "DataFrame":
    """A row for each way in which we read each number that a paper quotes in its text.

    Returns:
        ``source``, ``section``, the ``subject`` of the sentence and our ``reading`` of it; what is ``said``,
        the ``table`` that is meant and what is ``given`` there; their ``gap``, and whether it ``fits``.
    """
    from pandas import DataFrame

    figures = all_figures()
    return DataFrame(_reading(figures, quote) for quote in quotes())


def audit_as(format: str) -> str:
    """The flagged checks as ``text`` or ``csv``."""
    check_name(format, ("text", "csv"), "format")
    rows = audit_rows()
    flagged = [row for row in rows if row["flagged"]]
    if format == "csv":
        for row in flagged:
            row["gap"] = f"{row['gap']:.2f}" if row["gap"] else ""
            row["note"] = f"{_FAIRNESS} {CAVEATS.get(row['source'], '')}".strip()
        return as_csv(flagged, _CSV_COLUMNS)
    lines, checked = [], Counter(row["check"] for row in rows)
    for check, title in CHECKS.items():
        own = [row for row in flagged if row["check"] == check]
        lines.append(f"{title}: {len(own)} flagged of {checked[check]:,} checked")
        lines += ["  - {source}, {place}, {subject}. {finding}".format(**row) for row in own]
        lines.append("")
    return wrapped([*lines, _FAIRNESS, *CAVEATS.values()], indent=4)


def audit_rows(figures: Sequence[Figure] | None = None, said: Sequence[Quote] = ()) -> list[Row]:
    """The rows of :func:`audit`, without pandas; by default for all that the papers print and say."""
    if figures is None:
        figures, said = all_figures(), quotes()
    tabled = [
        row for check in (averages, worst_cases, spreads, repeats, duplicates) for row in check(figures)
    ]
    return sorted([*tabled, *sentences(figures, said)], key=lambda row: -round(row["gap"], 6))


def averages(figures: Sequence[Figure]) -> Iterator[Row]:
    """An average must be the mean of its row."""
    for row in row_averages(figures):
        checked = _check("average", [row.figure], str(row), row.agrees, abs(row.figure.mean - row.mean))
        yield _weighed(checked, figures, [row.figure], row.mean)


def worst_cases(figures: Sequence[Figure]) -> Iterator[Row]:
    """A summary's worst domain must be the lowest cell of the detailed row, with that cell's spread."""
    for worst, cells in _summed_up(figures, WORST):
        lowest = min(f.mean for f in cells)
        tied = [f for f in cells if f.mean == lowest]
        yield _same(figures, "summary", worst, min(tied, key=lambda f: _apart(worst, f)[1]))


def spreads(figures: Sequence[Figure]) -> Iterator[Row]:
    """However domains go together from run to run, the triangle inequality bounds their average's spread."""
    for average, cells in _summed_up(figures, AVERAGE):
        if not all(f.spread_kind and f.spread_kind == average.spread_kind for f in cells):
            continue
        sizes, spread = [f.spread or 0.0 for f in cells], average.spread or 0.0
        least, most = max(0.0, (2 * max(sizes) - sum(sizes)) / len(sizes)), fmean(sizes)
        gap = max(least - spread, spread - most, 0.0)
        allowed = (average.spread_step + fmean(f.spread_step for f in cells)) / 2
        words = (
            f"The average's spread is printed as {average.spread_text}. The spreads of its cells are "
            f"{listed(f.spread_text for f in cells)}, so it should lie between {least:.2f} and {most:.2f}."
        )
        yield _check("spread", [average, cells[0]], words, gap <= allowed + SLACK, gap)


def repeats(figures: Sequence[Figure]) -> Iterator[Row]:
    """Rows should not share neighbouring cells, spreads and all, more closely than their noise allows."""
    # An average without a spread only follows from the cells beside it.
    for cells in _sharing((f for f in figures if f.setting != AVERAGE or f.spread_text), "source", "table"):
        columns = list(dict.fromkeys((f.dataset, f.setting) for f in cells))
        rows = [{(f.dataset, f.setting): f for f in row} for row in _sharing(cells, "method")]
        runs: dict[tuple[object, ...], dict[str, list[Figure]]] = {}
        for a, b in combinations(rows, 2):
            alike = {c for c in a.keys() & b.keys() if (a[c].mean, a[c].spread) == (b[c].mean, b[c].spread)}
            for same, neighbours in groupby(columns, alike.__contains__):
                if same and len(run := list(neighbours)) > 1:
                    sharers = runs.setdefault(tuple((c, a[c].mean, a[c].spread) for c in run), {})
                    sharers |= {row[run[0]].method: [row[c] for c in run] for row in (a, b)}
        yield from (_repeat(list(sharers.values())) for sharers in runs.values())


def duplicates(figures: Sequence[Figure]) -> Iterator[Row]:
    """A setting should have one result in a paper, and a quoted row be the same in every paper."""
    for group in _sharing(figures, "dataset", "method", "setting", "metric"):
        for a, b in combinations(group, 2):
            if a.source != b.source:
                if a.table == b.table and a.quoted_from and b.quoted_from:
                    yield _same(figures, "twice", a, b)
            elif NETWORKS.get((a.source, a.table)) == NETWORKS.get((b.source, b.table)):
                yield _same(figures, "summary" if a.setting == AVERAGE else "twice", a, b)


def sentences(figures: Sequence[Figure], said: Sequence[Quote]) -> Iterator[Row]:
    """A number in the text is flagged only if no reading of its sentence fits."""
    for (source, section, words, number), same in groupby(
        said, lambda q: (q.source, q.section, q.words, q.number)
    ):
        best = min(
            (_reading(figures, quote) for quote in same), key=lambda each: (not each["fits"], each["gap"])
        )
        finding = "The text says {said}, and Table {table} gives {given}.".format(**best)
        elsewhere = [f for f in figures if (f.source, f.mean_text) == (source, number)]
        if not best["fits"] and len(elsewhere) == 1:
            finding += f" The text's number is in Table {elsewhere[0].table}, for {_row_name(elsewhere[0])}."
        where = {"check": "prose", "source": source, "place": f"section {section}", "subject": words}
        checked = {"methods": "", "finding": finding, "gap": best["gap"], "flagged": not best["fits"]}
        yield where | checked | {"passes": "", "stake": "" if best["fits"] else "number"}


def _sharing(figures: Iterable[Figure], *fields: str) -> list[list[Figure]]:
    """The figures that share the given fields, in the order in which they are printed."""
    return list(grouped(figures, attrgetter(*fields)).values())


def _summed_up(figures: Sequence[Figure], setting: str) -> Iterator[tuple[Figure, list[Figure]]]:
    """Each figure of a summary's column, with the detailed row behind it."""
    for row in _sharing(figures, "source", "dataset", "method"):
        for cells in _sharing(domain_cells(row, row[0].dataset), "table"):
            network = NETWORKS.get((cells[0].source, cells[0].table))
            yield from (
                (f, cells)
                for f in row
                if f.setting == setting and NETWORKS.get((f.source, f.table)) == network
            )


def _apart(a: Figure, b: Figure) -> tuple[bool, float]:
    """Whether two figures can be one result, rounded to different places, and their largest difference."""
    pairs = [(abs(a.mean - b.mean), a.step, b.step)]
    if a.spread is not None and b.spread is not None:
        pairs.append((abs(a.spread - b.spread), a.spread_step, b.spread_step))
    return all(gap <= max(steps) / 2 + SLACK for gap, *steps in pairs), max(gap for gap, *_ in pairs)


def _same(figures: Sequence[Figure], kind: str, a: Figure, b: Figure) -> Row:
    agrees, gap = _apart(a, b)
    other = f"Table {b.table}" if a.source == b.source else f"the same table of {cited(b.source)}"
    words = f"Table {a.table} has {a.text} ({a.setting}), and {other} has {b.text}"
    words += "." if a.setting == b.setting else f" ({b.setting})."
    if kind == "twice" and not agrees and not (a.quoted_from or b.quoted_from):
        words += f" If these are separate sets of runs, they differ by {combined([(1, a), (-1, b)]):+.1f}."
    return _weighed(_check(kind, [a, b], words, agrees, gap), figures, [a, b], b.mean)


def _weighed(checked: Row, figures: Sequence[Figure], suspects: Sequence[Figure], other: float) -> Row:
    """A check of two readings of a mean, with what hangs on the choice between them."""
    if not checked["flagged"]:
        return checked
    low, high = sorted((suspects[0].mean, other))
    column = attrgetter("source", "table", "dataset", "setting", "metric")
    passed = dict.fromkeys(
        f"{method_label(f.method)} ({f.mean_text})"
        for suspect in suspects
        for f in figures
        if column(f) == column(suspect) and low < f.mean < high and {f.method, suspect.method} & {*PROPOSED}
    )
    if checked["stake"] == "copy":
        stake = "copy"
    elif passed:
        stake = "order"
    else:
        stake = "number" if high - low >= SMALL else "detail"
    return checked | {"passes": ", ".join(passed), "stake": stake}


def _repeat(rows: Sequence[Sequence[Figure]]) -> Row:
    first = rows[0]
    probability = prod(map(_coincidence, first)) ** (len(rows) - 1)
    datasets = ", ".join(dict.fromkeys(dataset_title(f.dataset) for f in first))
    words = f"These methods have identical cells: {listed(f'{f.text} on {f.setting}' for f in first)}."
    subject = f"{', '.join(method_label(row[0].method) for row in rows)} on {datasets}"
    return _check("repeat", [row[0] for row in rows], words, probability >= RARE, 0.0) | {"subject": subject}


def _coincidence(figure: Figure) -> float:
    """Roughly how often new runs of the same method would print the same cell: a step in twice the spread."""
    width = 2 * (USUAL_SPREAD if figure.spread is None else figure.spread)
    steps = [figure.step] if figure.spread is None else [figure.step, figure.spread_step]
    return prod(step / max(step, width) for step in steps)


def _check(kind: str, suspects: Sequence[Figure], words: str, agrees: bool, gap: float) -> Row:
    tables = list(dict.fromkeys(f.table for f in suspects))
    stake = "number" if kind == "repeat" else "detail"
    if all(f.quoted_from for f in suspects):
        stake = "copy"
    return {
        "check": kind,
        "source": suspects[0].source,
        "place": f"{'Tables' if len(tables) > 1 else 'Table'} {' and '.join(tables)}",
        "subject": _row_name(suspects[0]),
        "methods": ",".join(dict.fromkeys(f.method for f in suspects)),
        "finding": words,
        "gap": gap,
        "flagged": not agrees,
        "passes": "",
        "stake": "" if agrees else stake,
    }


def _row_name(figure: Figure) -> str:
    return f"{method_label(figure.method)} on {dataset_title(figure.dataset)}"


def _reading(figures: Sequence[Figure], quote: Quote) -> Row:
    """One reading of a quoted number, held against its table."""
    datasets, settings = quote.datasets.split(";"), quote.settings.split(";")
    table = [f for f in figures if (f.source, f.table) == (quote.source, quote.table)]
    columns = _sharing(
        (f for f in table if f.dataset in datasets and f.setting in settings), "dataset", "setting"
    )
    if len(columns) != len(datasets) * len(settings):
        raise ValueError(f"Table {quote.table} lacks a column for: {quote.words}")
    values, roundings = zip(*(_quantity(column, quote) for column in columns), strict=True)
    value = max(values) if quote.relation in ("up to", "at most") else fmean(values)
    number, places = float(quote.number), len(quote.number.partition(".")[2])
    # A single cell is quoted as it is printed. Only a difference can have been taken before rounding.
    half, rounding = 10.0**-places / 2, max(roundings) + SLACK
    near = abs(value - number) <= half + rounding
    fits = {
        "is": near,
        "up to": near,
        "about": near or abs(value - number) <= ABOUT * number,
        "at most": value <= number + half + rounding,
        "more than": value > number - rounding,
        "rank": value == number,
    }[quote.relation]
    style = f".{0 if quote.relation == 'rank' else max(1, places)}f"
    parts = f" (from {', '.join(format(each, style) for each in values)})" if values[1:] else ""
    said = {"is": "", "rank": "place "}.get(quote.relation, f"{quote.relation} ") + quote.number
    where = {
        "source": quote.source,
        "section": quote.section,
        "subject": quote.words,
        "reading": quote.reading,
    }
    given = {"said": said, "table": quote.table, "given": format(value, style) + parts}
    return where | given | {"gap": abs(value - number), "fits": fits}


def _quantity(column: Sequence[Figure], quote: Quote) -> tuple[float, float]:
    """The quantity in one column, and how far the rounding of its cells can have moved it."""
    best = max(_selected_rows(column, quote.methods), key=lambda f: f.mean)
    if not quote.against:
        return best.mean, 0.0
    others = [f for f in _selected_rows(column, quote.against) if f is not best]
    if quote.relation == "rank":
        return 1 + sum(f.mean > best.mean for f in others), 0.0
    rival = max(others, key=lambda f: f.mean)
    return best.mean - rival.mean, (best.step + rival.step) / 2


def _selected_rows(column: Sequence[Figure], selector: str) -> list[Figure]:
    names = selector.split(";")
    return [f for f in column if ("*" in names or f.method in names) and f"-{f.method}" not in names]
