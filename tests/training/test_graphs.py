from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from dgrepro.data.base import Corpus, consecutive_domains
from dgrepro.data.turned import Turned
from dgrepro.methods import OBJECTIVES, objective
from dgrepro.spec import Part, RunSpec, domainbed
from dgrepro.training import examples, graphs
from dgrepro.training.device import prepare
from dgrepro.training.loop import Trainer
from dgrepro.training.run import execute, first_losses
from tests.support import EVERY_METHOD, results, smoke_task
from tests.training.test_no_sync import CPU, batches, new_method, with_extras

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda:0")
NAMES = {kind: (protocol, name) for protocol, known in OBJECTIVES.items() for name, kind in known.items()}


@pytest.mark.parametrize("kind", sorted(graphs.STEADY, key=NAMES.get))
def test_a_steady_method_reads_no_step_draws_nothing_and_keeps_its_tensors(kind):
    method = new_method(kind, *NAMES[kind], CPU)
    del method.step, method.rng
    before = method.state_dict(keep_vars=True)
    method.update(with_extras(*batches(CPU, 1)))
    assert [name for name, t in method.state_dict(keep_vars=True).items() if t is not before[name]] == []


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(replay(graph)))
    return calls


@needs_cuda
@pytest.mark.parametrize(("protocol", "method"), EVERY_METHOD)
def test_on_cuda_a_method_starts_like_the_cpu_and_graphs_change_nothing(
    protocol, method, replays, monkeypatch
):
    task = smoke_task(protocol, method)
    on_card = replace(task, device="cuda:0", precision="float32")
    record = execute(on_card).record
    assert bool(replays) == (objective(protocol, task.spec.method.name) in graphs.STEADY)
    assert not record.diverged
    if method not in ("sagnet", "rsc", "mdsdi"):
        assert record.losses[0] == pytest.approx(first_losses(task)[0][0], rel=0.02, abs=1e-3)
    monkeypatch.setattr(graphs, "LARGEST", 0)
    assert results(execute(on_card).record) == results(record)


@cache
def noise(shape):
    rng = np.random.RandomState(0)
    x = rng.randint(256, size=(48, *shape), dtype=np.uint8)
    return Corpus(x, rng.randint(2, size=48), 2, consecutive_domains(["a", "b"], (16, 8, 0)), "")


@needs_cuda
@pytest.mark.parametrize(
    ("model", "shape", "precision"),
    [
        (Part("mnist-cnn", {"width": 64}), (2, 28, 28), "bfloat16"),
        (Part("lenet", {"scaling": "mnist"}), (1, 32, 32), "float32"),
        (Part("scratch-resnet18", {"scaling": "mnist"}), (1, 64, 64), "bfloat16"),
        (Part("resnet18", {"weights": None}), (3, 64, 64), "bfloat16"),
        (Part("feature-mlp", {"width": 256}), (512,), "float32"),
    ],
)
def test_on_cuda_graphs_change_no_networks_weights(model, shape, precision, replays, monkeypatch):
    def trained():
        method = Part("erm", {"lr": 1e-3, "weight_decay": 1e-4, "batch_size": 4, "resnet_dropout": 0.5})
        spec = RunSpec(Part("noise"), (), method, domainbed(11, 5), model, seed=0)
        trainer = Trainer(spec, examples.sources_of(noise(shape), (), CUDA), None, precision)
        for segment in range(3):
            trainer.advance(segment)
            trainer.validate(segment)
        return trainer.method.state_dict()

    prepare(CUDA)
    replayed = trained()
    monkeypatch.setattr(graphs, "LARGEST", 0)
    torch.testing.assert_close(replayed, trained(), rtol=0, atol=0)
    assert len(replays) == 8


@pytest.mark.parametrize("device", [CPU, pytest.param(CUDA, marks=needs_cuda, id="cuda")])
def test_images_that_fit_are_read_once_and_the_same_as_streamed_ones(device, monkeypatch):
    data, reads, read = noise((1, 8, 8)), [], Turned.__getitem__
    data = replace(data, x=Turned(data.x[:, 0], np.linspace(0, 90, 48), 16, 16))
    monkeypatch.setattr(Turned, "__getitem__", lambda x, rows: reads.append(len(rows)) or read(x, rows))

    def twice(room):
        monkeypatch.setattr(examples, "room_for_images", lambda device: room)
        train = examples.sources_of(data, (), device).train
        return torch.cat([batch.x for _ in range(2) for batch in train.in_order()])

    assert torch.equal(twice(32 * 16**2), twice(32 * 16**2 - 1))
    assert reads == [32, 16, 16, 16, 16]
