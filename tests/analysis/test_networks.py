"""``dgrepro.trained``: the network that it returns must be the one that the table scored."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import dgrepro
from dgrepro import Store, Study, UsageError, plan, plugins, trained
from dgrepro.analysis import networks
from dgrepro.training.data import held_out_of
from dgrepro.training.run import execute
from dgrepro.training.task import Outcome, Task
from tests.support import CPU, data_of

SETTING = "-90%"


@pytest.fixture
def here(monkeypatch):
    """Retrain in this process, and list each time."""
    calls = []
    monkeypatch.setattr(networks, "in_a_worker", lambda call, *given: calls.append(given) or call(*given))
    return calls


def recorded(method, experiment="drm/colored-mnist", held_out=SETTING, **choices):
    study, store = (
        Study(experiment, scale="smoke", methods=method, held_out=held_out, seeds=1, **choices),
        Store(),
    )
    for spec in plan(study):
        winner = spec.first_stage[0] if spec.first_stage else None
        store.add(execute(Task(spec, winner, winner and store.own.partners(winner), device="cpu")))
    return study


def scores(net, study, method, setting=SETTING):
    """The network's accuracy on the held-out domain and loss in validation, and the table's."""
    cell = dgrepro.table(study).cell(method, setting)
    record, checkpoint = cell.chosen[0].record, cell.chosen[0].checkpoint
    data, held_out = data_of(Task(record.spec)), record.spec.held_out
    (test,) = held_out_of(data, held_out, "test", CPU).in_order()
    sources = held_out_of(data, [d.name for d in data.domains if d.name not in held_out], "validation", CPU)
    loss = np.mean([nn.functional.cross_entropy(net(b.x), b.y).item() for b in sources.in_order()])
    ours = 100 * (net(test.x).argmax(1) == test.y).double().mean().item(), loss
    return ours, (cell.values[0], record.scores["validation/loss"][checkpoint])


def files(home):
    return {f: f.read_bytes() for f in home.rglob("*") if f.is_file() and "cache" not in f.parts}


def test_a_users_method_is_retrained_once_in_a_worker_and_nothing_else_changes(home, monkeypatch):
    monkeypatch.setattr(plugins, "METHODS", {})

    @dgrepro.register("doubled")
    class Doubled(dgrepro.Method):
        def forward(self, x):
            return 2 * self.head(self.featurizer(x))

    study = recorded("drm+doubled")
    before, state = files(home), torch.get_rng_state()
    net = trained(study, "drm+doubled", SETTING)
    assert torch.equal(state, torch.get_rng_state())
    ours, theirs = scores(net, study, "drm+doubled")
    assert ours == pytest.approx(theirs, rel=1e-4)
    monkeypatch.delattr(networks, "in_a_worker")
    torch.testing.assert_close(trained(study, "drm+doubled", SETTING).state_dict(), net.state_dict())
    assert files(home) == before


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("method", "choices"),
    [
        ("erm", {"selection": "oracle-last", "draws": 2}),
        ("erm", {"hparams": {"lr": 0.02}}),
        ("drm", {}),
        ("mdsdi", {}),
        ("matchdg", {}),
    ],
)
def test_it_scores_what_the_table_shows(method, choices):
    study = recorded(method, **choices)
    net = trained(study, method, SETTING)
    ours, theirs = scores(net, study, method)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert not net.training
    assert type(net.featurizer) is nn.Sequential
    assert (type(net) is nn.Sequential) == (method != "mdsdi")


@pytest.mark.usefixtures("here")
def test_matchdgs_protocol_too():
    study = recorded("perfmatch", "matchdg/slab", "target")
    ours, theirs = scores(trained(study, "perfmatch", "target"), study, "perfmatch", "target")
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.usefixtures("here")
def test_swad_gives_its_average_and_not_the_checkpoint():
    study = recorded("erm,swad", hparams={"lr": 0.01})
    erm, swad = (trained(study, method, SETTING) for method in ("erm", "swad"))
    (accuracy, loss), (shown, at_checkpoint) = scores(swad, study, "swad")
    assert accuracy == pytest.approx(shown)
    assert loss != pytest.approx(at_checkpoint, rel=1e-3)
    assert not torch.equal(erm.head.weight, swad.head.weight)


def test_a_damaged_cache_and_lost_partners_are_made_again(here, home):
    study = recorded("drm")
    first = trained(study, "drm", SETTING)
    (file,) = (home / "cache" / "trained").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    shutil.rmtree(home / "partners")
    torch.testing.assert_close(
        trained(study, "drm", SETTING).state_dict(), first.state_dict(), rtol=0, atol=0
    )
    assert [task.partners is None for task, *_ in here] == [False, True]


@pytest.mark.usefixtures("here")
def test_it_says_when_the_record_cannot_be_repeated():
    study, store = recorded("erm"), Store()
    record = store.find(*plan(study))
    elsewhere = {
        **record.scores,
        "validation/accuracy": [a - 0.1 for a in record.scores["validation/accuracy"]],
    }
    store.add(Outcome(replace(record, provenance={**record.provenance, "data": "another"})))
    with pytest.raises(UsageError, match="another copy of the data"):
        trained(study, "erm", SETTING)
    store.add(Outcome(replace(record, scores=elsewhere)))
    with pytest.warns(UserWarning, match="validates at .* its record says"):
        trained(study, "erm", SETTING)


@pytest.mark.usefixtures("no_data")
@pytest.mark.parametrize(
    ("scale", "arguments", "cause"),
    [
        ("smoke", ("ern", SETTING), "Did you mean 'erm'"),
        ("smoke", ("erm", "average"), "Unknown setting"),
        ("smoke", ("t3a", SETTING), "It starts from 'erm'"),
        ("smoke", ("erm", SETTING), "to fill it: dgrepro run"),
        ("laptop", ("erm", SETTING, 99), "it has the seeds 0, 1"),
        ("laptop", ("erm", SETTING), "dgrepro data get mnist"),
    ],
)
def test_refusals(scale, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        trained(Study("drm/colored-mnist", scale=scale, methods="erm,t3a"), *arguments)
