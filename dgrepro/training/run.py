"""One run, from its spec to its record. Only this file touches the held-out domains."""

import json
import os
import threading
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgrepro import plugins
from dgrepro.data.base import MultiDomainData
from dgrepro.errors import UsageError, check_name
from dgrepro.methods.evaluate import accuracy_by_domain
from dgrepro.methods.examples import Examples
from dgrepro.methods.stage import Fitted, StageOutput
from dgrepro.paths import data_root
from dgrepro.record import Record
from dgrepro.selection import VALIDATION
from dgrepro.spec import PROBE_REVISIONS, Part, checkpoint_count, protocol_of
from dgrepro.streams import seed_hash
from dgrepro.training import device as devices
from dgrepro.training.data import held_out_of, labelled_rows, load, preprocessed, sources_of, training_domains
from dgrepro.training.history import History, as_recorded, export_weights, restore, save
from dgrepro.training.linear import ESTIMATORS, choose_by_default
from dgrepro.training.probes import PROBES
from dgrepro.training.task import Outcome, Pace, Task, partners_fingerprint, resume_file, write_pace
from dgrepro.training.trainer import Trainer

FIRST_LOSSES = 5
TEST_CURVE = "test-curve"
# A saved checkpoint outlives a change in these, so a run can resume on another machine or after an edit.
_MAY_CHANGE = ("commit", "versions", "device", "threads")

# torch's generator belongs to the process, so a threaded Dask worker must take its runs in turn.
_ONE_AT_A_TIME = threading.Lock()


def execute(task: Task, data: MultiDomainData | None = None) -> Outcome:
    """Train and score a run, on ``data`` if given and otherwise on what its spec names."""
    for name in task.spec.probes:
        check_name(name, [*PROBES, TEST_CURVE], "probe")
    with _ONE_AT_A_TIME:
        if task.spec.method.name in ESTIMATORS:
            return Outcome(_fit_linear(task, data))
        outcome = _Run(task, data).finish()
        torch.cuda.empty_cache()  # for the other workers on the GPU; without one it does nothing
        return outcome


def first_losses(task: Task) -> tuple[list[float | None], dict[str, Any]]:
    """The losses that a record of this run would begin with, and its provenance."""
    with _ONE_AT_A_TIME:
        if task.spec.method.name in ESTIMATORS:
            record = _fit_linear(task, None)
            return list(record.losses), dict(record.provenance)
        run = _Run(task, None)
        losses: list[float] = []
        for segment in range(checkpoint_count(task.spec.protocol)):
            if len(losses) < FIRST_LOSSES:
                losses += run.trainer.advance(segment, FIRST_LOSSES - len(losses)).tolist()
        return [as_recorded(loss) for loss in losses], run.provenance


