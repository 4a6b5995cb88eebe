"""Another version of a table: other data, another network, schedule or hyperparameters."""

import csv
import gc
import shlex
from dataclasses import replace
from inspect import signature

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from dgrepro import Store, Study, UsageError, notebook, plan, run, table
from dgrepro.cli import app
from dgrepro.data.registry import DATASETS
from dgrepro.experiments import EXPERIMENTS
from dgrepro.experiments.linear_methods import LINEAR_MODEL
from dgrepro.experiments.parameters import NETWORK_OPTIONS
from dgrepro.models.registry import NETWORKS
from dgrepro.runs.choices import list_hparams
from dgrepro.runs.study import cards_of
from dgrepro.spec import Options
from tests.support import add, made_up

USUAL = Study("drm/colored-mnist", methods="erm,drm", held_out="-90%", seeds=1)


@pytest.mark.parametrize("given", [{"lr": 3e-3}, {"lr": "3e-3"}, "lr=0.003", " lr = 3e-3, "])
def test_every_draw_gets_the_value_and_the_first_stage_is_reused(given):
    planned = plan(replace(USUAL, hparams=given))
    assert {s.method.options["lr"] for s in planned if s.method.name != "drm-extractor"} == {3e-3}
    assert {s.method.name for s in planned if Store().find(s)} == {"drm-extractor"}


def test_a_name_goes_only_to_the_rows_and_stages_that_have_it():
    study = replace(USUAL, hparams={"match_on": "pixels"})
    assert {s.method.name for s in plan(study) if Store().find(s)} == {"erm"}
    assert table(study).methods == ["erm", "drm-unchanged", "drm"]


def test_the_changed_row_is_labelled_unjudged_and_beside_the_shipped_one():
    usual = Study("matchdg/slab", methods="erm", seeds=3)
    study = replace(usual, hparams={"lr": 0.5})
    probes = {"source-accuracy": {"source 1": 1.0, "source 2": 1.0}}
    data = Store().find(plan(usual)[0]).provenance["data"]
    add(Store(), *(made_up(spec, test=[0.25], data=data, probes=probes) for spec in plan(study)))
    found = table(study)
    changed, beside = found.cell("erm", "target"), found.cell("erm-unchanged", "target")
    assert (changed.label, changed.estimate.mean, changed.verdict) == ("ERM (lr=0.5)", 25, "reduced")
    assert replace(beside, method="erm") == table(usual).cell("erm", "target")
    assert [row["variant"] for row in csv.DictReader(found.render("csv").splitlines())] == 3 * [""] + 3 * [
        "lr=0.5"
    ]


def test_the_command_in_a_caption_plans_the_same_runs():
    command = str(table(replace(USUAL, hparams="lr=3e-3,match_data=0.5"))).partition(
        "to fill it: dgrepro run"
    )[2]
    shown = CliRunner().invoke(app, ["table", *shlex.split(command.splitlines()[0])]).output
    assert "DRM (lr=0.003,match_data=0.5)" in shown


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"batchsize": 8}, "Did you mean 'batch_size'"),
        ({"mmd_gamma": 1}, "Unknown hyperparameter"),
        ("lr", "NAME=VALUE"),
        ("lr=0,003", "lr must be a number"),
        (3, "NAME=VALUE"),
        ("lr=1,lr=2", "twice"),
        ("lr=fast", "lr must be a number above 0"),
        ({"lr": float("nan")}, "lr must be a number above 0"),
        ({"lr": True}, "lr must be a number above 0"),
        ("batch_size=1.5", "whole number above 0"),
        ("batch_size=1e9", "at most 65,536"),
        ("weight_decay=-1", "0 or more"),
        ("unit_length=maybe", "True or False"),
        ("match_on=pixles", "pixels"),
        ("label_noise=0.1", "Did you mean 'data.label_noise'"),
        ("width=32", "Did you mean 'model.width'"),
        ("epochs=3", "Unknown hyperparameter 'epochs'"),
        ("data.label_noise=10", "from 0 to 1"),
        ("data.correlations=0.9,0.1", "3 numbers"),
        ({"data.correlations": 0.9}, "3 numbers"),
        ({"data.correlations": {0.95, 0.7, 0.1}}, "3 numbers"),
        ("backbone=Small_CNN", "Did you mean 'small-cnn'"),
        ("data.size=20", "14 or 28"),
        ("data.rows=3", "from 20"),
        ("model.width=12", "a multiple of 8"),
        ("steps=0", "from 1"),
    ],
)
def test_a_wrong_name_or_value_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        replace(USUAL, hparams=given)


