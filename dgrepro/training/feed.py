"""A method's batches: which rows each holds, and whether it reads the images or their copies."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from dgrepro.data import Array
from dgrepro.errors import UsageError
from dgrepro.matching import samplers
from dgrepro.matching.tables import MatchTable
from dgrepro.methods import Batch, Method
from dgrepro.spec import RunSpec, checkpoint_steps
from dgrepro.streams import stream
from dgrepro.training import matches
from dgrepro.training.examples import Examples, Sources

# What a first stage hands to its children: DRM's partner of each row, by split, or MatchDG's table.
Partners = Mapping[str, Array]


class Feed:
    """Hands out an epoch's batches. Under DomainBed's protocol, an epoch is the steps to the next checkpoint.

    Args:
        chance: For DRM, the probability that each training row's partner comes along.
    """

    def __init__(
        self, spec: RunSpec, method: Method, sources: Sources, partners: Partners | None, chance: Array | None
    ) -> None:
        self._spec, self._method, self._partners, self._chance = spec, method, partners, chance
        self._plain, self.examples = sources.train, _read_by(method, sources)
        self._size = method.hparams["batch_size"]
        if method.sampler == "inferred-matches":
            assert partners is not None
            self._table = MatchTable(**partners).shuffled(stream(spec.seed, "rows"))
        elif method.sampler.endswith("-matches"):
            self._table = matches.first_table(method, self.examples, spec.seed).shuffled(
                stream(spec.seed, "rows")
            )

    def rematch(self, segment: int) -> None:
        """Phase 1 replaces its table. It follows from the weights alone, so a resumed run gets the same."""
        table = matches.inferred_table(matches.embed_by_class(self._method, self.examples), self.examples, 1)
        self._table = table.shuffled(stream(self._spec.seed, "rows", segment))

    def batches(self, epoch: int) -> Iterator[Batch]:
        seed, plan = self._spec.seed, self._plan(epoch)
        batches = self.examples.batches(plan, stream(seed, "augmentation", epoch))
        if not self._method.takes_pooled:
            return batches
        plan = self._pooled(epoch, stream(seed, "pooled batches", epoch))[: len(plan)]
        pooled = self.examples.batches(plan, stream(seed, "pooled augmentation", epoch))
        if self._method.inputs == "both":
            pooled = (replace(b, plain=p.x) for b, p in zip(pooled, self._plain.batches(plan), strict=True))
        return (replace(batch, pooled=extra) for batch, extra in zip(batches, pooled, strict=True))

    def _plan(self, epoch: int) -> list[samplers.Rows]:
        rng = stream(self._spec.seed, "batches", epoch)
        if self._method.sampler == "pooled":
            return self._pooled(epoch, rng)
        if self._method.sampler.endswith("-matches"):
            plan = samplers.matched(self._table, self._size, rng, self._steps(epoch))
            return self._contrastable(plan) if self._method.is_first_stage else plan
        anchors = samplers.per_domain(self.examples.domain, self._size, self._steps(epoch) or 0, rng)
        if self._partners is None or self._chance is None or "match_data" not in self._method.hparams:
            return [samplers.unweighted(index) for index in anchors]
        coins, weight = stream(self._spec.seed, "partners", epoch), self._method.hparams["match_data"]
        return samplers.with_partners(anchors, self._partners["train"], self._chance, weight, coins)

    def _pooled(self, epoch: int, rng: np.random.RandomState) -> list[samplers.Rows]:
        return samplers.pooled(len(self.examples), self._size, rng, self._steps(epoch))

    def _steps(self, epoch: int) -> int | None:
        protocol = self._spec.protocol
        return np.diff(checkpoint_steps(protocol), prepend=0)[epoch] if protocol.name == "domainbed" else None

    def _contrastable(self, plan: list[samplers.Rows]) -> list[samplers.Rows]:
        """A batch of one class has no negatives. The authors' code skips it; a fixed step count cannot."""
        if len(np.unique(self.examples.y)) < 2 or self._size < 2:
            raise UsageError("MatchDG's phase 1 needs two classes or more, and batches of two rows or more.")
        mixed = [rows for rows in plan if len(np.unique(self.examples.y[rows.index])) > 1]
        return mixed if mixed and self._spec.protocol.name == "robustdg" else plan


def _read_by(method: Method, sources: Sources) -> Examples:
    if method.inputs == "plain" or (method.inputs == "usual" and not sources.trains_on_copies):
        return sources.train
    if sources.train_copies is None:
        raise UsageError(
            "MDGHybrid needs an augmented copy of each image, and this data has none. Use MatchDG."
        )
    return sources.train_copies
