"""The chapters on MatchDG's image tables, from made-up records whose right answers are plain."""

from dataclasses import replace

import pytest

from dgrepro import Store, Study, UsageError, plan, table
from dgrepro.report import chapters, details, figures
from dgrepro.report.canvas import panels
from dgrepro.report.matchdg import answers, scores, sections
from tests.support import add, made_up

FIVE = "15/30/45/60/75"
PICTURES = {"images": [[[[[0]]]] * 2] * 3, "domains": ["15", "75"], "right": [True, False]}


@pytest.fixture
def store(home):
    return Store(home, shipped=False)


def fill(store, *studies, normed=True):
    """ERM scores 50 plus the seed, and the others 10 more. The oracle adds 5; running statistics take 20."""
    for spec in plan(*studies):
        score = (50 + spec.seed + 10 * (spec.method.name != "erm")) / 100
        quality = {"overlap": score / 2, "top-10 overlap": score, "mean rank": 300 * (1 - score)}
        probes = {"match-quality": quality, "match-pictures": PICTURES}
        running = {f"running-test/accuracy/{name}": [score - 0.2, None] for name in spec.held_out if normed}
        record = made_up(spec, [0.9, 0.8], [score, score + 0.05], probes=probes, **running)
        add(store, replace(record, winner=next(iter(spec.first_stage), None)))


def answer(chapter, tables):
    return getattr(answers, chapter.replace("-", "_"))(tables)


@pytest.mark.parametrize("chapter", chapters.MATCHDG)
def test_without_records_a_chapter_claims_nothing_and_gives_every_command(chapter, store):
    tables = chapters.tables(chapters.studies(chapter), store)
    assert answer(chapter, tables).startswith("We have not run this")
    for name in chapters.MATCHDG[chapter][-1:]:
        assert f"To fill it: dgrepro run matchdg/{name} " in sections.results(tables, name)[0].text
    assert [output.text for output in sections.scoring(tables)] == ["There are no runs to compare yet."]


@pytest.mark.parametrize("chapter", chapters.MATCHDG)
def test_with_every_record_nothing_is_called_missing(chapter, store):
    studies = chapters.studies(chapter, scale="smoke")
    fill(store, *studies.values())
    text = answer(chapter, chapters.tables(studies, store))
    assert "are not findings" in text
    assert "a gain of" in text
    assert "Not run" not in text
    assert "in part" not in text


def test_an_answer_names_what_is_missing_and_what_is_reduced(store):
    fill(store, Study("matchdg/rotated-fashion", methods="erm,randmatch,matchdg", held_out=FIVE))
    assert answers.rotations(chapters.tables(chapters.studies("rotations"), store)) == (
        f"On Fashion-MNIST, from angles {FIVE}, MatchDG scores 61.0% and ERM 51.0%: a gain of 10.0 points "
        "(95% interval 10.0 to 10.0, 3 seeds). With batch norm's running statistics they score 41.0% and "
        "31.0%. The report has 82.1% and 78.1%. Our MatchDG's gap to RandMatch is +0.0 ± 0.0 points. "
        "These runs are at the reduced laptop scale, and do not judge the report's figures. "
        "Run in part: Table 2 and Table 10. Not run: the ResNet-18 row and Table 7."
    )


@pytest.mark.parametrize("normed", [True, False])
def test_the_ways_of_scoring_differ_as_the_records_do(normed, store):
    study = Study("matchdg/pacs-resnet18", methods="erm,randmatch,randmatch-test")
    fill(store, study, normed=normed)
    found = table(study, store)
    assert scores.target_validated(found).methods == ["erm", "randmatch"]
    assert scores.target_validated(found).cell("erm", "average").estimate.mean == pytest.approx(56)
    sentence, grid = sections.scoring({"pacs": found})
    assert "on the target changes accuracy by +5.0 points" in sentence.text
    assert ("Running statistics change it by -20.0 points" in sentence.text) == normed
    row = "ERM,average,51.0 ± 2.5,56.0 ± 2.5,+5.0 ± 0.0" + ",31.0 ± 2.5,-20.0 ± 0.0" * normed
    assert row in grid.text.splitlines()
    assert "(Test)" not in sections.results({"pacs": found}, "pacs")[-1].text  # an oracle gets no gap


