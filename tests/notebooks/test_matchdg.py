"""The MatchDG chapters, from made-up records whose right answers are plain."""

import csv
import re
from dataclasses import replace

import pytest

from dgrepro import Store, Study, UsageError, notebook, plan, table
from tests.chapters import captions, execute, numbers, sentences, text_of
from tests.support import add, made_up

FIVE = "15/30/45/60/75"
PICTURES = {"images": [[[[[0]]]] * 2] * 3, "domains": ["15", "75"], "right": [True, False]}
pytestmark = pytest.mark.usefixtures("figure_rows")


def fill(*studies, percent=lambda spec: 50, normed=True, early=lambda spec: True):
    """Three seeds, each of which adds a point. The oracle adds 5, and running statistics take 20."""
    store = Store()
    for spec in plan(*(replace(study, seeds=3) for study in studies)):
        score = (percent(spec) + spec.seed) / 100
        quality = {"overlap": score / 2, "top-10 overlap": score, "mean rank": 300 * (1 - score)}
        probes = {"match-quality": quality, "match-pictures": PICTURES}
        probes["source-accuracy"] = {"source 1": 1.0, "source 2": 0.96}
        running = {f"running-test/accuracy/{name}": [score - 0.2, None] for name in spec.held_out if normed}
        validation = [0.9, 0.8] if early(spec) else [0.8, 0.9]
        record = made_up(spec, validation, [score, min(score + 0.05, 1)], probes=probes, **running)
        add(store, replace(record, winner=next(iter(spec.first_stage), None)))


def erm_leads(spec):
    return 60 if spec.method.name == "erm" else 50


def read(chapter, **parameters):
    return execute(chapter, train=False, seeds=3, **parameters)


def says(outputs, values, *, holds):
    """Whether a sentence whose condition ``holds``, or fails, has these numbers one after another."""
    return any(f" {values} " in f" {' '.join(numbers(text))} " for text in sentences(outputs, holds=holds))


def rows_of(outputs):
    return text_of(outputs).splitlines()


def test_an_aligning_method_gets_no_credit_for_its_batches():
    study = Study("matchdg/slab", methods="erm,dann,mmd,coral,randmatch,c-dann,c-mmd,c-coral,perfmatch")
    percents = {"erm": 50, "dann": 45, "c-dann": 45, "c-mmd": 45, "perfmatch": 80}
    control = replace(study, methods="pooled-erm")
    fill(study, control, percent=lambda spec: percents.get(spec.method.name, 60), normed=False)
    outputs = read("slab")
    assert says(outputs, "81.0 2.5 51.0 2.5 +30.0 0.0 +20.0 0.0", holds=True)  # both scores, and both gains
    assert says(outputs, "+10.0 0.0 0.0", holds=True)  # the batches' gain, and the penalties'
    assert "MMD,+10.0 ± 0.0,+0.0 ± 0.0" in rows_of(outputs)
    fill(control, normed=False)  # now the penalties do make the gap
    assert says(read("slab"), "+30.0 0.0", holds=False)


def test_a_published_figure_is_set_against_each_rule():
    fill(Study("matchdg/slab", methods="erm"), percent=lambda spec: 57, normed=False)
    rows = rows_of(read("slab", methods="erm"))
    # Ours are 58 and 63, ± 2.5. The report prints 64.6, and the ICML paper 57.6.
    assert {"Jiles and Chakraborty,source validation,6.6,0", "Jiles and Chakraborty,oracle,1.6,1"} <= set(
        rows
    )
    assert {"ICML paper,source validation,0.4,1", "ICML paper,oracle,5.4,0"} <= set(rows)


def test_rotations_pairs_the_networks_by_seed_and_withholds_a_lead_that_is_not_there():
    names = "matchdg/rotated-mnist", "matchdg/rotated-mnist-resnet"
    small, resnet = (Study(name, methods="erm,matchdg", held_out="30/45") for name in names)
    fill(small, percent=erm_leads)
    fill(resnet, percent=lambda spec: erm_leads(spec) + 7)
    store = Store()
    for spec in plan(Study("extensions/resnet-size", methods="erm")):
        add(store, made_up(spec, [0.9], [(70 + spec.seed) / 100]))
    outputs = read("rotations", methods="erm,matchdg", held_out="30/45")
    assert says(outputs, "-10.0 0.0 12.0", holds=False)  # our gain, and the published one
    assert any(row.startswith("ERM,+7.0 ± 0.0,+3.0") for row in rows_of(outputs))
    assert f'"{small.title}",30/45,ERM,+5.0 ± 0.0,-20.0 ± 0.0' in rows_of(outputs)
    assert "not judged" in text_of(outputs)


