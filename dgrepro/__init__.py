"""A rerunnable reproducibility report on DRM and MatchDG. Whatever is not named here is private."""

from typing import TYPE_CHECKING

from dgrepro.errors import UsageError
from dgrepro.experiments.search import Hyper
from dgrepro.own.api import compare, fit, load
from dgrepro.own.data import Data
from dgrepro.own.methods import register
from dgrepro.report.table import Table, table
from dgrepro.runs.dry_run import dry_run
from dgrepro.runs.plan import plan
from dgrepro.runs.run import SweepError, run
from dgrepro.runs.store import Store
from dgrepro.runs.study import Study

if TYPE_CHECKING:
    from dgrepro.methods import Method

__all__ = [
    "Data",
    "Hyper",
    "Method",
    "Store",
    "Study",
    "SweepError",
    "Table",
    "UsageError",
    "compare",
    "dry_run",
    "fit",
    "load",
    "plan",
    "register",
    "run",
    "table",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> "type[Method]":
    """``Method`` needs torch, which ``--help`` and tables do without."""
    if name != "Method":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dgrepro.methods import Method

    return Method