def test_a_chapter_gives_each_table_the_names_that_it_has():
    names = "extensions/crossover-slab", "extensions/gap-dsprites"
    found = notebook.studies(*names, hparams="match_weight=2")
    assert [study.hparams for study in found.values()] == [{"match_weight": 2}, None]
    with pytest.raises(UsageError, match="Did you mean 'match_weight'"):
        notebook.studies(*names, hparams="match_wieght=2")


CHANGES = {"data.label_noise": 0.1, "data.correlations": (0.95, 0.7, 0.1), "model.width": 32, "steps": 2000}
AS_TEXT = "data.label_noise=0.1, data.correlations=(0.95, 0.7, 0.1),model.width=32,steps=2e3"


@pytest.mark.parametrize("given", [CHANGES, AS_TEXT])
def test_the_data_the_network_and_the_schedule_change_in_every_stage(given):
    study = replace(USUAL, hparams=given)
    assert {(spec.dataset.options, spec.model.options, spec.protocol.options) for spec in plan(study)} == {
        (
            Options({"size": 14, "label_noise": 0.1, "correlations": (0.95, 0.7, 0.1)}),
            Options({"width": 32}),
            Options({"steps": 2000, "checkpoint_every": 40}),
        )
    }
    assert table(study).methods == ["erm-unchanged", "erm", "drm-unchanged", "drm"]
    assert plan(study.unchanged) == plan(USUAL)


def test_a_studys_command_names_the_same_seeds_and_changes():
    study = replace(USUAL, seeds=[3, 7], hparams={**CHANGES, "lr": 0.01}, backbone="small-cnn")
    words = shlex.split(study.command)
    options = dict(zip(words[3::2], words[4::2], strict=True))
    assert plan(replace(USUAL, seeds=f"[{options['--seed']}]", hparams=options["--set"])) == plan(study)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_listed_value_is_accepted_and_is_the_unchanged_run(name):
    for scale in EXPERIMENTS[name].scales:
        usual = Study(name, scale=scale, seeds=1, draws=1)
        listed = list_hparams(usual)
        trains_networks = any(spec.model != LINEAR_MODEL for spec in plan(usual))
        assert ({"schedule", "method"} <= set(listed["part"])) == trains_networks
        assert "data" in set(listed["part"]) or "real-heart" in name  # that table has no options
        same = replace(usual, hparams=listed.loc[listed["part"] != "method", "value"].to_dict())
        assert (same.changes, plan(same)) == ("", plan(usual))


def test_a_change_to_the_network_or_the_schedule_leaves_logistic_regression_alone():
    usual = Study("extensions/real-heart", methods="erm,logistic", seeds=1, draws=1)
    linear = [spec for spec in plan(usual) if spec.model == LINEAR_MODEL]
    assert linear
    for change in ({"hparams": "model.width=8,steps=50"}, {"backbone": torch.nn.Flatten()}):
        changed = replace(usual, **change)
        assert [spec for spec in plan(changed) if spec in plan(usual)] == linear
        assert [bool(card.set_by_user) for card in cards_of(changed)] == [True, False]


def test_every_option_of_a_builder_or_a_network_can_be_set():
    """Columns set ``gap`` and ``angles``, ``resnet_dropout`` sets ``dropout``, and the size ``trimmed``."""
    for card in DATASETS.values():
        assert set(signature(card.build).parameters) - {"seed", "gap", "angles"} == set(card.options)
    for name, network in NETWORKS.items():
        parameters, options = signature(network).parameters, NETWORK_OPTIONS.get(name, {})
        assert set(parameters) - {"dropout", "trimmed"} == set(options)
        assert all(parameters[key].default == default for key, (default, _) in options.items() if default)


def test_what_the_columns_vary_cannot_be_set():
    assert "data.rows" not in list_hparams(Study("extensions/data-size")).index
    with pytest.raises(UsageError, match="Unknown hyperparameter"):
        Study("extensions/gap-colored-mnist", hparams={"data.correlations": (0.9, 0.7, 0.1)})


