"""Where records, caches and data sets live."""

import os
from pathlib import Path

SHIPPED = Path(__file__).parent / "records"


def home() -> Path:
    """The user's store of records and caches."""
    return Path(os.environ.get("DGREPRO_HOME") or "~/.dgrepro").expanduser().absolute()


def data_root() -> Path:
    """The folder that holds the data sets."""
    return Path(os.environ.get("DGREPRO_DATA") or home() / "data").expanduser().absolute()
