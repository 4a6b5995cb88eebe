"""The chapters on DRM, on made-up records that hide the shipped ones."""

import re
from dataclasses import replace

import pytest

from dgrepro import Store, Study, plan
from dgrepro.notebook.outputs import NOT_BORNE_OUT
from tests.chapters import captions, execute, numbers, sentences, text_of
from tests.support import add, made_up

HARD = {"held_out": "-90%", "seeds": 3}
FULL_SIZE_DRM = Study("drm/colored-mnist", scale="paper", methods="drm", held_out="-90%", draws=1)
pytestmark = pytest.mark.usefixtures("figure_rows")


def fill(study, percent, probes=None):
    """Each seed adds a point to ``percent``. DRM loses 20 under training-domain validation."""
    store = Store(shipped=False)
    for spec in plan(study):
        score = ((percent(spec) if callable(percent) else percent) + spec.seed) / 100
        balanced = {"balanced-validation/accuracy": [0.5, 0.6]} if spec.first_stage else {}
        oracle = {f"test-validation/accuracy/{name}": [None, 0.5] for name in spec.held_out}
        test = [max(score - 0.2, 0) if balanced else score, score]
        record = made_up(spec, [0.9, 0.55], test, probes=probes, **balanced, **oracle)
        add(store, replace(record, winner=next(iter(spec.first_stage), None)))


def read(chapter, **parameters):
    return execute(chapter, train=False, **parameters)


@pytest.mark.parametrize(
    ("chapter", "study", "percent", "value"),
    [
        ("colored-mnist", FULL_SIZE_DRM, 5, "6.0"),
        ("colored-mnist", Study("drm/colored-mnist", methods="drm", held_out="-90%"), 5, "9.5"),
        ("drm-controls", Study("extensions/objectives", methods="drm"), 70, "72.0"),
        ("correlation-shift", Study("extensions/search-dsprites", methods="drm"), 5, "8.5"),
        ("correlation-shift", Study("drm/dsprites", methods="erm"), 60, "64.5"),
        ("domainbed", Study("drm/rotated-mnist", methods="drm"), 80, "-10.4"),
        ("why-drm", Study("extensions/why-drm-colored-mnist", methods="drm"), 30, "32.0"),
        ("balancing", Study("extensions/balancing-noise", methods="xrm"), 90, "77.1"),
        ("crossover", Study("extensions/crossover-rotated-mnist", methods="drm"), 95, "+13.6"),
    ],
)
def test_an_answer_is_withheld_when_the_records_say_otherwise(chapter, study, percent, value):
    fill(study, percent)
    few = {"methods": "erm,drm"} if chapter in ("correlation-shift", "domainbed") else {}
    (answer,) = sentences(read(chapter, **few), kind="answer", holds=False)
    assert answer.startswith(NOT_BORNE_OUT)
    assert value in numbers(answer)


@pytest.mark.parametrize("chapter", ["drm-controls", "explanations", "balancing", "crossover"])
def test_without_records_a_chapter_claims_nothing_and_gives_commands(chapter):
    outputs = read(chapter, scale="smoke")
    assert not sentences(outputs, holds=True)
    assert "dgrepro run " in text_of(outputs)
    assert "), paper scale" not in text_of(outputs)  # not even the whole schedule, which takes hours


def test_one_seed_and_draw_of_colored_mnist_is_three_runs():
    assert re.search(r"\b3 runs\b", text_of(read("colored-mnist", seeds=1, draws=1, held_out="-90%")))


@pytest.mark.parametrize(("percent", "holds"), [(57, True), (12, False)])
def test_one_seed_bears_the_answer_out_only_if_drm_leaves_the_shortcut(percent, holds):
    one = {"seeds": 1, "draws": 1, "held_out": "-90%"}
    fill(Study("drm/colored-mnist", methods="drm", **one), percent)
    (answer,) = sentences(read("colored-mnist", **one), kind="answer", holds=holds)
    assert f"{percent}.0" in numbers(answer)


def test_a_changed_version_gets_an_answer_from_its_own_runs():
    version = {"seeds": 1, "draws": 1, "held_out": "-90%", "hparams": {"data.label_noise": 0.1}}
    study = Study("drm/colored-mnist", methods="erm,drm", **version)
    fill(study, lambda spec: 40 if spec.method.name == "erm" else 75)
    (answer,) = sentences(read("colored-mnist", **version), kind="answer", holds=True)
    assert numbers(answer) == ["-90", "75.0", "40.0", "+35.0", "0.1"]


def test_partners_are_those_of_the_winning_first_stage():
    study = Study("drm/colored-mnist", scale="smoke", methods="drm", draws=2, **HARD)
    fill(study, 60, {"partners": {"same spurious": 0.9, "same true-class": 0.5, "used": 0.25}})
    store, specs = Store(shipped=False), plan(study)
    losers = {spec.first_stage[1] for spec in specs if spec.first_stage}
    other = {"partners": {"same spurious": 0.1, "same true-class": 0.1, "used": 0.1}}
    add(store, *(made_up(spec, probes=other) for spec in specs if spec.id in losers))
    shown = text_of(read("colored-mnist", scale="smoke", draws=2, **HARD))
    assert "-90%,90.0 ± 0.0,90.0 ± 0.0,50.0 ± 0.0,25.0 ± 0.0" in shown