def test_the_list_shows_a_changed_studys_values():
    values = list_hparams(replace(USUAL, hparams={"steps": 200, "lr": 0.01}))["value"]
    assert values[["steps", "checkpoint_every", "lr", "batch_size"]].tolist() == ["200", "10", "0.01", "64"]


def test_a_shorter_schedule_switches_no_method_off():
    def only(name, **choices):
        return plan(Study(name, seeds=1, draws=1, **choices))[-1]

    irm = only("drm/colored-mnist", methods="irm", hparams="steps=100")
    assert (irm.method.options["irm_penalty_anneal_iters"], irm.protocol.options["checkpoint_every"]) == (
        10,
        5,
    )
    irm = only("matchdg/lenet", methods="irm", hparams="epochs=4")
    assert (irm.method.options["penalty_epoch"], irm.protocol.options["halve_after"]) == (1, (1, 2, 3))
    stated = only("drm/colored-mnist", methods="erm", hparams="steps=100,checkpoint_every=40")
    assert stated.protocol.options["checkpoint_every"] == 40


def test_each_phase_of_matchdg_has_its_own_length():
    study = Study(
        "matchdg/lenet", methods="matchdg", held_out="0", seeds=1, hparams="epochs=3,phase_1.epochs=10"
    )
    assert [dict(spec.protocol.options)["epochs"] for spec in plan(study)] == [10, 3]


def test_a_network_is_not_given_images_that_it_cannot_take():
    with pytest.raises(UsageError, match=r"data\.size must be 32"):
        Study("matchdg/lenet", hparams="data.size=28")
    assert Study("matchdg/lenet", hparams="data.size=28", backbone="small-cnn").hparams["data.size"] == 28
    larger = Study("matchdg/rotated-mnist-resnet", methods="erm", seeds=1, hparams="data.size=56")
    assert "trimmed" not in plan(larger)[0].model.options


def small_network(seed=0, channels=2):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Conv2d(channels, 4, 3), torch.nn.AdaptiveAvgPool2d(1))


def test_ones_own_backbone_is_trained_in_workers_and_found_again():
    usual = Study("drm/colored-mnist", scale="smoke", methods="erm,drm", held_out="-90%", seeds=1)
    study = replace(usual, backbone=small_network(), hparams="data.label_noise=0.1,steps=4")
    again = replace(usual, backbone=small_network(), hparams="data.label_noise=0.1,steps=4")
    assert plan(again) == plan(study) != plan(replace(study, backbone=small_network(seed=1)))
    del again
    gc.collect()  # the equal copy that has gone must not take the first one's place with it
    assert run(study, workers=1, device="cpu") == 3
    cell = table(study).cell("drm", "-90%")
    assert ("your backbone" in cell.label, list(cell.values), cell.verdict) == (True, [0], "reduced")
    assert {record.steps[-1] for record in cell.records} == {4}


@pytest.mark.parametrize(
    ("name", "choices", "message"),
    [
        ("drm/colored-mnist", {"backbone": small_network(channels=3)}, r"\(2, 2, 14, 14\)"),
        ("drm/colored-mnist", {"backbone": small_network(), "hparams": "model.width=32"}, "Unknown hyper"),
        ("drm/colored-mnist", {"backbone": 3}, "Module"),
        ("drm/pacs", {"backbone": small_network(channels=3)}, "scale='paper'"),
        ("matchdg/slab", {"backbone": "resnet18"}, "needs images"),
    ],
)
def test_a_backbone_that_cannot_be_trained_is_refused(name, choices, message):
    with pytest.raises(UsageError, match=message):
        Study(name, **choices)


def test_what_ones_own_backbone_cannot_do_is_not_planned():
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.torch.nn.Flatten())
    for module, has_maps in ((small_network(), True), (linear, False)):
        (spec,) = plan(Study("explanations/colored-mnist", methods="erm,arm", seeds=1, backbone=module))
        assert (spec.method.name, "attention" in spec.probes) == ("erm", has_maps)


def test_a_chapters_backbone_goes_to_the_tables_that_can_take_it(capsys):
    chosen = notebook.studies(
        "drm/colored-mnist", "drm/dsprites", backbone=small_network(), hparams="steps=9"
    )
    assert [study.changes for study in chosen.values()] == ["steps=9,your backbone", "steps=9"]
    assert "drm/dsprites keeps its network" in capsys.readouterr().err


