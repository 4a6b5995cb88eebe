"""Estimates of work, time and memory. How near the times come is for tests/benchmarks/estimates.py."""

import re
import sys
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from dgrepro import Study, dry_run, plan
from dgrepro.experiments.linear_methods import LINEAR_MODEL
from dgrepro.experiments.methods import FIRST_STAGES
from dgrepro.models.backbones import RESNET_FEATURES as FEATURES
from dgrepro.runs import estimate, progress
from dgrepro.runs.estimate import StepTimer, most_memory, work_of
from dgrepro.runs.store import shipped_records
from dgrepro.spec import Part, robustdg
from dgrepro.training import run as training
from dgrepro.training.task import Pace, Task, read_pace, write_pace
from tests.support import EVERY_METHOD, SMOKE

CMNIST = Study("drm/colored-mnist", methods="erm,drm", seeds=1)
SLAB = plan(Study("matchdg/slab", methods="erm"))


@pytest.fixture
def hasty(monkeypatch):
    """Every step counts as slow, so the timer tries only the smallest."""
    monkeypatch.setattr(estimate, "_TIMED_SECONDS", 1e-9)


def test_the_steps_foreseen_are_near_those_of_every_shipped_run():
    # A logistic regression is one fit, and takes no steps.
    records = [r for r in shipped_records() if not r.diverged and r.spec.model != LINEAR_MODEL]
    ratios = {record.spec: work_of(record.spec).steps / record.steps[-1] for record in records}
    assert [str(spec) for spec, ratio in ratios.items() if ratio <= 0.75] == []
    # An estimate counts the official data's rows, and our copy of NIH has under half of those that it takes.
    too_high = {spec.dataset.name for spec, ratio in ratios.items() if ratio >= 1.25}
    assert too_high <= {"two-hospital-xrays"}


@pytest.mark.parametrize("architecture", FEATURES)
def test_a_frozen_backbones_width_is_known_without_torch(architecture):
    assert work_of(plan(Study(f"matchdg/pacs-{architecture}", seeds=1))[0]).shape == (FEATURES[architecture],)


@pytest.mark.parametrize("protocol", SMOKE)
def test_every_method_can_be_timed(protocol, monkeypatch):
    experiment, held_out = SMOKE[protocol]
    methods = [name for own, name in EVERY_METHOD if own == protocol]
    planned = {
        s.id: s for s in plan(Study(experiment, scale="smoke", methods=methods, held_out=held_out, seeds=1))
    }
    monkeypatch.setattr(estimate, "_TIMED_SECONDS", 1.5)
    monkeypatch.setattr(estimate, "_SLOW_SECONDS", 1.5)
    stepped = []

    def step(self, trainer):
        trainer.advance(1, 1)
        stepped.append(trainer.spec.method.name)
        return 1

    monkeypatch.setattr(StepTimer, "_step_seconds", step)
    timed = StepTimer(planned, "cpu", "auto", count().__next__)
    assert all(timed.seconds(spec) > 0 for spec in planned.values())
    names = {spec.method.name for spec in planned.values()}
    assert set(stepped) == names - {*FIRST_STAGES, "phase-1-perfect"}


@pytest.mark.parametrize(
    ("timings", "step"),
    [
        ({2: 0.1, 8: 0.22}, 0.22 + 0.02 * 56),
        ({2: 0.3, 8: 0.42}, 0.42 + 0.02 * 56),  # updating many weights costs the same on any batch
        ({2: 1.5}, 1.5 * 32),
    ],
)
def test_a_slow_networks_time_is_extrapolated_from_small_batches(monkeypatch, timings, step):
    monkeypatch.setattr(StepTimer, "_trainer", lambda self, spec, work: spec.method.options["batch_size"])
    monkeypatch.setattr(StepTimer, "_step_seconds", lambda self, size: timings[size])
    monkeypatch.setattr(StepTimer, "_scoring_seconds", lambda self, size: 0.001)
    spec = plan(Study("drm/colored-mnist", scale="paper", methods="drm", held_out="-90%", seeds=1, draws=1))[
        -1
    ]
    steps, rows = 5001 * 2 * step, 51 * 2 * 4666 + 2.5 * 18667
    assert StepTimer({}, "cpu", "auto").seconds(spec) == pytest.approx(steps + rows / 1000)