def test_a_run_is_read_at_both_selected_checkpoints_and_at_the_last():
    full = replace(FULL_SIZE_DRM, seeds=1)
    balanced = {"balanced-validation/accuracy": [0.5, 0.7, 0.6]}
    add(Store(), *(made_up(spec, [0.8, 0.7, 0.6], [0.1, 0.66, 0.37], **balanced) for spec in plan(full)))
    assert "DRM,full size,0,66.0,2,10.0,1,37.0" in text_of(read("drm-controls"))


def test_the_table_of_validation_rules_reads_each_rule_s_own_checkpoint():
    balanced = {"balanced-validation/accuracy": [0.5, 0.7, 0.6]}
    runs = [made_up(spec, [0.8, 0.7, 0.6], [0.1, 0.66, 0.37], **balanced) for spec in plan(FULL_SIZE_DRM)]
    add(Store(), *runs)
    assert ",DRM,66.0 ± 0.0,10.0 ± 0.0,37.0 ± 0.0,3" in text_of(read("why-drm"))


@pytest.mark.parametrize(
    ("chapter", "primary", "percent", "mean"),
    [
        ("colored-mnist", FULL_SIZE_DRM, 53, "54.0"),
        ("correlation-shift", Study("extensions/search-dsprites", methods="drm"), 53, "56.5"),
    ],
)
def test_the_primary_estimate_leads_even_when_it_is_the_lowest(chapter, primary, percent, mean):
    fill(primary, percent)
    outputs = read(chapter, methods="erm,drm")
    (answer,) = sentences(outputs, kind="answer")
    assert next(number for number in numbers(answer) if number != "-90") == mean
    assert re.search(rf"(?m)^Published,.*\n.*\(primary\).*?,{mean} ±", text_of(outputs))


def test_frozen_features_of_pacs_are_no_part_of_the_answer_on_diversity_shift():
    before = sentences(read("domainbed", methods="erm,drm"), kind="answer", holds=True)
    fill(Study("drm/pacs", methods="drm"), 5)
    assert before
    assert sentences(read("domainbed", methods="erm,drm"), kind="answer", holds=True) == before


@pytest.mark.parametrize(("chapter", "dataset"), [("correlation-shift", "3dshapes"), ("domainbed", "vlcs")])
def test_an_unrun_table_is_shown_at_the_scale_of_the_commands_above_it(chapter, dataset):
    tables = [output.data.get("text/plain", "") for output in read(chapter, methods="erm")]
    (unrun,) = (text for text in tables if text.startswith(f"drm/{dataset}"))
    assert re.findall(r"--scale (\w+)", unrun) == ["paper"]


def test_pictures_are_not_set_beside_the_accuracy_of_another_checkpoint():
    ruled, usual = read("explanations", selection="validation"), read("explanations")
    assert sentences(ruled) == sentences(usual)
    assert "selection" in ruled[-1].data["text/plain"]  # what it prints


def test_theorem_3_leaves_what_was_worked_out_on_paper_and_needs_no_record():
    outputs = read("why-drm", scale="smoke")
    assert len(sentences(outputs, holds=True)) == 1
    rows = text_of(outputs).partition("if independent\n")[2].splitlines()[:3]
    known = [(50, 50), (74, 58.64), ((90 + 9 * 90 / 89) / 2, 10)]
    for row, (after, independent) in zip(rows, known, strict=True):
        derived, *simulated = map(float, row.split(",")[-3:])
        assert derived == pytest.approx(after)
        assert simulated == pytest.approx([after, independent], abs=1)


@pytest.mark.parametrize(("percent", "result"), [(68.9, "missed,-1.1 ± 0.0"), (69.1, "met,-0.9 ± 0.0")])
def test_a_goal_is_judged_by_the_mean(percent, result):
    fill(Study("extensions/balancing", methods="erm"), 70)
    fill(Study("extensions/balancing", methods="drm-plus"), percent, {"correction": {"applied": True}})
    assert f",{result},worst: Colored MNIST" in text_of(read("balancing"))


@pytest.mark.parametrize(("irm", "drawn"), [(59, False), (61, True)])
def test_a_collapsed_row_leaves_the_plot_with_a_word_and_stays_in_the_table(irm, drawn, figure_rows):
    choices = {"scale": "smoke", "methods": "erm,irm,coral", "seeds": 1}
    fill(Study("drm/rotated-mnist", **choices), lambda spec: irm if spec.method.name == "irm" else 90)
    outputs = read("domainbed", **choices)
    # Rotated MNIST alone has records, so the last figure is its own.
    assert figure_rows[-1] == (["ERM", "IRM", "CORAL"] if drawn else ["ERM", "CORAL"])
    assert ("IRM" in captions(outputs)[-1]) == (not drawn)
    assert f"{irm}.0 [97.7]" in text_of(outputs)