class _Run:
    """A run in progress: its data, its trainer and its provenance."""

    def __init__(self, task: Task, data: MultiDomainData | None) -> None:
        self.task, self.spec = task, task.spec
        self.clock = time.perf_counter(), time.process_time()
        self.device = _device_of(task)
        spec = task.spec
        self.code = plugins.unpack(task.code)  # it can be found only while it is held
        self.data = _data_of(task, data, self.device)
        sources = sources_of(self.data, self.spec.held_out, self.device)
        precision = task.precision
        if precision == "auto":
            precision = devices.auto_precision(spec.model, sources.train.shape, self.device, task.joins)
        self.trainer = Trainer(self.spec, sources, task.partners, precision)
        self.method = self.trainer.method
        self.is_first_stage = self.trainer.stage.is_first_stage
        self.tested = bool(spec.held_out) and not self.is_first_stage
        self.test = (
            held_out_of(self.data, spec.held_out, "test", self.device)
            if spec.held_out
            else sources.validation
        )
        self.provenance = _provenance(self.data, self.device, precision)
        if self.is_first_stage and self.data.without_weights:  # its children may start from other weights
            self.provenance["data_without_weights"] = self.data.without_weights
        if revised := {name: PROBE_REVISIONS[name] for name in spec.probes if name in PROBE_REVISIONS}:
            self.provenance["probe_revisions"] = revised
        if task.partners is not None:
            self.provenance["partners"] = partners_fingerprint(task.partners)
        self.resume_file = resume_file(spec)

    def finish(self) -> Outcome:
        history = self._train()
        if self.tested:
            self._test(history)
        chosen = history.chosen()
        *_, own_rule = chosen
        self.method.load_state_dict(history.kept[chosen[own_rule]])
        if self.method.test_batch_norm and self.tested:
            history.add_scores(chosen[VALIDATION], self._running_scores())
        # A first stage that never had finite weights has nothing to hand on, or to probe.
        failed = self.is_first_stage and history.diverged and len(history.steps) == 1
        output = self.trainer.stage.output() if self.is_first_stage and not failed else None
        probes = {} if failed else self._probe(output or self.task.partners or {})
        predictions = probes.get("class-scores", {}).pop("predictions", None)
        self._count_time(history)
        times = {"seconds": round(history.seconds, 2), "cpu_seconds": round(history.cpu_seconds, 2)}
        record = Record(
            spec=self.spec,
            steps=history.steps,
            scores=history.scores,
            losses=history.losses,
            provenance=self.provenance | times,
            diverged=history.diverged,
            winner=self.task.winner,
            probes=probes,
        )
        self.resume_file.unlink(missing_ok=True)
        write_pace(self.spec, None)
        if self.tested or self.is_first_stage:
            return Outcome(record, output, predictions=predictions)
        with self.method.deployed_weights():
            return Outcome(record, weights=export_weights(self.method))

    def _train(self) -> History:
        fixed = {name: value for name, value in self.provenance.items() if name not in _MAY_CHANGE}
        key = json.dumps([self.spec.probes, fixed])
        history = restore(self.resume_file, key, self.method) if self.task.resume else History()
        if history.steps:
            self.provenance["resumed_at"] = history.steps[-1]
        if self.provenance["device"] not in history.devices:
            history.devices.append(self.provenance["device"])
        if len(history.devices) > 1:
            self.provenance["trained_on"] = history.devices
        curve = TEST_CURVE in self.spec.probes or protocol_of(self.spec.protocol).tests_every_checkpoint
        save_interval, saved_at = float(os.environ.get("DGREPRO_SAVE_SECONDS", 120)), time.monotonic()
        first, count, warm_at = len(history.steps), checkpoint_count(self.spec.protocol), 0.0
        for checkpoint in self.trainer.checkpoints(first):
            losses = checkpoint.losses[: FIRST_LOSSES - len(history.losses)]
            history.losses += [as_recorded(loss) for loss in losses.tolist()]
            history.diverged = checkpoint.diverged
            history.add_checkpoint(self.method, checkpoint.scores)
            if curve and self.tested:
                history.add_scores(checkpoint.number, self._scores(self.test, "test"))
            if checkpoint.diverged:
                break
            if checkpoint.number == first:  # it pays for setting up, and DomainBed's first is a single step
                warm_at = time.monotonic()
            else:
                seconds = (time.monotonic() - warm_at) / (checkpoint.number - first)
                write_pace(self.spec, Pace(seconds * count, seconds * (count - checkpoint.number - 1)))
            if time.monotonic() - saved_at >= save_interval:
                self._count_time(history)
                save(self.resume_file, key, history, self.method)
                saved_at = time.monotonic()
        return history

    def _probe(self, stage_output: StageOutput) -> dict[str, Any]:
        fitted = Fitted(
            method=self.method,
            sources=self.trainer.sources,
            test=self.test,
            stage_output=stage_output,
            train_weights=self.trainer.stage.train_weights,
        )
        probes = {}
        for name in self.spec.probes:
            if name != TEST_CURVE:
                self._reseed()
                probes[name] = PROBES[name](fitted)
        return probes

    def _test(self, history: History) -> None:
        """Score the held-out domains at the last checkpoint, for its oracle, and at the selected ones."""
        last = len(history.steps) - 1
        validation = held_out_of(self.data, self.spec.held_out, "validation", self.device)
        history.add_scores(last, self._scores(validation, "test-validation"))
        for checkpoint in dict.fromkeys([last, *history.kept]):
            scored = history.scores.get(f"test/accuracy/{self.spec.held_out[0]}")
            if scored is None or scored[checkpoint] is None:
                if checkpoint != last:
                    self.method.load_state_dict(history.kept[checkpoint])
                history.add_scores(checkpoint, self._scores(self.test, "test"))

    def _scores(self, examples: Examples, split: str) -> dict[str, float]:
        self._reseed()
        return {
            f"{split}/accuracy/{name}": v for name, v in accuracy_by_domain(self.method, examples).items()
        }

    def _running_scores(self) -> dict[str, float]:
        """Accuracy as a deployed model would have it, with batch norm's running statistics."""
        self.method.test_batch_norm = False
        scores = self._scores(self.test, "running-test")
        self.method.test_batch_norm = True
        return scores

    def _reseed(self) -> None:
        """MTL's predictions are random; they must not depend on what was scored before."""
        seed = seed_hash(self.spec.seed, "scoring")
        torch.manual_seed(seed)
        self.method.rng = np.random.RandomState(seed)

    def _count_time(self, history: History) -> None:
        now = time.perf_counter(), time.process_time()
        history.seconds += now[0] - self.clock[0]
        history.cpu_seconds += now[1] - self.clock[1]
        self.clock = now