def test_rotations_averages_over_all_splits_and_notices_runs_at_the_published_size():
    def percent(spec):  # one split of the twelve has all of MatchDG's gain
        is_best_split = spec.dataset.name == "turned-fashion" and spec.held_out == ("0", "15", "30")
        return 74 if is_best_split and spec.method.name == "matchdg" else 50

    names = [f"matchdg/{kind}-{key}" for kind in ("rotated", "angles") for key in ("mnist", "fashion")]
    fill(*(Study(name, methods="erm,matchdg") for name in names), percent=percent)
    full_size = Study("matchdg/rotated-mnist", scale="paper", methods="erm,perfmatch", held_out="30/45")
    fill(full_size, percent=lambda spec: 59 if spec.method.name == "erm" else 79)
    outputs = read("rotations", methods="erm,matchdg,perfmatch")
    rows = {tuple(row[:2]): row[2:] for row in csv.reader(rows_of(outputs))}
    assert rows["all 12 splits", "ours"][:3] == ["51.0 ± 2.5", "53.0 ± 2.5", "+2.0 ± 0.0"]
    assert rows["MNIST's six", "ours"][2] == "+0.0 ± 0.0"
    assert rows["Fashion-MNIST's six", "ours"][2] == "+4.0 ± 0.0"
    # Table 2 prints gains of 2.5, 8.4 and 12.0 on MNIST, and 4.0, 7.7 and 2.8 on Fashion-MNIST.
    assert float(rows["Table 2's six", "published"][2]) == pytest.approx(37.4 / 6)
    assert list(filter(None, rows["ResNet-18, 224 px", "60.0 ± 2.5"])) == ["80.0 ± 2.5", "+20.0 ± 0.0", "3"]
    assert says(outputs, "60.0 2.5 60.0 +20.0 0.0 20.4", holds=True)  # ERM and the gain, ours and theirs
    assert says(outputs, "224 80.0 2.5", holds=False)  # its interval reaches over 2 points below 80.4


def test_match_metrics_are_not_called_accuracy():
    fill(*(Study(f"matchdg/matches-{key}") for key in ("mnist", "fashion")), percent=erm_leads)
    outputs = read("match-quality")
    assert says(outputs, "26 26 30 30", holds=False)  # phase 1's overlaps, then ERM's
    assert numbers(captions(outputs)[1]) == ["1", "2"]  # right matches, of those pictured
    assert "ccuracy" not in text_of(outputs)


def test_match_metrics_have_no_value_under_another_rule():
    assert not sentences(read("match-quality", selection="oracle-best"), holds=True)


def test_lenet_counts_the_hard_angles_apart():
    def percent(spec):  # the report prints 98.9 at 15°, and 90.1 at 0°
        return 98 if spec.held_out == ("15",) else 50

    fill(Study("matchdg/lenet", methods="erm", held_out="0,15"), percent=percent, normed=False)
    outputs = read("lenet", methods="erm", held_out="0,15")
    assert {"Jiles and Chakraborty,inner,1,0", "Jiles and Chakraborty,outer,0,1"} <= set(rows_of(outputs))
    assert "source,angles,consistent,differs" in rows_of(outputs)
    assert says(outputs, "1 0 39.1", holds=False)  # one figure differs, at 0°


def test_lenet_sets_each_published_figure_against_both_rules():
    # 85 ± 2.5 by validation and 90 ± 2.5 by the oracle, where the report prints 90.1 and the ICML paper 88.2.
    fill(Study("matchdg/lenet", methods="erm", held_out="0"), percent=lambda spec: 84, normed=False)
    rows = [row.split(",") for row in rows_of(read("lenet", methods="erm", held_out="0"))]
    fits = {
        tuple(row[:2]): (round(float(row[2]), 1), int(row[3]))
        for row in rows
        if row[1:2] in (["oracle"], ["source validation"])
    }
    assert fits == {
        ("Jiles and Chakraborty", "oracle"): (0.1, 1),
        ("Jiles and Chakraborty", "source validation"): (5.1, 0),
        ("ICML paper", "oracle"): (-1.8, 1),
        ("ICML paper", "source validation"): (3.2, 0),
    }


def test_pacs_counts_the_early_first_phases_and_gives_an_oracle_no_gap():
    names = "matchdg/pacs-resnet18", "matchdg/pacs-resnet50"
    studies = [Study(name, methods="erm,matchdg", held_out="S") for name in names]
    fill(*studies, normed=False, early=lambda spec: spec.method.name != "phase-1" or spec.seed > 0)
    outputs = read("pacs", methods="erm,matchdg,matchdg-test", held_out="S")
    assert says(outputs, "4 6", holds=True)
    assert "MatchDG,+0.0 ± 0.0" in rows_of(outputs)
    assert not any(row.startswith("MatchDG (Test),") for row in rows_of(outputs))
    assert "ResNet-18,oracle's epoch,ERM,+5.0 ± 0.0" in rows_of(outputs)
    assert "running statistics," not in text_of(outputs)  # a frozen backbone has none