@pytest.mark.slow
def test_one_of_timms_networks_is_trained_by_name_once_its_weights_are_here(no_data):
    import timm
    from safetensors.torch import save_file

    name = "test_resnet.r160_in1k"
    usual = Study("drm/pacs", scale="smoke", methods="erm", held_out="A", seeds=1)
    with pytest.raises(UsageError, match=f"dgrepro data get {name}"):
        replace(usual, backbone=name)
    with pytest.raises(UsageError, match="Did you mean 'test_resnet"):
        replace(usual, backbone="test_resnett")
    (no_data / "weights").mkdir(parents=True)
    save_file(
        timm.create_model(name, num_classes=0).state_dict(), no_data / "weights" / f"{name}.safetensors"
    )
    study = replace(usual, backbone=name, hparams="data.size=32,steps=2")
    assert run(study, workers=1, device="cpu") == 1
    assert (name in study.command, list(table(study).cell("erm", "A").values)) == (True, [0])


@pytest.mark.parametrize(
    ("name", "choices", "labelled"),
    [
        ("matchdg/matches-mnist", {"hparams": "epochs=4"}, {"erm"}),
        ("matchdg/matches-mnist", {"hparams": "checkpoint_every=2"}, {"erm"}),
        ("matchdg/rotated-mnist", {"hparams": "phase_1.epochs=4"}, {"matchdg"}),
        ("matchdg/slab", {"hparams": "lr=0.1"}, {"dann", "c-dann"}),
        ("drm/colored-mnist", {"methods": "erm", "hparams": "lr=0.001"}, {"erm"}),
        ("drm/colored-mnist", {"methods": "erm", "hparams": "lr=0.001", "draws": 1}, set()),
        ("extensions/balancing", {"methods": "drm,drm-plus", "hparams": "match_on=output"}, {"drm"}),
        ("matchdg/pacs-resnet18", {"scale": "paper", "methods": "erm", "hparams": "lr=0.01"}, {"erm"}),
    ],
)
def test_a_row_is_labelled_as_changed_just_if_its_runs_are_others(name, choices, labelled):
    study = Study(name, seeds=1, **choices)
    cells = table(study).cells
    assert {cell.method for cell in cells if cell.changed} == labelled
    assert bool(study.changes) == bool(labelled)
    changed_runs = set(plan(study)) ^ set(plan(study.unchanged))
    assert {spec.method.name for spec in changed_runs} - {"phase-1", "drm-extractor"} == labelled


def test_a_schedule_that_no_chosen_row_trains_on_cannot_be_set():
    with pytest.raises(UsageError, match="Unknown hyperparameter"):
        Study("matchdg/rotated-mnist", methods="erm", hparams="phase_1.epochs=4")
    with pytest.raises(UsageError, match=r"Did you mean 'phase_1\.epochs'"):
        Study("matchdg/matches-mnist", methods="phase-1", hparams="epochs=4")


@pytest.mark.parametrize(("network", "weights"), [("resnet50", "a1_in1k"), ("resnet18", "tv_in1k")])
def test_a_resnets_options_reach_phase_1_if_they_fit_its_network(network, weights):
    hparams = {"model.live_norm": False, "model.weights": f"{network}.a1_in1k"}
    phase_1 = plan(Study(f"matchdg/pacs-{network}", scale="paper", methods="matchdg", hparams=hparams))[0]
    assert phase_1.model.options == {"live_norm": False, "weights": f"resnet50.{weights}"}


@pytest.mark.parametrize(
    "given", ["0.95 0.7 0.1", "[0.95, 0.7, 0.1,]", "0.95/0.7/0.1", np.array([0.95, 0.7, 0.1], np.float32)]
)
def test_correlations_mean_the_same_however_they_are_typed(given):
    assert replace(USUAL, hparams={"data.correlations": given}).changes == "data.correlations=0.95,0.7,0.1"


def test_a_copy_of_a_study_keeps_every_value_that_was_given():
    narrow = Study("drm/colored-mnist", methods="erm", hparams={"model.width": 16})
    assert (narrow.changes, replace(narrow, scale="paper").changes) == ("", "model.width=16")
    named = replace(Study("drm/colored-mnist", methods="erm", backbone="small-cnn"), hparams={"lr": 0.01})
    assert {spec.model.name for spec in plan(named)} == {"small-cnn"}
    assert "backbone=small-cnn" in named.command
