"""The papers against themselves. The checks know of no slip in advance, and allow for all rounding."""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from math import prod
from operator import attrgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any

from dgrepro.claims.names import dataset_title, method_label, row_name
from dgrepro.claims.printed import combined
from dgrepro.claims.quoted import read
from dgrepro.published import NETWORKS, Figure, all_figures, grouped
from dgrepro.published.averages import AVERAGE, SLACK, WORST, domain_cells, row_averages
from dgrepro.published.prose import Quote, quotes

if TYPE_CHECKING:  # the command prints the same rows without it
    from pandas import DataFrame

Row = dict[str, Any]

CHECKS = {
    "average": "Averages against their cells",
    "summary": "Summary tables against the detailed ones",
    "spread": "An average's spread against its cells' spreads",
    "repeat": "Runs of cells repeated between rows",
    "twice": "One setting printed twice",
    "prose": "Numbers in the prose against the tables",
}
RARE = 1e-3  # a repeat is flagged if chance would give it less often than this
USUAL_SPREAD = 1.0  # points, where a table prints none
SMALL = 1.0  # points between two readings of a mean, below which they tell the same story
PROPOSED = "drm", "matchdg", "mdghybrid"


def audit() -> "DataFrame":
    """A row for each check of a paper against itself, the largest gap first.

    Returns:
        The ``check`` is ``average``, ``summary``, ``spread``, ``repeat``, ``twice`` or ``prose``. Its
        ``source``, ``place`` and ``subject``, and the ``methods`` whose cells it checks, separated by commas.
        The ``finding`` says what is printed and what it was compared with, ``gap`` how far apart they are (0
        for a repeat), and ``flagged`` whether that is more than rounding or chance explains. ``passes`` names
        the rows that are ahead on one reading of a mean and behind on the other, where either row is a method
        that the paper proposes. A flag's ``stake`` is ``copy`` in a row quoted from elsewhere, or else
        ``order`` if it passes a row, ``number`` for prose, a repeat or a mean that is off by a point, and
        ``detail`` for the rest.
    """
    from pandas import DataFrame

    return DataFrame(audit_rows())


def audit_rows(found: Sequence[Figure] | None = None, said: Sequence[Quote] = ()) -> list[Row]:
    if found is None:
        found, said = all_figures(), quotes()
    tabled = [row for check in (averages, worst_cases, spreads, repeats, duplicates) for row in check(found)]
    return sorted([*tabled, *sentences(found, said)], key=lambda row: -round(row["gap"], 6))


def averages(found: Sequence[Figure]) -> Iterator[Row]:
    """An average must be the mean of its row."""
    for row in row_averages(found):
        made = _check("average", [row.figure], str(row), row.agrees, abs(row.figure.mean - row.mean))
        yield _weighed(made, found, [row.figure], row.mean)


def worst_cases(found: Sequence[Figure]) -> Iterator[Row]:
    """A summary's worst domain must be the lowest cell of the detailed row, with that cell's spread."""
    for worst, cells in _summed_up(found, WORST):
        lowest = min(f.mean for f in cells)
        tied = [f for f in cells if f.mean == lowest]
        yield _same(found, "summary", worst, min(tied, key=lambda f: _apart(worst, f)[1]))


def spreads(found: Sequence[Figure]) -> Iterator[Row]:
    """However domains go together from run to run, the triangle inequality bounds their average's spread."""
    for average, cells in _summed_up(found, AVERAGE):
        if not all(f.spread_kind and f.spread_kind == average.spread_kind for f in cells):
            continue
        sizes, spread = [f.spread or 0.0 for f in cells], average.spread or 0.0
        least, most = max(0.0, (2 * max(sizes) - sum(sizes)) / len(sizes)), fmean(sizes)
        gap = max(least - spread, spread - most, 0.0)
        allowed = (average.spread_step + fmean(f.spread_step for f in cells)) / 2
        words = (
            f"The average's spread is printed as {average.spread_text}. Its cells have "
            f"{', '.join(f.spread_text for f in cells)}, which allow {least:.2f} to {most:.2f}."
        )
        yield _check("spread", [average, cells[0]], words, gap <= allowed + SLACK, gap)


def repeats(found: Sequence[Figure]) -> Iterator[Row]:
    """Rows should not share neighbouring cells, spreads and all, more closely than their noise allows."""
    # An average without a spread only follows from the cells beside it.
    for cells in grouped((f for f in found if f.setting != AVERAGE or f.spread_text), "source", "table"):
        columns = list(dict.fromkeys((f.dataset, f.setting) for f in cells))
        rows = [{(f.dataset, f.setting): f for f in row} for row in grouped(cells, "method")]
        runs: dict[tuple[object, ...], dict[str, list[Figure]]] = {}
        for a, b in combinations(rows, 2):
            alike = {c for c in a.keys() & b.keys() if (a[c].mean, a[c].spread) == (b[c].mean, b[c].spread)}
            for same, neighbours in groupby(columns, alike.__contains__):
                if same and len(run := list(neighbours)) > 1:
                    sharers = runs.setdefault(tuple((c, a[c].mean, a[c].spread) for c in run), {})
                    sharers |= {row[run[0]].method: [row[c] for c in run] for row in (a, b)}
        yield from (_repeat(list(sharers.values())) for sharers in runs.values())


