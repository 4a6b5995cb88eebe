"""Scoring a model on a split."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgrepro.data import Array
from dgrepro.methods import Method
from dgrepro.training.examples import Examples


@dataclass(frozen=True)
class Marks:
    """Each row's loss, and whether it was classified rightly."""

    loss: Array
    accuracy: Array


@torch.no_grad()
def mark(method: Method, examples: Examples, rng: np.random.RandomState | None = None) -> Marks:
    """Score every row, reading from the device once. With ``rng``, rows are augmented as in training."""
    method.eval()
    parts = map(method.predict, examples.in_order(method.scoring_batch, rng))
    logits, targets = _joined(parts, len(examples))
    rows = torch.stack([cross_entropy(logits, targets, reduction="none"), logits.argmax(1) == targets])
    return Marks(*rows.cpu().numpy().astype(np.float64))


@torch.no_grad()
def embed(method: Method, examples: Examples) -> Tensor:
    """The features of every row, without augmentation."""
    method.eval()
    return _joined(((method.featurizer(batch.x),) for batch in examples.in_order()), len(examples))[0]


def domain_means(values: Array, domain: Array, counts: Array | None = None) -> Array:
    """The mean of ``values`` in each domain, where a row counts ``counts`` times."""
    counts = np.ones(len(values)) if counts is None else counts
    return np.bincount(domain, values * counts) / np.bincount(domain, counts)


def accuracy_by_domain(method: Method, examples: Examples) -> dict[str, float]:
    means = domain_means(mark(method, examples).accuracy, examples.domain)
    return {name: round(float(mean), 6) for name, mean in zip(examples.names, means, strict=True)}


def _joined(parts: Iterable[tuple[Tensor, ...]], rows: int) -> list[Tensor]:
    """Concatenate as they come. Small tensors kept between large ones would fragment the heap."""
    wholes: list[Tensor] = []
    start = 0
    for part in parts:
        wholes = wholes or [piece.new_empty(rows, *piece.shape[1:]) for piece in part]
        for whole, piece in zip(wholes, part, strict=True):
            whole[start : start + len(piece)] = piece
        start += len(part[0])
    return wholes