def _fit_linear(task: Task, data: MultiDomainData | None) -> Record:
    """A run of logistic regression. Its one loss is the chosen model's, over the training rows."""
    spec, started, cpu_started = task.spec, time.perf_counter(), time.process_time()
    data = _data_of(task, data, _device_of(task))  # a GPU can compute the features, but does not fit them
    domains = training_domains(data, spec.held_out)
    train, validation = (labelled_rows(data, domains, split) for split in ("train", "validation"))
    chosen = choose_by_default(
        spec.method.name,
        train,
        validation,
        classes=data.classes,
        standardise=data.categorical is None,
        seed=spec.seed,
    )
    scores = dict(chosen.scores)
    for domain in data.domains:
        if domain.name in spec.held_out:
            test = labelled_rows(data, [domain], "test")
            scores[f"test/accuracy/{domain.name}"] = float(
                np.mean(chosen.predictor(test.x).argmax(1) == test.y)
            )
    loss = -chosen.predictor(train.x)[np.arange(len(train.y)), train.y].mean()
    times = {
        "seconds": round(time.perf_counter() - started, 2),
        "cpu_seconds": round(time.process_time() - cpu_started, 2),
    }
    return Record(
        spec=spec,
        steps=[1],
        scores={name: [round(value, 6)] for name, value in scores.items()},
        losses=[as_recorded(loss)],
        provenance=_provenance(data, torch.device("cpu"), "float32") | times,
        probes=chosen.probes,
    )


def _device_of(task: Task) -> torch.device:
    # A GPU that is named was tried before the sweep began. Now it may merely be full.
    device = torch.device(task.device if ":" in task.device else devices.find_devices(task.device)[0])
    devices.prepare(device)
    return device


def _data_of(task: Task, given: MultiDomainData | None, device: torch.device) -> MultiDomainData:
    spec = task.spec
    if given is None and task.build:
        given = task.build(spec)
    data = given or _build(spec.dataset, spec.model, spec.seed, device, data_root())
    if task.data not in (None, data.fingerprint, data.without_weights):
        raise UsageError("Its first stage was trained on another copy of the data. Run it with --fresh.")
    return preprocessed(data, spec.held_out)


def _provenance(data: MultiDomainData, device: torch.device, precision: str) -> dict[str, Any]:
    provenance = devices.environment(device) | {"precision": precision, "data": data.fingerprint}
    if data.altered:
        provenance["altered"] = data.altered
    return provenance


@lru_cache(maxsize=1)
def _build(dataset: Part, model: Part, seed: int, device: torch.device, root: Path) -> MultiDomainData:
    """A sweep runs one seed at a time, so a worker's next run mostly wants the same data from ``root``."""
    return load(dataset, model, seed, device)
