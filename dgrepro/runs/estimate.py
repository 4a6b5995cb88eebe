"""What a run will cost: its work, from its spec alone, and its time and memory, from a few real steps.

The sweep's own process only counts work, and must not load torch. So ``StepTimer`` and ``most_memory``, which
run in workers, import it themselves.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import TYPE_CHECKING

import numpy as np

from dgrepro import plugins
from dgrepro.data.base import Frozen, MultiDomainData, consecutive_domains
from dgrepro.data.registry import DATASETS, OWN, input_shape
from dgrepro.experiments.linear_methods import LINEAR_MODEL
from dgrepro.experiments.methods import FIRST_STAGES, method_card
from dgrepro.spec import Part, RunSpec, checkpoint_count, domainbed, protocol_of, robustdg

if TYPE_CHECKING:
    from dgrepro.training.trainer import Trainer

_SCORING_SHARE = 0.35  # of a forward and backward pass
_TIMED_SECONDS = 0.15  # how long each thing is timed; a step that takes longer is not tried on more rows
_SLOW_SECONDS = 1.0  # the same for the first batch size, whose step may be mostly the update of many weights
_LINEAR_PASSES = 500  # over the training rows, for all the candidates of a logistic regression
_LINEAR_SECONDS = 1e-9  # for one value in one such pass, roughly
_PROCESS_BYTES = 1.5e9  # what a process needs on a GPU for its context, its data and cuDNN's workspace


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
    """Count what a run computes, without its data."""
    sources, held_out, share = _sizes(spec)
    train, validation, test = (1 - share) * sum(sources), share * sum(sources), (1 - share) * sum(held_out)
    if spec.model == LINEAR_MODEL:
        return Work(input_shape(spec.dataset), len(sources), _LINEAR_PASSES, round(train), passes=1, scored=0)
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
    return Work(input_shape(spec.dataset), len(sources), steps, rows, passes, scored)


def wall_seconds(costs: Sequence[float], workers: int) -> float:
    """The time for runs of these costs, shared among workers."""
    return max(sum(costs) / workers, max(costs, default=0.0))


def duration(seconds: float) -> str:
    """Write a time in the unit that suits it, as in ``45 s``, ``20 min`` or ``3.5 h``."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 72 * 3600:
        return f"{seconds / 3600:.1f} h"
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
    by_domain = dict(zip(domains, sizes, strict=True))
    sources = [size for domain, size in by_domain.items() if domain not in spec.held_out]
    held_out = [size for domain, size in by_domain.items() if domain in spec.held_out]
    return sources, held_out, card.rows[1] / sum(card.rows)


