import json
from dataclasses import replace

import pytest

from dgrepro.record import Record
from dgrepro.spec import Part, RunSpec, checkpoint_steps, domainbed
from dgrepro.streams import seed_hash

SPEC = RunSpec(
    Part("colored-mnist", {"size": 14}),
    ("-90%",),
    Part("erm", {"lr": 0.001, "batch_size": 64, "weight_decay": 0.0}),
    Part("domainbed", {"steps": 801, "checkpoint_every": 40}),
    Part("mnist-cnn", {"width": 16}),
    seed=0,
)


def test_ids_last():
    # Stored records are found by this hash. If it changes, every one of them is lost.
    assert SPEC.id == "81f86e89ad4038ad"


def test_spelling_order_and_probes_leave_the_id_alone():
    respelt = Part("erm", {"weight_decay": 0, "batch_size": 64.0, "lr": 1e-3})
    assert replace(SPEC, method=respelt).with_probes("test-curve").id == SPEC.id


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"held_out": ("+80%",)},
        {"first_stage": ("abc",)},
        {"model": Part("mnist-cnn", {"width": 8})},
        *({name: replace(getattr(SPEC, name), revision=2)} for name in ("dataset", "method", "protocol")),
    ],
)
def test_whatever_changes_training_changes_the_id(change):
    assert replace(SPEC, **change).id != SPEC.id


def test_a_spec_cannot_be_changed():
    with pytest.raises(TypeError):
        SPEC.method.options["lr"] = 1


def test_a_record_survives_being_stored():
    spec = replace(SPEC, dataset=Part("x", {"angles": (0, 15)}), first_stage=("a",), probes=("pairs",))
    record = Record(
        spec, [1, 2], {"validation/accuracy": [0.5, None]}, [0.7], {"data": ""}, True, "a", {"pairs": [1]}
    )
    assert Record.from_line(record.to_line()) == record


def test_a_record_whose_spec_was_edited_is_not_read():
    body = json.loads(Record(SPEC, [1], {"validation/accuracy": [0.5]}, [], {"data": ""}).to_line())
    body["spec"]["seed"] = 5
    with pytest.raises(ValueError, match="damaged"):
        Record.from_line(json.dumps(body))


def test_checkpoints_are_domainbeds():
    assert checkpoint_steps(domainbed(5001, 100)) == [step + 1 for step in range(0, 5001, 100)]
    assert checkpoint_steps(domainbed(11, 4)) == [1, 5, 9, 11]


def test_the_hash_is_domainbeds():
    assert (seed_hash(0, 0), seed_hash(0, 1), seed_hash(1, 0)) == (894182419, 1514274641, 785910682)
    assert seed_hash("VLCS", "ERM", [1, 2], 1, 0) == 360234358
