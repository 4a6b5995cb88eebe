"""Frames from made-up records with known answers, and from the shipped ones against their tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dgrepro import Store, Study, UsageError, analysis, plan, table
from tests.support import add, made_up

STUDY = Study("drm/colored-mnist", scale="smoke", methods="erm", held_out="-90%", draws=2)


@pytest.fixture
def searched():
    """In both seeds the second draw wins, at its second checkpoint."""
    store = Store()
    for at, spec in enumerate(plan(STUDY)):
        test = [0.1, 0.2 + spec.seed / 10, 0.9]
        add(store, made_up(spec, [0.5, 0.6 + at % 2 / 10, 0.5], test, probes={"grid": [[at, 1]]}))
    return store


def test_scores_and_chosen_give_the_selected_checkpoint(searched):
    assert analysis.scores(STUDY, searched)[["seed", "draws", "value"]].round(6).values.tolist() == [
        [0, 2, 20],
        [1, 2, 30],
    ]
    first = analysis.chosen(STUDY, searched).iloc[0]
    assert first[["checkpoint", "step", "steps", "score", "value", "last"]].tolist() == [1, 2, 3, 70, 20, 90]
    assert (first.run, first.lr) == (plan(STUDY)[1].id, plan(STUDY)[1].method.options["lr"])


def test_curves_have_every_draw_and_mark_the_choice(searched):
    curves = analysis.curves(STUDY, searched).query("seed == 0 and series == 'validation/accuracy'")
    assert curves.value.tolist() == [50, 60, 50, 50, 70, 50]
    assert curves.query("chosen").draw.tolist() == [1, 1, 1]
    assert curves.query("selected")[["draw", "step"]].values.tolist() == [[1, 2]]


def test_a_probe_is_that_of_the_selected_run(searched):
    assert [grid.tolist() for grid in analysis.probes(STUDY, "grid", searched).value] == [[[1, 1]], [[3, 1]]]


def test_a_first_stage_is_read_in_place_of_its_child():
    study = Study("drm/colored-mnist", methods="erm,drm", held_out="-90%")
    stages = analysis.chosen(study, first_stage=True)
    assert stages.run.tolist() == [c.record.winner for c in table(study).cell("drm", "-90%").chosen.values()]
    assert stages.value.isna().all()
    assert set(analysis.curves(study, first_stage=True).series) == {"validation/accuracy", "validation/loss"}


def test_frames_agree_with_the_table():
    study = Study("matchdg/slab")
    scores, found = analysis.scores(study), table(study)
    for row in analysis.summarise(scores).itertuples():
        assert row.text == f"{found.cell(row.method, row.setting).estimate:.1f}"
    for row in analysis.paired(scores).itertuples():
        assert row.text == f"{found.gap(row.method, 'erm', row.setting):+.1f}"
    theirs = analysis.one(analysis.published(study), method="erm", setting="target", source="MatchDG report")
    cell = found.cell("erm", "target")
    assert (theirs.value, theirs.verdict) == (cell.published[0].mean, cell.verdict)


@pytest.mark.parametrize("read", [analysis.scores, analysis.chosen, analysis.curves])
def test_a_frame_with_no_rows_has_its_columns(read, searched, tmp_path):
    empty = read(STUDY, Store(tmp_path))
    assert empty.empty
    assert list(empty) == list(read(STUDY, searched))[: len(list(empty))]
    assert "value" in empty


def test_no_records_give_nan_and_no_error():
    scores = analysis.scores(STUDY)
    assert np.isnan(analysis.one(analysis.paired(scores, "drm", "erm"), setting="-90%").low)
    assert list(analysis.summarise(scores))[-5:] == ["mean", "low", "high", "seeds", "text"]


def test_a_seed_that_never_had_finite_weights_gives_no_result_and_a_note():
    store, study = Store(), replace(STUDY, draws=1)
    add(store, *(replace(made_up(spec, [0.9]), diverged=spec.seed == 0) for spec in plan(study)))
    assert analysis.scores(study).seed.tolist() == [1]
    assert "1 of 2 seeds diverged" in str(table(study))


MINE = pd.DataFrame(
    {"method": list("aaabbbb"), "seed": [0, 1, 2, 2, 1, 0, 7], "value": [1.0, 2, 3, 33, 22, 11, 99]}
)


def test_intervals_are_students_and_gaps_are_within_seeds():
    assert analysis.summarise(MINE).iloc[0].high == pytest.approx(2 + 4.302653 / 3**0.5)
    gap = analysis.one(analysis.paired(MINE, "b", "a"))
    assert (gap["mean"], gap.seeds, gap.high) == pytest.approx((20, 3, 20 + 43.02653 / 3**0.5))
    assert np.isnan(analysis.summarise(MINE.head(1)).iloc[0].low)


def test_methods_may_be_separated_by_commas():
    three = pd.concat([MINE, MINE.query("method == 'a'").assign(method="c", value=5)])
    assert analysis.paired(three, "b, c", "a")[["method", "mean"]].values.tolist() == [["b", 20], ["c", 3]]
    assert analysis.paired(three.replace({"c": "b,c"}), "b,c", "a").method.tolist() == ["b,c"]


@pytest.mark.parametrize("method", ["irm", "drm+irm", "phase-1", "batches-only", "masf", "drm-unchanged"])
def test_a_real_method_without_records_has_no_row(method):
    assert analysis.paired(MINE, method, "a").empty
    assert np.isnan(analysis.one(MINE, method=method).value)


def test_rows_of_one_seed_are_never_taken_for_seeds():
    twice = pd.concat([MINE.assign(size="small"), MINE.assign(size="large", value=MINE.value + 1)])
    for summary in (analysis.summarise, lambda frame: analysis.paired(frame, "b", "a")):
        with pytest.raises(UsageError, match="several rows of one seed"):
            summary(twice)
    assert analysis.paired(twice, "large", "small", on="size")["mean"].tolist() == [1, 1]


def test_a_usual_row_is_set_against_the_usual_baseline():
    """Both are labelled as ever, so a gap to the changed baseline would pass for the shipped one."""
    usual = MINE.assign(method=MINE.method + "-unchanged", value=2 * MINE.value)
    both = pd.concat([MINE, usual])
    assert analysis.paired(both, baseline="a")[["method", "baseline", "mean"]].values.tolist() == [
        ["b", "a", 20],
        ["b-unchanged", "a-unchanged", 40],
    ]
    assert analysis.paired(both, "a-unchanged", "a")["mean"].tolist() == [2]
    assert analysis.paired(both.query("method != 'a-unchanged'"), baseline="a")["mean"].tolist() == [20, 42]


NAMED = MINE.replace({"a": "erm", "b": "drm"}).assign(selection="validation")
LABELLED = MINE.assign(label=MINE.method.str.upper())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.summarise(STUDY), r"analysis.scores\(study\), not a Study"),
        (lambda: analysis.paired(LABELLED, "b", "A"), "'A' is a row's label. Give its method, 'a'"),
        (lambda: analysis.one(LABELLED, method="B", seed=0), "Give its method, 'b'"),
        (lambda: analysis.paired(NAMED, "dmr"), "Did you mean 'drm'"),
        (lambda: analysis.paired(NAMED, "drm,nonsense"), "Unknown method 'nonsense'"),
        (lambda: analysis.paired(NAMED, baseline="emr"), "Did you mean 'erm'"),
        (lambda: analysis.paired(NAMED, "oracle", "validation", on="selection"), "selection rule 'oracle'"),
        (lambda: analysis.one(NAMED, method="dmr", seed=0), "Did you mean 'drm'"),
        (lambda: analysis.scores("matchdg/slab"), "as a Study"),
        (lambda: analysis.one(MINE, seed=0), "2 rows have .* by method"),
        (lambda: analysis.summarise(MINE, value="accuracy"), "no column 'accuracy'"),
        (lambda: analysis.predictions(STUDY), "dgrepro.trained"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()
