"""Named random streams.

Each is derived from the seed and its own name, never from the method, so methods are compared on the same
data, initial weights and batches. They are NumPy's legacy generator, whose output is frozen across versions.
"""

import hashlib

import numpy as np


def seed_hash(*parts: object) -> int:
    """DomainBed's hash of plain Python values, which makes our splits and draws the same as its own."""
    return int(hashlib.md5(str(parts).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31


def stream(*parts: int | str) -> np.random.RandomState:
    """The generator for a seed and a purpose, as in ``stream(seed, "batches", segment)``."""
    return np.random.RandomState(seed_hash(*parts))
