"""What a record says about where it came from. It holds no path and no host name."""

import platform
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dgrepro
from dgrepro.training.device import describe


def environment(device: torch.device) -> dict[str, Any]:
    versions = {"dgrepro": dgrepro.__version__, "python": platform.python_version()}
    return {
        "commit": _commit(),
        "versions": versions | {"torch": str(torch.__version__), "numpy": np.__version__},
        "device": describe(device),
        "threads": torch.get_num_threads(),
    }


@cache
def _commit() -> str | None:
    """The checkout's commit, marked if its files were changed; ``None`` for an installed package."""
    root = Path(dgrepro.__file__).parents[1]
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
