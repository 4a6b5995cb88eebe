"""How much work a run is, from its spec alone. It needs neither data nor torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from dgrepro import plugins
from dgrepro.data.registry import DATASETS, OWN
from dgrepro.experiments.methods import FIRST_STAGES, method_card
from dgrepro.spec import Part, RunSpec, checkpoint_count, protocol_of

_SCORING_SHARE = 0.35  # of a forward and backward pass


@dataclass(frozen=True)
class Work:
    """What a run computes.

    Attributes:
        shape: Of one input.
        sources: The number of training domains.
        steps: Updates.
        rows: Anchors in each.
        passes: The cost of an update, in updates of ERM on as many rows.
        scored: Rows that go through the network without training it.
    """

    shape: tuple[int, ...]
    sources: int
    steps: int
    rows: int
    passes: float
    scored: float

    @property
    def amount(self) -> float:
        """In training passes of one row. It compares runs of one network on one shape."""
        return self.steps * self.rows * self.passes + _SCORING_SHARE * self.scored


def work_of(spec: RunSpec) -> Work:
    sources, held_out, share = _sizes(spec)
    train, validation, test = (1 - share) * sum(sources), share * sum(sources), (1 - share) * sum(held_out)
    options, checkpoints = spec.method.options, checkpoint_count(spec.protocol)
    rows = options["batch_size"] * len(sources)
    if protocol_of(spec.protocol).counts_steps:
        steps = spec.protocol.options["steps"]
    elif "candidates" in options or "match_weight" in options or options.get("table_batches"):
        # A match table has a row for each example of a class in the domain that has most of it.
        steps = spec.protocol.options["epochs"] * ceil((1 - share) * max(sources) / options["batch_size"])
    else:
        rows = options["batch_size"]
        steps = spec.protocol.options["epochs"] * ceil(train / rows)

    if spec.method.name.startswith("phase-1"):  # it infers its matches anew, and validates copies too
        scored = checkpoints * (train + 2 * validation)
    elif spec.method.name in FIRST_STAGES:
        scored = (checkpoints + 1) * validation + train
    elif "test-curve" in spec.probes or protocol_of(spec.protocol).tests_every_checkpoint:
        scored = checkpoints * (validation + test) + test
    else:
        scored = checkpoints * validation + 2.5 * test
    scored += train * sum(probe.startswith("match-") for probe in spec.probes)
    like = spec.method.name
    if plugins.key_in(spec.method.revision):  # a worker has a user's code, but no card for it
        like = "drm" if spec.first_stage else "erm"
    passes = method_card(spec.protocol.name, like).passes
    return Work(_input_shape(spec.dataset), len(sources), steps, rows, passes, scored)


def wall_seconds(costs: Sequence[float], workers: int) -> float:
    """The time for runs of these costs, shared among workers."""
    return max(sum(costs) / workers, max(costs, default=0.0))


def duration(seconds: float) -> str:
    for unit, size, most in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 72)):
        if seconds < size * most:
            return f"{seconds / size:.{unit == 'h':d}f} {unit}"
    return f"{seconds / 86400:,.0f} days"


def _sizes(spec: RunSpec) -> tuple[list[float], list[float], float]:
    """The examples of each training domain and of each held-out one, and the share that validates."""
    name, options = spec.dataset.name, spec.dataset.options
    if name == OWN:
        each, count = options["examples"] / options["domains"], len(spec.held_out)
        return [each] * (options["domains"] - count), [each] * count, 0.2
    card = DATASETS[name]
    domains = options.get("angles", card.domains)
    sizes = [sum(card.rows) * options.get("rows", card.rows[0]) / card.rows[0]] * len(domains)
    # Under a match table the largest domain sets the steps, so these two need more than their mean.
    if name == "chars74k" and "rows" not in options:
        sizes = [7705, 3410, 62 * ceil(1016 / options.get("font_stride", 1))]
    elif name == "pacs-split" and "rows" not in options:
        sizes = [{"P": 1670, "A": 2048, "C": 2344, "S": 3929}[domain] for domain in domains]
    sources, held_out = (
        [size for domain, size in zip(domains, sizes, strict=True) if (domain in spec.held_out) == wanted]
        for wanted in (False, True)
    )
    return sources, held_out, card.rows[1] / sum(card.rows)


def _input_shape(dataset: Part) -> tuple[int, ...]:
    if dataset.name == OWN:
        return dataset.options["shape"]
    shape, options = DATASETS[dataset.name].shape, dataset.options
    if "trunk" in options:  # the networks know this too, but they need torch
        return (2048 if options["trunk"].startswith("resnet50") else 512,)
    return (shape[0], options["size"], options["size"]) if "size" in options else shape