def test_memory_counts_the_activations_of_the_largest_batch_and_needs_no_data():
    (spec,) = plan(Study("drm/colored-mnist", methods="erm", held_out="-90%", seeds=1, draws=1))

    def with_batch(size):
        return replace(spec, method=replace(spec.method, options={**spec.method.options, "batch_size": size}))

    more = most_memory([spec, with_batch(20_000)], "cpu", "float32") - most_memory(
        [with_batch(10_000)], "cpu", "float32"
    )
    # The input; each ReLU's output; each group norm's but the last, and its statistics; in 4 bytes each.
    a_row = 4 * (2 * 14**2 + 2 * 16 * 14**2 + 5 * 32 * 7**2 + 4 * 2 * 8)
    assert more == 2 * 10_000 * a_row


@pytest.mark.slow
def test_a_pretrained_network_is_estimated_without_its_weights(hasty, no_data):
    (spec,) = plan(Study("drm/pacs", scale="paper", methods="erm", held_out="A", seeds=1, draws=1))
    assert 8e9 < most_memory([spec], "cpu", "float32") < 12e9
    small = replace(spec, dataset=Part("pacs", {"size": 32}))
    assert StepTimer({}, "cpu", "auto").seconds(small) > 0


@pytest.mark.usefixtures("inline", "hasty")
def test_a_dry_run_names_runs_data_time_and_device_and_writes_nothing(home, no_data):
    text = dry_run(CMNIST, fresh=True, workers=3, device="cpu")
    assert "18 of 18 runs are to be trained afresh" in text
    assert "erm on colored-mnist without +90%, seed 0" in text
    assert "6 drm-extractor, 6 erm, 6 drm" in text
    assert "dgrepro data get mnist" in text
    assert re.search(r"on this machine, 3 at a time \(.* CPU, ", text)
    assert "frozen backbone" not in text
    assert "leaves out the frozen backbone" in dry_run(Study("matchdg/pacs-resnet18", seeds=1), fresh=True)
    assert not list(home.iterdir())


def test_a_dry_run_beside_a_sweep_that_fills_the_gpu_still_lists_the_runs(inline, monkeypatch):
    monkeypatch.setattr(StepTimer, "seconds", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.")))
    text = dry_run(CMNIST, fresh=True, device="cpu")
    assert ("18 of 18 runs" in text, "Time: unknown, since memory ran out" in text) == (True, True)


@pytest.fixture
def clock(monkeypatch):
    time = SimpleNamespace(now=0)
    time.monotonic = lambda: time.now
    monkeypatch.setattr(progress, "time", time)
    return time


def test_a_days_progress_is_a_few_lines_whose_estimate_follows_the_real_pace(home, clock, capsys):
    report = progress.Progress(home / "log")
    report.finished(SLAB[0], 60.0)
    longer = replace(SLAB[1], protocol=robustdg(200))
    for clock.now in range(5, 86400, 5):
        report.tick([longer] * 20, [], workers=2)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "1 of 21 runs done in 15 s; about 20 min left"
    assert 24 < len(lines) == len((home / "log").read_text().splitlines()) < 200


def test_before_any_run_ends_the_time_left_comes_from_those_in_flight(home, clock, capsys):
    report, waiting = progress.Progress(home / "log"), [*SLAB[1:3], plan(CMNIST)[0]]
    for clock.now in (15, 30):
        report.tick(waiting, [(SLAB[0], 0)], workers=1)
        write_pace(SLAB[0], Pace(whole=600, left=120))
    assert capsys.readouterr().err.splitlines() == [
        "0 of 4 runs done in 15 s",
        "0 of 4 runs done in 30 s; about 22 min left, besides 1 whose network is not timed yet",
    ]


@pytest.mark.parametrize(("takes_input", "in_place"), [(True, True), (False, False)])
def test_progress_is_one_line_in_jupyterlab_and_sparse_under_papermill(
    takes_input, in_place, home, clock, capsys, monkeypatch
):
    kernel = SimpleNamespace(parent_header={"content": {"allow_stdin": takes_input}})
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: kernel))
    report = progress.Progress(home / "log")
    for clock.now in range(1, 21):
        report.tick(SLAB[:2], [], workers=1)
    report.say("Done.")
    shown = "".join(capsys.readouterr())
    assert (shown.count("\r"), shown.count("\n")) == ((21, 1) if in_place else (0, 2))
    assert len(shown.splitlines()[-1]) == len("0 of 2 runs done in 20 s" if in_place else "Done.")
    assert len((home / "log").read_text().splitlines()) == 2


def test_a_run_tells_its_pace_at_each_checkpoint_and_clears_it_at_the_end(monkeypatch):
    spec, told = plan(Study("matchdg/slab", scale="smoke"))[0], []
    monkeypatch.setattr(
        training, "write_pace", lambda *what: (write_pace(*what), told.append(read_pace(spec)))
    )
    training.execute(Task(spec, device="cpu"))
    assert [pace and round(pace.left / pace.whole, 6) for pace in told] == [0.6, 0.4, 0.2, 0, None]
