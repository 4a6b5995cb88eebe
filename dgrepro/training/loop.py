"""The one training loop. It is given the training domains and nothing else."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch

from dgrepro.data import Array
from dgrepro.errors import UsageError
from dgrepro.matching import samplers, tables
from dgrepro.matching.balance import balanced_counts, find_partners, inclusion_probabilities
from dgrepro.methods import Context, Method, objective
from dgrepro.models import with_dropout
from dgrepro.selection import BALANCED, VALIDATION
from dgrepro.spec import RunSpec, checkpoint_steps
from dgrepro.streams import seed_hash, stream
from dgrepro.training.device import tuned_network
from dgrepro.training.examples import Sources
from dgrepro.training.scoring import domain_means, embed, mark

# What a first stage hands to its children: each row's partner, by split.
Partners = Mapping[str, Array]


class Trainer:
    """Trains a method one segment at a time; a segment is the stretch between two checkpoints.

    Every random stream starts afresh in each segment. So resuming needs no generator state, and whatever is
    scored between segments cannot affect training.
    """

    def __init__(self, spec: RunSpec, sources: Sources, partners: Partners | None, precision: str) -> None:
        self.spec, self.sources, self.partners = spec, sources, partners
        self.hparams = spec.method.options
        self.method = _new_method(spec, sources, precision)
        train, validation = sources.train, sources.validation
        if self.method.sampler.endswith("-matches"):
            rng = stream(spec.seed, "matches")
            self._table = tables.match_table(
                train.y, train.domain, self._pairing(rng), stream(spec.seed, "rows")
            )
        if partners is not None:
            y, domain = np.r_[train.y, validation.y], np.r_[train.domain, validation.domain]
            chance = inclusion_probabilities(y, domain)[domain, y]
            self._chance = chance[: len(train)]
            rng = stream(spec.seed, "validation partners")
            self._counts = balanced_counts(partners["validation"], chance[len(train) :], rng)

    def advance(self, segment: int, limit: int | None = None) -> Array:
        """Train through a segment, or its first ``limit`` steps, and return the losses."""
        method, seed = self.method.train(), self.spec.seed
        method.epoch, method.rng = segment, stream(seed, "noise", segment)
        torch.manual_seed(seed_hash(seed, "dropout", segment))
        losses = []
        batches = self.sources.train.batches(self._plan(segment), stream(seed, "augmentation", segment))
        for batch in islice(batches, limit):
            losses.append(method.update(batch))
            method.step += 1
        return torch.stack(losses).cpu().numpy()

    def validate(self, segment: int) -> dict[str, float]:
        """Loss and accuracy on the training domains' validation split, plain and, given partners, balanced.

        Partners come from the same split, so balancing only counts some rows again.
        """
        examples = self.sources.validation
        marks = mark(self.method, examples, stream(self.spec.seed, "validation augmentation", segment))
        # DomainBed averages its domains; MatchDG's code pools them.
        domain = examples.domain if self.spec.protocol.name == "domainbed" else np.zeros_like(examples.domain)
        weightings = {VALIDATION: None} | ({} if self.partners is None else {BALANCED: self._counts})
        scores = {
            f"{rule}/{metric}": float(domain_means(values, domain, counts).mean())
            for rule, counts in weightings.items()
            for metric, values in vars(marks).items()
        }
        self.method.validated(scores[f"{VALIDATION}/loss"])
        return scores

    def match(self) -> Partners:
        """Pair the rows within each split, by the present features."""
        splits = {"train": self.sources.train, "validation": self.sources.validation}
        return {
            name: find_partners(embed(self.method, rows), rows.y, rows.domain, self.hparams["unit_length"])
            for name, rows in splits.items()
        }

    def _plan(self, segment: int) -> list[samplers.Rows]:
        train, size = self.sources.train, self.hparams["batch_size"]
        rng = stream(self.spec.seed, "batches", segment)
        if self.method.sampler == "pooled":
            return samplers.pooled(len(train), size, rng)
        if self.method.sampler.endswith("-matches"):
            return samplers.matched(self._table, size, rng)
        steps = np.diff(checkpoint_steps(self.spec.protocol), prepend=0)[segment]
        anchors = samplers.per_domain(train.domain, size, steps, rng)
        if self.partners is None or "match_data" not in self.hparams:
            return [samplers.unweighted(index) for index in anchors]
        coins = stream(self.spec.seed, "partners", segment)
        partners, weight = self.partners["train"], self.hparams["match_data"]
        return samplers.with_partners(anchors, partners, self._chance, weight, coins)

    def _pairing(self, rng: np.random.RandomState) -> tables.Pairing:
        if self.method.sampler == "random-matches":
            return tables.random_pairing(self.hparams["candidates"], rng)
        if "identity" not in self.sources.train.factors:
            raise UsageError(f"PerfMatch needs object identities, and {self.spec.dataset.name} has none.")
        return tables.perfect_pairing(self.sources.train.factors["identity"])


def _new_method(spec: RunSpec, sources: Sources, precision: str) -> Method:
    kind, train = objective(spec.protocol.name, spec.method.name), sources.train
    if len(train.names) < kind.fewest_domains:
        raise UsageError(f"{spec.method.name} needs {kind.fewest_domains} training domains or more.")
    context = Context(
        network=tuned_network(with_dropout(spec.model, spec.method.options), precision),
        channels=train.shape[0],
        classes=sources.classes,
        domains=len(train.names),
        hparams=spec.method.options,
        protocol=spec.protocol.name,
        epochs=spec.protocol.options.get("epochs", 1),
    )
    # Weights are drawn on the CPU, so every device starts from the same ones.
    torch.manual_seed(seed_hash(spec.seed, "weights"))
    method = kind(context).to(train.device)
    method.optimizers = method.make_optimizers()
    return method