def test_resnet_18_is_set_against_the_small_network_over_the_seeds_that_both_have(store):
    studies = chapters.studies("rotations", "erm,randmatch", "30/45")
    fill(store, studies["rotated-mnist"])
    assert sections.against_the_small_network(chapters.tables(studies, store)) == []
    for spec in plan(Study("matchdg/rotated-mnist-resnet", methods="erm", seeds=2)):
        add(store, made_up(spec, [0.9], [(57 + spec.seed) / 100]))
    (shown,) = sections.against_the_small_network(chapters.tables(studies, store))
    assert "ERM,50.5 ± 6.4,57.5 ± 6.4,+7.0 ± 0.0 ▲" in shown.text.splitlines()
    assert "RandMatch" not in shown.text


def test_a_table_says_how_often_phase_1_handed_on_its_first_checkpoint(store):
    study = Study("matchdg/pacs-resnet18", methods="erm,matchdg", held_out="S")
    fill(store, study)
    stages = [spec for spec in plan(study) if spec.method.name == "phase-1"]
    add(store, made_up(stages[0], [0.5, 0.6], [0, 0]))
    text = sections.results({"pacs": table(study, store)}, "pacs")[-1].text
    assert text.startswith(
        "In 2 of 3 runs, phase 1 validated best at its first checkpoint, after epoch 2 of 20"
    )
    assert "barely trained" in answers.pacs({"pacs-resnet18": table(study, store)})
    add(store, *(made_up(spec, [0.5, 0.6], [0, 0]) for spec in stages))
    assert scores.early_matches(table(study, store)) == []


def test_each_source_is_named_for_what_it_quotes(store):
    remarks = " ".join(str(table(Study("matchdg/domainbed"), store)).split())
    assert "The ICML paper took its figures for ERM" in remarks
    assert "The MatchDG report took its figures for ERM" not in remarks
    assert "published protocol" not in str(table(Study("matchdg/chars74k"), store))


def test_match_metrics_are_not_called_accuracy(store):
    studies = chapters.studies("match-quality", "erm,phase-1")
    fill(store, studies["matches-mnist"])
    tables = chapters.tables(studies, store)
    found = tables["matches-mnist"]
    for output in (figures.accuracy(found), details.gaps(found), details.hyperparameters(found)):
        assert "accuracy" not in output.text
    assert "true match for 1 of these 2" in sections.pictures(tables)[0].text
    assert "phase 1 scores 30.5% and ERM 25.5%" in answers.match_quality(tables)
    assert "with its 10,000 images a domain, chance is about 0.1% overlap" in sections.chance(tables).text


def test_a_plot_reaches_ranks_over_100_and_tells_quoted_from_not_run(store):
    _, ((left, right),) = panels(1, 2, 2)
    ranks = table(Study("matchdg/logits-fashion"), store).cell("randmatch", "mean rank")
    figures.dots(left, [("RandMatch", ranks)])
    assert left.get_xlim()[0] < ranks.published[0].mean < left.get_xlim()[1]
    lenet = table(Study("matchdg/lenet"), store)
    figures.dots(right, [(name, lenet.cell(name, "0")) for name in ("erm", "diva")])
    assert [label.get_text() for label in right.get_yticklabels()] == ["erm (not run)", "diva (quoted)"]


def test_choices_go_to_the_tables_that_have_them():
    studies = chapters.studies("rotations", "erm,perfmatch-50", FIVE)
    assert {name: study.methods for name, study in studies.items() if "mnist" in name} == {
        "rotated-mnist": ("erm",),
        "fractions-mnist": ("perfmatch-50",),
    }
    assert chapters.studies("lenet", "csd", 75)["domainbed"].methods == ("csd",)


@pytest.mark.parametrize(
    ("chapter", "choices", "message"),
    [
        ("rotations", {"methods": "matchgd"}, "Did you mean 'matchdg'"),
        ("rotations", {"held_out": "30/46"}, "Did you mean '30/45'"),
        ("rotations", {"methods": "perfmatch-50", "held_out": "30/45"}, "No table of this chapter"),
        ("match-quality", {"held_out": "0"}, "has one split"),
    ],
)
def test_a_wrong_choice_is_refused(chapter, choices, message):
    with pytest.raises(UsageError, match=message):
        chapters.studies(chapter, **choices)


def test_by_default_no_data_is_demanded_that_no_shipped_record_uses(capsys):
    studies = chapters.studies("chest-xrays", seeds=1)
    assert chapters.to_train(studies, say=True) == []
    assert "set datasets to chest-xrays" in capsys.readouterr().err
    assert chapters.to_train(studies, "chest-xrays") == list(studies.values())
    for studies in (chapters.studies("chest-xrays", scale="smoke"), chapters.studies("lenet", seeds=1)):
        assert chapters.to_train(studies) == list(studies.values())
    with pytest.raises(UsageError, match="Did you mean 'sliced-mnist'"):
        chapters.to_train(studies, "slice-mnist")
