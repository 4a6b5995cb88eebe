"""Random numbers for methods. They are drawn on the host, so that every device sees the same ones."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Pairs = list[tuple[int, int]]


def beside(values: ArrayLike, like: Tensor) -> Tensor:
    """``values`` with the type and device of ``like``, without waiting for the work queued there."""
    return torch.as_tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)


def ring(domains: int, rng: np.random.RandomState) -> Pairs:
    """The domains in a random circle, each paired with the next."""
    order = rng.permutation(domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))


def within(groups: Tensor, permutation: ArrayLike) -> Tensor:
    """Turn a random permutation of all rows into one that keeps each row in its group.

    The groups are on the device, so this cannot be drawn directly without waiting for them.
    """
    rows = beside(permutation, groups)
    shuffled = rows[groups[rows].argsort(stable=True)]
    return rows.index_copy(0, groups.argsort(stable=True), shuffled)
