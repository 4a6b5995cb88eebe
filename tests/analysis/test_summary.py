"""The DRM paper's Tables 1 and 2, from made-up records whose right answers are plain."""

import csv
import io
import json
import re
from base64 import b64decode
from dataclasses import replace

import pytest

from dgrepro import Store, Study, UsageError, analysis, notebook, plan, summary_table, table
from dgrepro.cli.results import list_command, table_command
from dgrepro.published import figures
from tests.support import add, made_up

SHIFT, DOMAINBED = "drm/correlation-shift", "drm/domainbed"
SPRITES = Study("drm/dsprites", scale="smoke", methods="erm")


@pytest.fixture
def store(home):
    return Store(home, shipped=False)


def fill(store, study, score):
    """``score`` gives a run's test accuracy in percent, or ``None`` to leave it without a record."""
    for spec in plan(study):
        if (percent := 50 if spec.method.name == "drm-extractor" else score(spec)) is not None:
            record = made_up(spec, test=[percent / 100])
            add(store, replace(record, winner=next(iter(spec.first_stage), None)))


def test_worst_is_the_domain_with_the_lowest_mean(store):
    scores = {"+90%": [70, 20], "+80%": [30, 40], "-90%": [80, 90]}
    fill(store, SPRITES, lambda spec: scores[spec.held_out[0]][spec.seed])
    found = summary_table(SHIFT, store, scale="smoke", methods="erm")
    assert analysis.scores(found).query("setting == 'worst'")["value"].tolist() == pytest.approx([30, 40])
    both = analysis.published(found).query("dataset == 'dsprites'")
    assert both["ours"].tolist() == pytest.approx([35, 55])
    assert both["value"].tolist() == [13.8, 54.0]


def test_a_missing_domain_gives_no_worst(store):
    fill(store, SPRITES, lambda spec: None if spec.held_out == ("-90%",) else 70)
    found = summary_table(SHIFT, store, scale="smoke", methods="erm")
    assert found.scores().empty
    assert set(found.published()["verdict"]) == {"not run"}
    assert re.search(r"dSprites has no .* \d+ runs.*: dgrepro run drm/dsprites --scale smoke", str(found))


def test_the_mean_of_table_2_needs_all_seven_data_sets(store):
    choices = {"scale": "smoke", "methods": "erm", "seeds": 1}
    *six, last = notebook.studies(DOMAINBED, **choices).values()
    for study in six:
        fill(store, study, lambda spec: 60)
    partial = summary_table(DOMAINBED, store, **choices)
    assert partial.render("csv").endswith('lacks domainnet"')
    assert "all" not in set(partial.scores()["dataset"])
    fill(store, last, lambda spec: 95)
    overall = analysis.one(summary_table(DOMAINBED, store, **choices).published(), dataset="all")
    assert (overall["ours"], overall["value"]) == (pytest.approx(65), 66.6)


def test_every_format_has_the_result_and_its_caveat(store):
    fill(store, replace(SPRITES, methods="arm"), lambda spec: 20 + spec.seed)
    found = summary_table(SHIFT, store, scale="smoke", methods="arm")
    html = found._repr_html_()
    for shown, words in {
        found.render("text"): "20.5 ± 6.4 [14.5]",
        found.render("markdown"): r"| 20.5 ± 6.4 \[14.5\] |",
        found.render("latex"): r"& 20.5 $\pm$ 6.4 [14.5] &",
        html: "<b>20.5 ± 6.4</b>",
    }.items():
        assert words in shown
        assert "ARM on dSprites: it looks at test inputs" in shown
        assert "not findings" in shown
    assert "dgrepro run" not in found.render("latex")
    assert b64decode(re.search(r'base64,([^"]*)', html)[1]).decode() == found.render("csv")


def test_a_note_ends_in_a_full_stop_unless_it_ends_in_a_command(store):
    fill(store, replace(SPRITES, methods="arm"), lambda spec: 20)
    whole = summary_table(SHIFT, store, scale="smoke", methods="erm,arm")
    for found in (whole, table(replace(SPRITES, methods="erm,arm"), store)):
        notes = [line for line in found.render("markdown").splitlines() if line.startswith("- ")]
        assert any("looks at test inputs" in note for note in notes)
        assert {(note.endswith("."), "dgrepro run" in note) for note in notes} == {
            (True, False),
            (False, True),
        }


def test_changed_rows_stand_beside_the_usual_ones_and_have_no_published_figure(store):
    choices = {"scale": "smoke", "methods": "erm", "hparams": "lr=3e-3"}
    fill(store, SPRITES, lambda spec: 60)
    assert "drm/dsprites --scale smoke --methods erm --set lr=0.003" in str(
        summary_table(SHIFT, store, **choices)
    )
    fill(store, Study("drm/dsprites", **choices), lambda spec: 70)
    found = summary_table(SHIFT, store, **choices)
    assert found.scores().groupby("method")["value"].mean().to_dict() == {"erm": 70, "erm-unchanged": 60}
    assert set(found.published()["method"]) == {"erm-unchanged"}


def test_table_2_trains_its_own_rows_on_colored_mnist():
    assert "swad" in notebook.studies(DOMAINBED)["drm/colored-mnist"].methods
    assert notebook.studies(SHIFT)["drm/colored-mnist"] == Study("drm/colored-mnist")


@pytest.mark.parametrize("name", [SHIFT, DOMAINBED])
def test_the_commands_know_both_names(name, capsys):
    list_command()
    assert name in capsys.readouterr().out
    table_command(name, methods=["drm"])
    assert capsys.readouterr().out == f"{summary_table(name, methods='drm')}\n"
    table_command(name, methods=["drm"], hparams=True)
    assert json.loads(capsys.readouterr().out.splitlines()[0])["experiment"] == "drm/colored-mnist"
    with pytest.raises(UsageError, match="needs every held-out domain"):
        table_command(name, held_out=["-90%"])
    with pytest.raises(UsageError, match="no runs of its own: it sums up drm/colored-mnist, "):
        Study(name)
    with pytest.raises(UsageError, match=f"Did you mean '{name}'"):
        table_command(name[:-1])


def test_a_wrong_data_set_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'dsprites'"):
        notebook.studies(SHIFT, datasets="dsprite")


def test_the_whole_csv_has_every_printed_cell_of_tables_1_and_2(capsys):
    table_command(scale="paper", format="csv")
    rows = [row for row in csv.DictReader(io.StringIO(capsys.readouterr().out)) if row["paper"] == "drm"]
    found = {(r["table"], r["dataset"], r["method"], r["setting"]): r["published"] for r in rows}
    assert len(found) == len(rows)
    for figure in figures("drm"):
        if figure.table in ("1", "2"):
            assert float(found[figure.table, figure.dataset, figure.method, figure.setting]) == figure.mean


def test_one_data_sets_table_in_html_carries_its_csv(store):
    study = Study("drm/colored-mnist", scale="smoke", methods="erm,drm", held_out="-90%", seeds=3)
    fill(store, study, lambda spec: 60 + spec.seed)
    results = table(study, store)
    html = results._repr_html_()
    assert "<b>61.0 ± 2.5</b><br><small><span>[69.7 ± 1.5]</span></small>" in html
    assert "is a standard error" in html
    assert "printed as 69.7 ± 1.5, with a standard error" in results.render("csv")
    assert b64decode(re.search(r'base64,([^"]*)', html)[1]).decode() == results.render("csv")
