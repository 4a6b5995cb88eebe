"""From a table's array to a network's inputs: standardised numbers, and indicators of categories.

The preprocessing is fitted on training rows, and holds only plain values, so that a model can save it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dgrepro.data.base import Array

MOST_CATEGORIES = 50  # of one column; the rarer ones, like unseen ones, switch no input on
_RARE = 0.001  # of the rows
_ROUNDING = 1e-14  # a column whose values differ by less than this share of their size is constant


@dataclass(frozen=True)
class Layout:
    """What each input of the network is.

    Attributes:
        numbers: First come the columns at these positions, standardised. A missing value takes the mean.
        flags: Then, for each (column, code), an indicator of whether the column has that category; or with
            the code ``None``, of whether its value is missing.
    """

    numbers: Sequence[int]
    flags: Sequence[tuple[int, float | None]] = ()

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.numbers) + len(self.flags)

    def apply(self, x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        """From [row, column] to [row, input]. ``mean`` and ``scale`` have a value for every column."""
        numbers, flagged, codes = (part.to(x.device) for part in self._tensors)
        missing = x.isnan()
        scaled = (torch.where(missing, mean, x) - mean) / scale
        flags = (x[:, flagged].float() == codes) | (missing[:, flagged] & codes.isnan())
        return torch.cat([scaled[:, numbers], flags], dim=1)

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        flagged = [column for column, _ in self.flags]
        codes = np.array([code for _, code in self.flags], float)  # None becomes NaN
        return (
            torch.tensor(self.numbers, dtype=torch.long),
            torch.tensor(flagged, dtype=torch.long),
            torch.tensor(codes).float(),  # which a row matches in either precision
        )


@dataclass(frozen=True)
class Preprocessor:
    """A layout with each column's training mean and standard deviation. Call it on [row, column]."""

    layout: Layout
    mean: Tensor
    scale: Tensor

    def __call__(self, x: Array) -> Array:
        return self.layout.apply(torch.as_tensor(x.astype(float)), self.mean, self.scale).float().numpy()


def fit_preprocessor(x: Array, *, categorical: Collection[int], order: Sequence[int]) -> Preprocessor:
    """Learn the preprocessing of a table.

    Args:
        x: The training rows, as [row, column], with NaN for a missing value.
        categorical: The positions of the columns that hold codes. The others hold numbers.
        order: Every column's position, in the order that their inputs are to have.

    Returns:
        The preprocessor. A column that is constant in ``x`` teaches nothing, so its scale is infinite and its
        input always 0.
    """
    x = x.astype(float, copy=False)
    numbers = [i for i in order if i not in categorical]
    mean, scale = np.zeros(x.shape[1]), np.full(x.shape[1], np.inf)
    largest, smallest = np.fmax.reduce(x), np.fmin.reduce(x)
    varies = largest - smallest > _ROUNDING * np.abs(largest)
    if varying := [i for i in numbers if varies[i]]:
        # scikit-learn's scaler gives the same, but importing it would cost each worker a second.
        values = x[:, varying]
        mean[varying], scale[varying] = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    has_missing = set(np.flatnonzero(np.isnan(x).any(0)).tolist())
    flags: list[tuple[int, float | None]] = []
    for i in order:
        if i in categorical:
            flags += [(i, code) for code in _common_categories(x[:, i])]
        if i in has_missing:
            flags.append((i, None))
    if not numbers and not flags:  # a network needs one input at least, even if every category is rare
        numbers = list(order)
    return Preprocessor(Layout(numbers, flags), torch.tensor(mean), torch.tensor(scale))


def _common_categories(codes: Array) -> list[float]:
    distinct, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
    kept = commonest[counts[commonest] > _RARE * len(codes)]
    return sorted(distinct[kept].tolist())