class StepTimer:
    """Times ERM on each network at a few batch sizes, and each other method against it.

    Where a step is slow, the network is all that counts, and a method's declared ``passes`` stand in.

    Args:
        planned: The runs to be timed, and their first stages, by id.
    """

    def __init__(
        self,
        planned: Mapping[str, RunSpec],
        device: str,
        precision: str,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        import torch

        from dgrepro.training.device import prepare

        self._planned, self._device, self._precision = planned, torch.device(device), precision
        self._clock = clock
        self._erm_seconds: dict[object, tuple[float, float]] = {}
        self._passes: dict[object, float] = {}
        prepare(self._device)

    def seconds(self, spec: RunSpec) -> float:
        """The time of one run, once its images are decoded or its backbone's features cached."""
        work = work_of(spec)
        if spec.model == LINEAR_MODEL:
            return work.amount * prod(work.shape) * _LINEAR_SECONDS
        network = spec.model, spec.protocol.name, work.shape, work.sources
        sizes, steps, scoring = [0], [0.0], 0.0
        while sizes[-1] * work.sources < work.rows:
            if steps[-1] >= (_TIMED_SECONDS if len(sizes) > 2 else _SLOW_SECONDS):
                break
            size = max(2, 4 * sizes[-1])
            if (network, size) not in self._erm_seconds:
                trainer = self._trainer(_as_erm(spec, size), work)
                self._erm_seconds[network, size] = self._step_seconds(trainer), self._scoring_seconds(trainer)
            step, scoring = self._erm_seconds[network, size]
            sizes, steps = [*sizes, size], [*steps, step]
        # Along the line through the last two timings. Noise must not make more rows cost less.
        slope = max(steps[-1] - steps[-2], 0.0) / (sizes[-1] - sizes[-2])
        erm_step = steps[-1] + slope * (work.rows / work.sources - sizes[-1])
        if erm_step > _TIMED_SECONDS or spec.method.name.startswith(("phase-1", *FIRST_STAGES)):
            return work.steps * erm_step * work.passes + work.scored * scoring
        if (method := (network, spec.method.name)) not in self._passes:
            self._passes[method] = work.passes
            with suppress(Exception):  # a user's method may count on more than generated inputs have
                self._passes[method] = self._step_seconds(self._trainer(spec, work)) / erm_step
        return work.steps * erm_step * self._passes[method] + work.scored * scoring

    def _trainer(self, spec: RunSpec, work: Work) -> "Trainer":
        from dgrepro.training.data import sources_of
        from dgrepro.training.device import auto_precision
        from dgrepro.training.trainer import Trainer

        sources = sources_of(_generated(work, spec.method.options["batch_size"]), (), self._device)

        def build(spec: RunSpec) -> "Trainer":
            # Their second segments are long, and late enough for any penalty that waits for an epoch.
            protocol = domainbed(101, 100) if protocol_of(spec.protocol).counts_steps else robustdg(100, 50)
            spec = replace(spec, protocol=protocol, model=_without_weights(spec.model))
            partners = build(self._planned[spec.first_stage[0]]).stage.output() if spec.first_stage else None
            precision = self._precision
            if precision == "auto":
                precision = auto_precision(spec.model, work.shape, self._device)
            return Trainer(spec, sources, partners, precision)

        return build(spec)

    def _step_seconds(self, trainer: "Trainer") -> float:
        trainer.advance(1, 1)  # the first sets up the kernels and the optimizer
        if (one := self._timed(lambda: trainer.advance(1, 1))) > _TIMED_SECONDS:
            return one
        count = min(2 + 2 * round(_TIMED_SECONDS / one), 100)  # even, since the adversarial methods alternate
        return self._timed(lambda: trainer.advance(1, count)) / count

    def _scoring_seconds(self, trainer: "Trainer") -> float:
        """The seconds that it takes to score one validation row."""
        took = self._timed(lambda: trainer.validate(0))
        if took <= _TIMED_SECONDS:  # the first pass also sets up the kernels
            took = self._timed(lambda: trainer.validate(0))
        return took / len(trainer.sources.validation)

    def _timed(self, work: Callable[[], object]) -> float:
        """Whatever is timed ends by reading from the device, and so waits for it."""
        start = self._clock()
        work()
        return self._clock() - start


def most_memory(specs: Sequence[RunSpec], device: str, precision: str) -> float:
    """The bytes that the largest of these runs needs on a GPU."""
    widest: dict[tuple[Part, tuple[int, ...]], float] = {}
    for spec in specs:
        if spec.model == LINEAR_MODEL:  # it is fitted on the CPU
            continue
        work = work_of(spec)
        network = _without_weights(spec.model), work.shape
        widest[network] = max(widest.get(network, 0), work.rows * max(work.passes, 1))
    needs = (
        _memory(model, shape, rows=rows, device=device, precision=precision)
        for (model, shape), rows in widest.items()
    )
    return max(needs, default=_PROCESS_BYTES)


def _memory(model: Part, shape: tuple[int, ...], *, rows: float, device: str, precision: str) -> float:
    """Counts what the backward pass keeps of 2 rows and of 4, so that measuring cannot fill the GPU."""
    import torch

    from dgrepro.training.device import auto_precision, tuned_network

    if precision == "auto":
        precision = auto_precision(model, shape, torch.device(device))
    featurizer = tuned_network(model, precision, torch.device(device)).featurizer(shape[0]).to(device)

    def kept(count: int) -> list[int]:
        held: list[torch.Tensor] = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: held.append(t.detach()), lambda _: torch.empty(0)
        ):
            featurizer(torch.rand(count, *shape, device=device))
        return list({t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in held}.values())

    bytes_per_row = [(more - fewer) / 2 for fewer, more in zip(kept(2), kept(4), strict=True)]
    # Scoring takes far more rows at once, but holds only about three activations of each.
    scoring = 3 * max(bytes_per_row, default=0) * np.clip(2**24 // prod(shape), 512, 8192)
    weights = sum(parameter.nbytes for parameter in featurizer.parameters())
    # Each weight has a gradient and Adam's two moments.
    return _PROCESS_BYTES + 4 * weights + max(rows * sum(bytes_per_row), scoring)


def _as_erm(spec: RunSpec, size: int) -> RunSpec:
    hparams = {"lr": 1e-4, "weight_decay": 0.0, "batch_size": size}
    method = Part("erm", hparams, method_card(spec.protocol.name, "erm").revision)
    return replace(spec, method=method, first_stage=())


def _generated(work: Work, batch: int) -> MultiDomainData:
    """Eight batches to train on and four to score, with all that any method can ask of its data."""
    sizes = 8 * batch, 4 * batch, 0
    identity, rng = np.tile(np.arange(sum(sizes)), work.sources), np.random.RandomState(0)
    x = rng.randint(256, size=(len(identity), *work.shape), dtype=np.uint8)
    y, domains = identity % 2, consecutive_domains(list(map(str, range(work.sources))), sizes)
    return MultiDomainData(
        x, y, 2, domains, "", {"identity": identity, "spurious": y}, frozen=Frozen(), copies=x
    )


def _without_weights(model: Part) -> Part:
    """Random weights cost as much as pretrained ones, which may not be here yet."""
    return replace(model, options={**model.options, "weights": None}) if "weights" in model.options else model
