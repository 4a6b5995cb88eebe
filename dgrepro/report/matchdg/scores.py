"""The same runs scored in other ways: at the oracle's epoch, and with batch norm's running statistics."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from dgrepro.experiments.methods import method_card
from dgrepro.record import Record
from dgrepro.report.cells import AVERAGE, Cell
from dgrepro.report.table import Table
from dgrepro.selection import ORACLE_BEST, VALIDATION, choose_checkpoint, running_accuracy


def own_rows(table: Table) -> Table:
    """Without the quoted rows, and the "(Test)" ones, which repeat other rows' runs."""
    cells = [c for c in table.cells if not c.quoted and not method_card("robustdg", c.method).trains_as]
    return replace(table, cells=tuple(cells))


def source_validated(table: Table) -> Table:
    return _rescored(table, lambda record: choose_checkpoint(record, VALIDATION).test_accuracy)


def target_validated(table: Table) -> Table:
    return _rescored(table, lambda record: choose_checkpoint(record, ORACLE_BEST).test_accuracy)


def running(table: Table) -> Table:
    """At the source-validated epoch. A network without batch norm has no values."""
    return _rescored(table, lambda record: running_accuracy(choose_checkpoint(record, VALIDATION)))


def _rescored(table: Table, score: Callable[[Record], float | None]) -> Table:
    cells: list[Cell] = []
    for cell in own_rows(table).cells:
        if cell.setting == AVERAGE:  # the last cell of its row
            row = [c.values for c in cells if c.method == cell.method]
            values = {s: fmean(v[s] for v in row) for s in cell.values if all(s in v for v in row)}
        else:
            found = {seed: score(choice.record) for seed, choice in cell.chosen.items()}
            values = {seed: 100 * value for seed, value in found.items() if value is not None}
        cells.append(replace(cell, values=values, published=()))
    return replace(table, cells=tuple(cells))
