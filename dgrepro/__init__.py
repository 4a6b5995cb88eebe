"""A rerunnable reproducibility report on DRM and MatchDG. Whatever is not named here is private."""

from dgrepro.errors import UsageError
from dgrepro.runs.plan import plan
from dgrepro.runs.run import SweepError, run
from dgrepro.runs.store import Store
from dgrepro.runs.study import Study

__version__ = "0.1.0"

__all__ = ["Store", "Study", "SweepError", "UsageError", "plan", "run"]