def test_chest_xrays_gives_the_gap_of_its_records():
    fill(Study("matchdg/chest-xrays"), percent=erm_leads)
    assert "-10.0 ± 0.0" in text_of(read("chest-xrays"))


def test_the_unrun_table_of_x_rays_is_offered_at_one_scale():
    scales = re.findall(r"dgrepro run matchdg/chest-xrays --scale (\w+)", text_of(read("chest-xrays")))
    assert scales == ["paper"]


def test_a_loss_without_true_matches_stands_beside_the_other_such_experiments():
    fill(Study("extensions/crossover-rotated-mnist"), percent=erm_leads)
    gains = Study("matchdg/domainbed", methods="erm,matchdg")
    fill(gains, percent=lambda spec: 57 if spec.method.name == "matchdg" else 50, normed=False)
    rows = [row[1:] for row in csv.reader(rows_of(read("crossover")))]
    assert ["61.0 ± 2.5", "51.0 ± 2.5", "-10.0 ± 0.0"] in rows
    assert ["51.0 ± 2.5", "58.0 ± 2.5", "+7.0 ± 0.0"] in rows


def test_a_suspect_on_chars74k_is_cleared_if_its_row_stays():
    percents = {"csd": 60, "randmatch": 30, "matchdg": 45}
    studies = Study("matchdg/chars74k"), Study("extensions/chars74k-causes")
    fill(*studies, percent=lambda spec: percents.get(spec.method.name, 50))
    outputs = read("chars74k")
    assert says(outputs, "+10.0 0.0 -20.0 0.0", holds=True)  # CSD's and RandMatch's gaps to ERM
    assert says(outputs, "+0.0 0.0 -20.0 0.0", holds=False)  # a lighter weight changes nothing
    assert says(outputs, "+0.0 0.0 +10.0 0.0", holds=False)  # nor do ERM's batches


@pytest.mark.parametrize(("unflipped", "holds"), [(40, True), (60, False)])
def test_the_flip_is_compared_between_columns(unflipped, holds):
    study = Study("extensions/mirror", methods="erm,matchdg")
    fill(study, percent=lambda spec: 50 if spec.dataset.options.get("mirror", True) else unflipped)
    outputs = read("why-matchdg", methods="erm,matchdg")
    assert says(outputs, " ".join([f"{unflipped - 50:+.1f} 0.0"] * 2), holds=holds)


def test_rows_with_matches_from_two_trainings_are_pointed_out():
    warning = "processors"
    assert warning in "".join(sentences(read("why-matchdg"), holds=True))
    fill(*(Study(f"extensions/why-matchdg-{key}") for key in ("mnist", "fashion")), percent=erm_leads)
    outputs = read("why-matchdg")
    assert warning not in text_of(outputs)
    assert says(outputs, "-10.0 0.0 -10.0 0.0 +0.0 0.0", holds=False)


def test_each_source_is_named_for_what_it_quotes():
    remarks = " ".join(str(table(Study("matchdg/domainbed"))).split())
    assert "of the ICML paper for ERM" in remarks
    assert "of Jiles and Chakraborty for ERM" not in remarks
    assert "published protocol" not in str(table(Study("matchdg/chars74k")))


def test_choices_go_to_the_tables_that_have_them():
    names = "matchdg/rotated-mnist", "matchdg/fractions-mnist", "matchdg/angles-mnist"
    studies = notebook.studies(*names, methods="erm,perfmatch-50", held_out=FIVE)
    assert [study.methods for study in studies.to_train] == [("erm",), ("perfmatch-50",)]
    (study,) = notebook.studies("matchdg/domainbed", methods="csd", held_out=75).values()
    assert study.methods == ("csd",)


@pytest.mark.parametrize(
    ("chapter", "choices", "message"),
    [
        ("rotations", {"methods": "matchgd"}, r"'matchdg'\?"),
        ("rotations", {"held_out": "30/46"}, r"'30/45'\?"),
        ("rotations", {"methods": "perfmatch-50", "held_out": "30/45"}, "perfmatch-50 on 30/45"),
        ("match-quality", {"held_out": "0"}, "one split"),
        ("lenet", {"datasets": "slice-mnist"}, r"'sliced-mnist'\?"),
    ],
)
def test_a_wrong_choice_is_refused(chapter, choices, message):
    with pytest.raises(UsageError, match=message):
        read(chapter, **choices)
