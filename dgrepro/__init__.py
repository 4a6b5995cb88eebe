"""A rerunnable reproducibility report on DRM and MatchDG. Whatever is not named here is private."""

from dgrepro.errors import UsageError
from dgrepro.report.table import Table, table
from dgrepro.runs.dry_run import dry_run
from dgrepro.runs.plan import plan
from dgrepro.runs.run import SweepError, run
from dgrepro.runs.store import Store
from dgrepro.runs.study import Study

__all__ = ["Store", "Study", "SweepError", "Table", "UsageError", "dry_run", "plan", "run", "table"]
__version__ = "0.1.0"
