"""The papers' printed numbers, as printed, slips included. They were read from text copies, not the PDFs."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import sqrt
from pathlib import Path
from statistics import fmean
from typing import Any

AVERAGE, WORST = "average", "worst"  # the settings that sum up a row
ALL = "all"  # the data set that stands for all of them
SLACK = 1e-9  # for binary fractions, where a number lies just on the edge of what rounding allows
# Each paper's sources: the file, and its name in tables. Verdicts are against the first.
SOURCES = {
    "drm": {"drm": "DRM paper"},
    "matchdg": {"matchdg-report": "MatchDG report", "matchdg-icml": "ICML paper"},
}
CAVEATS = {
    "ICML paper": "The ICML paper's figures come from an extract that we did not check against its PDF."
}
SPREADS = {"population-se": "a standard error", "population-sd": "a standard deviation"}
# Tables that have the same rows and columns, and differ in the network.
NETWORKS = {("MatchDG report", "4"): "ResNet-18", ("MatchDG report", "5"): "ResNet-50"}
# The printed names of the methods that the MatchDG papers only quote, and that have no card.
LABELS = {
    "masf": "MASF",
    "jigen": "JiGen",
    "g2dm": "G2DM",
    "g2dm-test": "G2DM (Test)",
    "ddaig": "DDAIG",
    "sagnet": "SagNet",
    "ddec": "DDEC",
    "rsc": "RSC",
    "ccsa": "CCSA",
    "d-mtae": "D-MTAE",
    "labelgrad": "LabelGrad",
    "dan": "DAN",
    "crossgrad": "CrossGrad",
    "diva": "DIVA",
    "dro": "DRO",
    "mixup": "Mixup",
    "mldg": "MLDG",
}


@dataclass(frozen=True)
class Figure:
    """One printed number.

    Attributes:
        source: Who printed it.
        table: The paper's table, or for MatchDG that of Jiles and Chakraborty's report.
        dataset: The data set, by our name for it.
        method: The row, likewise.
        setting: The column.
        metric: What it measures.
        mean: The number.
        spread: What follows the mean, if anything.
        spread_kind: ``population-sd``, or ``population-se`` for that divided by the root of ``runs``.
            Empty where there is no spread, or a quoted row does not tell.
        runs: The runs behind the mean, or 0 where a quoted row does not tell.
        quoted_from: Whose result it is, if the source did not run it.
        mean_text: The mean as printed, which shows how far it was rounded.
        spread_text: The same for the spread.
    """

    source: str
    table: str
    dataset: str
    method: str
    setting: str
    metric: str
    mean: float
    spread: float | None
    spread_kind: str
    runs: int
    quoted_from: str
    mean_text: str = ""
    spread_text: str = ""

    @property
    def text(self) -> str:
        """The figure as printed, with its spread."""
        return f"{self.mean_text} ± {self.spread_text}" if self.spread_text else self.mean_text

    @property
    def step(self) -> float:
        """The unit to which the mean was rounded."""
        return _step(self.mean_text)

    @property
    def spread_step(self) -> float:
        """The unit to which the spread was rounded."""
        return _step(self.spread_text)

    def standard_error(self, spread: float) -> float:
        """The usual standard error behind a spread of this kind. Both code bases divide variances by n."""
        deviation = {"population-sd": spread, "population-se": spread * sqrt(self.runs)}[self.spread_kind]
        return deviation / sqrt(self.runs - 1)


@dataclass(frozen=True)
class RowAverage:
    """A printed average, beside the ``mean`` of its cells. It ``agrees`` if rounding can explain the gap."""

    figure: Figure
    mean: float
    agrees: bool

    def __str__(self) -> str:
        return f"The average is printed as {self.figure.mean_text}, but its cells average {self.mean:.2f}."


@dataclass(frozen=True)
class Quote:
    """One reading of a quoted number. Those of one sentence are neighbours, with the same words.

    Attributes:
        relation: ``is``, ``about``, ``more than`` (all of the mean over columns), ``up to``, ``at most`` (of
            the largest), or ``rank``.
        number: As printed.
        reading: How we read a sentence that leaves it open.
        datasets: With ``settings``, the columns of ``table``. Lists are separated by semicolons.
        methods: The rows whose best is meant. ``*`` is every row, and ``-name`` leaves one out.
        against: Likewise the other rows whose best is subtracted, or among which the rank is taken.
    """

    source: str
    section: str
    words: str
    relation: str
    number: str
    reading: str
    table: str
    datasets: str
    settings: str
    methods: str
    against: str


def printed(paper: str, table: str, dataset: str, method: str, setting: str) -> tuple[Figure, ...]:
    """What each of the paper's sources gives for a cell."""
    return _index(paper).get((table, dataset, method, setting), ())


def of_table(paper: str, table: str, dataset: str) -> list[Figure]:
    """All that one table prints for a data set."""
    return [f for f in figures(paper) if (f.table, f.dataset) == (table, dataset)]


def all_figures() -> list[Figure]:
    """Those of both papers."""
    return [figure for paper in SOURCES for figure in figures(paper)]


def cited(source: str) -> str:
    """A source as a sentence names it."""
    return "Jiles and Chakraborty" if source == "MatchDG report" else f"the {source}"


@cache
def figures(paper: str) -> tuple[Figure, ...]:
    """All that the sources of ``drm`` or ``matchdg`` print."""
    read = []
    for name, source in SOURCES.get(paper, {}).items():
        with (Path(__file__).parent / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                spread = float(row["spread"]) if row["spread"] else None
                numbers = {"mean": float(row["mean"]), "spread": spread, "runs": int(row["runs"] or 0)}
                fields: dict[str, Any] = row | numbers
                read.append(Figure(source, **fields, mean_text=row["mean"], spread_text=row["spread"]))
    return tuple(read)


def quotes() -> list[Quote]:
    """The numbers that the papers quote in their prose, in our words, with the cells that each refers to."""
    with (Path(__file__).parent / "prose.csv").open(encoding="utf-8", newline="") as file:
        return [Quote(**row) for row in csv.DictReader(file)]


def row_averages(items: Sequence[Figure]) -> Iterator[RowAverage]:
    """Whether each printed average is the mean of its printed row. Tables and the audit both ask."""
    rows = defaultdict(list)
    for figure in items:
        rows[figure.source, figure.table, figure.method].append(figure)
    for row in rows.values():
        for average in (f for f in row if f.setting == AVERAGE):
            if average.dataset == ALL:
                cells = [f for f in row if f.setting == AVERAGE and f is not average]
            else:
                cells = domain_cells(row, average.dataset)
            if cells:
                mean = fmean(f.mean for f in cells)
                rounding = (average.step + fmean(f.step for f in cells)) / 2
                yield RowAverage(average, mean, abs(average.mean - mean) <= rounding + SLACK)


def domain_cells(row: Sequence[Figure], dataset: str) -> list[Figure]:
    """A row's figures for one data set, without those that sum it up."""
    return [f for f in row if f.dataset == dataset and f.setting not in (AVERAGE, WORST)]


@cache
def _index(paper: str) -> dict[tuple[str, ...], tuple[Figure, ...]]:
    index: dict[tuple[str, ...], tuple[Figure, ...]] = {}
    for figure in figures(paper):
        key = figure.table, figure.dataset, figure.method, figure.setting
        index[key] = (*index.get(key, ()), figure)
    return index


def _step(text: str) -> float:
    """The papers pad 81.4 to 81.40 and cut 80.0 to 80, so final zeros say nothing either way."""
    return 10.0 ** -max(1, len(text.partition(".")[2].rstrip("0")))
