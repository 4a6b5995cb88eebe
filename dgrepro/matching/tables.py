"""MatchDG's match table: one row for each base example, with its candidate partners in every domain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dgrepro.data import Array
from dgrepro.errors import UsageError

# Given base examples, and another domain's examples of their class, lists each one's candidates.
Pairing = Callable[[Array, Array], list[Array]]


@dataclass(frozen=True)
class MatchTable:
    """Lists of unequal length, stored end to end; ``start`` and ``count`` are [domain, row]."""

    candidates: Array
    start: Array
    count: Array

    def draw(self, rng: np.random.RandomState) -> Array:
        """One candidate from every list, as [domain, row]."""
        return self.candidates[self.start + (rng.random_sample(self.count.shape) * self.count).astype(int)]


def match_table(y: Array, domain: Array, pairing: Pairing, rng: np.random.RandomState) -> MatchTable:
    """A class's base domain is the one with most of it. The rows are shuffled once, here."""
    domains = domain.max() + 1
    lists: list[list[Array]] = [[] for _ in range(domains)]
    for label in np.unique(y):
        members = [np.flatnonzero((y == label) & (domain == d)) for d in range(domains)]
        if not all(map(len, members)):
            raise UsageError(f"Matching needs every class in every training domain; one lacks class {label}.")
        base = max(members, key=len)
        for column, others in zip(lists, members, strict=True):
            column += list(base[:, None]) if others is base else pairing(base, others)
    count = np.array([[len(candidates) for candidates in column] for column in lists])
    start = count.cumsum().reshape(count.shape) - count
    order = rng.permutation(count.shape[1])
    flat = np.concatenate([candidates for column in lists for candidates in column])
    return MatchTable(flat, start[:, order], count[:, order])


def random_pairing(k: int, rng: np.random.RandomState) -> Pairing:
    """``k`` examples of the class. Rows draw independently, so a small ``k`` leaves some examples unused."""
    return lambda base, others: [rng.choice(others, min(k, len(others)), replace=False) for _ in base]


def perfect_pairing(identity: Array) -> Pairing:
    """Every example that shows the same object."""

    def pairing(base: Array, others: Array) -> list[Array]:
        found = [others[identity[others] == identity[row]] for row in base]
        if not all(map(len, found)):
            raise UsageError("PerfMatch needs every object in every training domain; one has no match.")
        return found

    return pairing