def duplicates(found: Sequence[Figure]) -> Iterator[Row]:
    """A setting should have one result in a paper, and a quoted row be the same in every paper."""
    for group in grouped(found, "dataset", "method", "setting", "metric"):
        for a, b in combinations(group, 2):
            if a.source != b.source:
                if a.table == b.table and a.quoted_from and b.quoted_from:
                    yield _same(found, "twice", a, b)
            elif NETWORKS.get((a.source, a.table)) == NETWORKS.get((b.source, b.table)):
                yield _same(found, "summary" if a.setting == AVERAGE else "twice", a, b)


def sentences(found: Sequence[Figure], said: Sequence[Quote]) -> Iterator[Row]:
    """A number in the text is flagged only if no reading of its sentence fits."""
    for (source, section, words, number), same in groupby(
        said, lambda q: (q.source, q.section, q.words, q.number)
    ):
        best = min((read(found, quote) for quote in same), key=lambda each: (not each["fits"], each["gap"]))
        finding = "The text says {said}, and Table {table} gives {given}.".format(**best)
        elsewhere = [f for f in found if (f.source, f.mean_text) == (source, number)]
        if not best["fits"] and len(elsewhere) == 1:
            finding += f" The text's number is in Table {elsewhere[0].table}, for {row_name(elsewhere[0])}."
        where = {"check": "prose", "source": source, "place": f"section {section}", "subject": words}
        made = {"methods": "", "finding": finding, "gap": best["gap"], "flagged": not best["fits"]}
        yield where | made | {"passes": "", "stake": "" if best["fits"] else "number"}


def _summed_up(found: Sequence[Figure], setting: str) -> Iterator[tuple[Figure, list[Figure]]]:
    """Each figure of a summary's column, with the detailed row behind it."""
    for row in grouped(found, "source", "dataset", "method"):
        for cells in grouped(domain_cells(row, row[0].dataset), "table"):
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


def _same(found: Sequence[Figure], kind: str, a: Figure, b: Figure) -> Row:
    agrees, gap = _apart(a, b)
    other = f"Table {b.table}" if a.source == b.source else f"the {b.source}"
    words = f"Table {a.table} has {a.text} ({a.setting}), and {other} has {b.text}"
    words += "." if a.setting == b.setting else f" ({b.setting})."
    if kind == "twice" and not agrees and not (a.quoted_from or b.quoted_from):
        words += f" As two sets of runs, they differ by {combined([(1, a), (-1, b)]):+.1f}."
    return _weighed(_check(kind, [a, b], words, agrees, gap), found, [a, b], b.mean)


def _weighed(made: Row, found: Sequence[Figure], suspects: Sequence[Figure], other: float) -> Row:
    """A check of two readings of a mean, with what hangs on the choice between them."""
    if not made["flagged"]:
        return made
    low, high = sorted((suspects[0].mean, other))
    column = attrgetter("source", "table", "dataset", "setting", "metric")
    passed = dict.fromkeys(
        f"{method_label(f.method)} ({f.mean_text})"
        for suspect in suspects
        for f in found
        if column(f) == column(suspect) and low < f.mean < high and {f.method, suspect.method} & {*PROPOSED}
    )
    own = "order" if passed else "number" if high - low >= SMALL else "detail"
    return made | {"passes": ", ".join(passed), "stake": "copy" if made["stake"] == "copy" else own}


def _repeat(rows: Sequence[Sequence[Figure]]) -> Row:
    first = rows[0]
    chance = prod(map(_coincidence, first)) ** (len(rows) - 1)
    datasets = ", ".join(dict.fromkeys(dataset_title(f.dataset) for f in first))
    words = f"Different methods print the same: {', '.join(f'{f.text} on {f.setting}' for f in first)}."
    subject = f"{', '.join(method_label(row[0].method) for row in rows)} on {datasets}"
    return _check("repeat", [row[0] for row in rows], words, chance >= RARE, 0.0) | {"subject": subject}


def _coincidence(figure: Figure) -> float:
    """Roughly how often new runs of the same method would print the same cell: a step in twice the spread."""
    width = 2 * (USUAL_SPREAD if figure.spread is None else figure.spread)
    steps = [figure.step] if figure.spread is None else [figure.step, figure.spread_step]
    return prod(step / max(step, width) for step in steps)


def _check(kind: str, suspects: Sequence[Figure], words: str, agrees: bool, gap: float) -> Row:
    tables = list(dict.fromkeys(f.table for f in suspects))
    stake = "copy" if all(f.quoted_from for f in suspects) else "number" if kind == "repeat" else "detail"
    return {
        "check": kind,
        "source": suspects[0].source,
        "place": f"Table{'s' * (len(tables) > 1)} {' and '.join(tables)}",
        "subject": row_name(suspects[0]),
        "methods": ",".join(dict.fromkeys(f.method for f in suspects)),
        "finding": words,
        "gap": gap,
        "flagged": not agrees,
        "passes": "",
        "stake": "" if agrees else stake,
    }
