import csv
import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from dgrepro import Store, Study, analysis, dry_run, plan, table
from dgrepro.analysis.table import chosen_hparams
from tests.support import add, made_up

CMNIST = "drm/colored-mnist"


@pytest.fixture
def store():
    return Store(shipped=False)


def fill(store, study, test, **options):
    """Give every run of the study a record, with ``test(spec)`` for its test accuracy."""
    probes = {"source-accuracy": {"source 1": 1.0, "source 2": 0.96}}
    add(store, *(made_up(spec, test=[test(spec)], probes=probes, **options) for spec in plan(study)))


def test_validation_picks_the_draw_and_seeds_are_paired(store):
    study = Study(CMNIST, methods="erm,drm", held_out="-90%", seeds=3)
    for spec in plan(study):
        default, base = spec.method.options["lr"] == 1e-3, 0.1 * spec.seed + 0.5 * (spec.method.name == "drm")
        add(store, made_up(spec, [0.8 if default else 0.7], [base if default else 0.99]))
    result = table(study, store)
    assert result.cell("erm", "-90%").values == pytest.approx({0: 0, 1: 10, 2: 20})
    assert vars(result.gap("drm", "erm", "-90%")) == pytest.approx({"mean": 50, "low": 50, "high": 50})
    assert {json.loads(line)["hparams"]["lr"] for line in chosen_hparams([result]).splitlines()} == {1e-3}
    assert result.cell("drm", "-90%").verdict == "reduced"
    assert "14 px instead of 28" in " ".join(str(result).split())
    assert "bfloat16" not in str(result)


def test_a_seed_counts_only_with_its_whole_search_and_an_average_only_with_every_column(store):
    study = Study(CMNIST, methods="erm", seeds=3)
    add(store, *(made_up(spec) for spec in plan(study)[:-1]))
    assert [(len(cell.values), cell.draws) for cell in table(study, store).cells] == [
        (3, 2),
        (3, 2),
        (2, 2),
        (2, 2),
    ]
    assert "2–3 × 2" in str(table(study, store))
    assert re.search("ERM on -90% .*2 seeds × 2 draws", str(table(study, store)))


def test_rows_that_declare_more_seeds_are_averaged_over_all_and_paired_over_the_shared_ones(store):
    study = Study(CMNIST, methods="erm,irm,coral,vrex")
    fill(store, replace(study, seeds=3), lambda spec: 0.2)
    assert "10 seeds × 2 draws for ERM" in " ".join(str(table(study, store)).split())
    fill(store, replace(study, methods="erm"), lambda spec: 0.1 if spec.seed < 3 else 0.6)
    result = table(study, store)
    assert result.cell("erm", "average").estimate.mean == pytest.approx(45)
    assert result.gap("irm", "erm", "average").mean == pytest.approx(10)
    gap = analysis.one(analysis.paired(analysis.scores(study, store), "irm"), setting="average")
    assert (gap["mean"], gap.seeds) == (pytest.approx(10), 3)
    for format in ("text", "markdown", "latex"):
        caption = " ".join(result.render(format).replace(r"$\times$", "×").split())
        assert re.search("ERM have 10 seeds", caption)
        assert "only the seeds that its cells share" in caption
        assert "Not every run" not in caption


@pytest.mark.parametrize(
    ("selection", "series"),
    [
        (None, "test/accuracy/-90%"),
        (None, "validation/accuracy"),
        ("oracle-last", "test-validation/accuracy/-90%"),
    ],
)
def test_a_record_that_lacks_a_series_costs_its_seed_and_is_named(store, selection, series):
    study = Study(CMNIST, methods="irm", held_out="-90%", draws=1, selection=selection)
    for spec in plan(study):
        record = made_up(spec, **{"test-validation/accuracy/-90%": [0.5]})
        if spec.seed == 1:
            del record.scores[series]
        add(store, record)
    (cell,) = table(study, store).cells
    assert cell.values == {0: 50, 2: 50}
    assert re.search(f"seed 1 .*{re.escape(series)}.*--fresh$", cell.notes[0])
    assert analysis.chosen(study, store).seed.tolist() == [0, 2]


@pytest.mark.parametrize("accuracy", ["8.52", "-0.1", "NaN", '"high"', "null"])
def test_an_impossible_accuracy_is_never_printed(home, accuracy, capsys):
    study = Study(CMNIST, methods="irm", held_out="-90%", draws=1)
    lines = [made_up(spec, test=[0.25 if spec.seed else 0.852]).to_line() for spec in plan(study)]
    home.mkdir(exist_ok=True)
    (home / "records.jsonl").write_text("\n".join(lines).replace("[0.852]", f"[{accuracy}]") + "\n")
    (cell,) = table(study, Store(home, shipped=False)).cells
    assert cell.values == {1: 25, 2: 25}
    assert re.search("line 1: .*damaged|seed 0", capsys.readouterr().err + " ".join(cell.notes))


def test_the_reductions_under_a_changed_table_are_said_to_be_the_unchanged_rows(store):
    changed = Study(CMNIST, methods="erm", hparams="steps=150")
    assert "the unchanged rows" in " ".join(str(table(changed, store)).split())
    assert "unchanged" not in str(table(changed.unchanged, store))


def test_an_impossible_score_in_a_probe_is_never_printed(store):
    study = Study("drm/rotated-mnist", methods="swad", held_out="0", seeds=1)
    add(store, made_up(*plan(study), probes={"swad": {"0": 8.52}}))
    assert "852" not in str(table(study, store))
    assert table(study, store).cells[0].values == {}


@pytest.mark.parametrize("change", ["data.label_noise=0.1", "model.width=32", "steps=2000", "data.size=14"])
def test_a_changed_table_is_labelled_is_not_judged_and_stands_beside_the_published_one(store, change):
    study = Study(CMNIST, scale="paper", methods="drm", held_out="-90%", hparams=change)
    fill(store, study.unchanged, lambda spec: 0.3 + 0.01 * spec.seed)
    (note,) = table(study, store).cell("drm", "-90%").notes
    assert shlex.split(note.partition("to fill it: ")[2])[-2:] == ["--set", change]
    fill(store, study, lambda spec: 0.7, data="resized" if "size" in change else "copy")
    result = table(study, store)
    usual, changed = result.cells
    assert (usual.method, usual.verdict, usual.estimate.mean) == (
        "drm-unchanged",
        "differs",
        pytest.approx(31),
    )
    assert (changed.verdict, changed.published, changed.estimate.mean) == ("reduced", (), 70)
    for shown in (*map(result.render, ("text", "markdown", "latex")), result._repr_html_()):
        assert "paper scale, changed" in shown
        assert f"DRM ({change})" in shown.replace("\\", "")
    assert [row["variant"] for row in csv.DictReader(result.render("csv").splitlines())] == ["", change]


def test_a_list_names_the_seeds_of_a_table_and_of_its_command(store):
    study = Study(CMNIST, methods="irm", held_out="-90%", seeds=[7, 2])
    assert re.search("--seed (7,2|2,7)$", table(study, store).cells[0].notes[0])
    fill(store, replace(study, seeds=8), lambda spec: spec.seed / 10)
    assert table(study, store).cells[0].values == pytest.approx({2: 20, 7: 70})
    assert "Not every run" not in str(table(study, store))


def test_a_cell_is_judged_only_at_the_whole_protocol(store):
    def verdict(**choices):
        study = Study(CMNIST, scale="paper", methods="drm", held_out="-90%")
        fill(store, replace(study, **choices), lambda spec: 0.3 + 0.01 * spec.seed)
        (cell,) = table(study, store).cells
        return cell.verdict, len(cell.values), cell.draws

    assert verdict(draws=1) == ("reduced", 3, 1)
    assert verdict(seeds=2) == ("reduced", 2, 8)
    assert verdict() == ("differs", 3, 8)


def test_a_method_published_under_its_own_protocol_is_never_judged(store):
    study = Study("drm/rotated-mnist", scale="paper", methods="erm,mdsdi", held_out="0")
    fill(store, study, lambda spec: 0.3 + 0.01 * spec.seed)
    erm, mdsdi = table(study, store).cells
    assert (erm.whole, erm.verdict, mdsdi.whole) == (True, "differs", False)
    assert "its own paper's search and schedule" in mdsdi.notes[0]


@pytest.mark.parametrize(
    ("name", "noted"),
    [("drm/pacs", {"irm", "vrex"}), ("drm/rotated-mnist", {"irm", "vrex"}), (CMNIST, set())],
)
def test_a_penalty_that_precedes_every_trained_checkpoint_is_noted(name, noted):
    cells = table(Study(name, seeds=1)).cells
    assert {cell.method for cell in cells if "before the jump" in " ".join(cell.notes)} == noted


@pytest.mark.parametrize(("validation", "noted"), [([0.9, 0.5], True), ([0.5, 0.9], False)])
def test_a_checkpoint_chosen_before_the_full_penalty_is_noted(store, validation, noted):
    study = Study(CMNIST, methods="irm", held_out="+90%", seeds=1, draws=1)
    (spec,) = plan(study)
    jump = spec.method.options["irm_penalty_anneal_iters"]
    add(store, replace(made_up(spec, validation, [0.5, 0.5]), steps=[jump, jump + 1]))
    assert ("before its penalty reaches" in " ".join(table(study, store).cells[0].notes)) == noted


@pytest.mark.parametrize(("again", "noted"), [(0.9, False), (0.8, True)])
def test_t3a_says_when_its_run_is_not_the_one_in_erms_row(store, again, noted):
    study = Study("drm/rotated-mnist", methods="erm,t3a", held_out="0", seeds=1)
    (spec,) = plan(study)
    probed = made_up(spec, test=[again], probes={"t3a": {"0": 0.5, "supports": 20}})
    add(store, probed, made_up(replace(spec, probes=()), test=[0.9]))
    assert ("second training" in " ".join(table(study, store).cell("t3a", "0").notes)) == noted


def test_a_row_whose_printed_cells_miss_their_average_is_named(store):
    def slips(**choices):
        shown = " ".join(str(table(Study("drm/rotated-mnist", **choices), store)).split())
        return re.findall(r"slip .*? for (\w+)\. \D+([\d.]+),", shown)

    assert slips() == slips(methods="dann", held_out="45") == [("DANN", "97.8")]
    assert slips(methods="erm") == []
    shown = table(Study("drm/rotated-mnist", methods="erm,dann", held_out="45"), store).render("csv")
    assert ["slip" in row["note"] for row in csv.DictReader(shown.splitlines())] == [False, True]


def test_an_average_keeps_the_notes_of_its_cells(store):
    study = Study(CMNIST, methods="irm", seeds=1, draws=1)
    for spec in plan(study):
        validation = [0.9, 0.5] if spec.held_out == ("+80%",) else [0.5, 0.9]
        add(store, replace(made_up(spec, validation, [0.5, 0.5]), steps=[41, 801]))
    noted = [c.setting for c in table(study, store).cells if "before its penalty" in " ".join(c.notes)]
    assert noted == ["+80%", "average"]


def test_the_chosen_hyperparameters_include_the_first_stages():
    study = Study(CMNIST, methods="erm,drm", held_out="-90%", seeds=1)
    result = table(study)
    erm, drm = map(json.loads, chosen_hparams([result]).splitlines())
    (winner,) = (s for s in plan(study) if s.id == result.cell("drm", "-90%").chosen[0].record.winner)
    assert "first_stage" not in erm
    assert drm["first_stage"] == {"run": winner.id, "hparams": winner.method.options}


def test_the_chosen_hyperparameters_include_t3as_supports(store):
    study = Study("drm/rotated-mnist", methods="erm,t3a", held_out="0", seeds=1)
    (spec,) = plan(study)
    add(store, made_up(spec, test=[0.9], probes={"t3a": {"0": 0.5, "supports": 20}}))
    result = table(study, store)
    erm, t3a = (json.loads(line)["hparams"] for line in chosen_hparams([result]).splitlines())
    assert (erm, t3a) == (spec.method.options, {**erm, "supports": 20})
    assert analysis.chosen(study, store)["supports"].dropna().tolist() == [20]
    assert result.cell("t3a", "0").values == {0: 50}


def test_a_row_that_a_scale_cannot_run_names_the_scale_that_can(store):
    study = Study("drm/pacs", methods="arm")
    assert table(study, store).cells[0].notes[0].endswith("dgrepro run drm/pacs --scale paper --methods arm")
    assert "ARM is left out of drm/pacs: its context network needs images" in dry_run(study, store=store)
    (cell,) = table(
        Study(CMNIST, methods="erm", held_out="-90%", selection="balanced-validation"), store
    ).cells
    assert cell.notes == ("balanced validation needs DRM's partners",)


def test_an_unrun_table_gives_one_command_at_its_own_scale_and_its_size_in_runs(store):
    study = Study("drm/vlcs")
    shown = str(table(study, store))
    assert re.findall("dgrepro run .*", shown) == [study.command]
    assert f"lacks {len(plan(study))} runs" in shown


def test_verdicts_on_the_slab_table(store):
    study = Study("matchdg/slab", methods="erm")
    fill(store, study, lambda spec: 0.53 + 0.01 * spec.seed)
    result = table(study, store)
    target = result.cell("erm", "target")
    assert [cell.verdict for cell in result.cells] == ["reproduced", "reproduced", "differs"]
    assert [(f.mean, target.verdict_on(f)) for f in target.published] == [
        (64.6, "differs"),
        (57.6, "consistent"),
    ]


def test_a_consistent_cell_shows_how_little_that_says(store):
    study = Study("matchdg/slab", methods="erm")
    fill(store, study, lambda spec: 0.53 + 0.01 * spec.seed)
    result = table(study, store)
    target = result.cell("erm", "target")
    icml = target.published[1]
    ours, their_error = list(target.values.values()), icml.standard_error(icml.spread)
    errors = np.array([stats.sem(ours), their_error])
    freedom = np.sum(errors**2) ** 2 / np.sum(errors**4 / [len(ours) - 1, icml.runs - 1])
    half_width = stats.t.ppf(0.975, freedom) * np.hypot(*errors)
    assert target.within(icml) == pytest.approx(abs(np.mean(ours) - icml.mean) + half_width)
    for shown in (result.render("markdown"), result._repr_html_()):
        assert shown.count(f"within {target.within(icml):.1f}") == 1
        assert "Consistent is" in shown
    assert "within" not in result.render("latex")


def test_an_oracle_is_labelled_in_every_format_and_is_not_judged(store):
    study = Study("matchdg/slab", methods="erm", selection="oracle-best")
    fill(store, study, lambda spec: 0.6)
    result = table(study, store)
    assert all("oracle" in result.render(format) for format in ("text", "csv", "markdown", "latex"))
    assert [(cell.setting, cell.verdict, cell.published) for cell in result.cells] == [
        ("target", "reduced", ())
    ]


def test_mixed_copies_of_the_data_are_named_and_not_judged(store):
    study = Study("matchdg/slab", methods="erm,mmd")
    fill(store, study, lambda spec: 0.6)
    fill(store, replace(study, methods="mmd"), lambda spec: 0.6, data="another")
    assert {cell.verdict for cell in table(study, store).cells} == {"reduced"}
    assert "different copies" in str(table(study, store))


@pytest.mark.parametrize(("seeds", "words"), [(1, "In 1 of the 3 runs, the"), (3, "In every run, the")])
def test_runs_in_bfloat16_are_counted(store, seeds, words):
    study = Study(CMNIST, methods="erm", held_out="-90%", seeds=3, draws=1)
    for record in map(made_up, plan(study)):
        precision = "bfloat16" if record.spec.seed < seeds else "float32"
        add(store, replace(record, provenance=record.provenance | {"precision": precision}))
    assert f"{words} featurizer computed in bfloat16" in " ".join(str(table(study, store)).split())


def test_an_empty_cell_says_why(store):
    (missing,) = table(Study(CMNIST, methods="erm", held_out="-90%"), store).cells
    assert missing.verdict == "not run"
    assert missing.notes[0].endswith(
        "dgrepro run drm/colored-mnist --scale laptop --methods erm --held-out -90%"
    )
    (impossible,) = table(
        Study(CMNIST, methods="erm", held_out="-90%", selection="balanced-validation")
    ).cells
    assert impossible.notes == ("balanced validation needs DRM's partners",)


def test_csv_and_latex(store):
    study = Study(CMNIST, methods="erm", held_out="-90%", seeds=3)
    fill(store, study, lambda spec: 0.01 * (spec.seed + 1))
    result = table(study, store)
    (row,) = csv.DictReader(result.render("csv").splitlines())
    assert list(row.values())[:16] == [
        *(CMNIST, "drm", "3", "colored-mnist", "erm", "", "-90%", "accuracy", "validation", "laptop"),
        *("3", "2", "2.00", "-0.48", "4.48", "10.0"),
    ]
    assert r"ERM & 2.0 $\pm$ 2.5 [10.0] & 3 $\times$ 2 \\" in result.render("latex")
    assert r"method & -90\% &" in result.render("latex")


def test_a_first_stage_that_has_changed_its_winner_is_noted(store):
    study = Study(CMNIST, methods="drm", held_out="-90%", seeds=1)
    first, second, *children = plan(study)
    add(
        store,
        made_up(first, [0.6]),
        made_up(second),
        *(replace(made_up(c), winner=first.id) for c in children),
    )
    assert table(study, store).cells[0].notes == ()
    add(store, made_up(second, [0.7]))
    assert "another winner" in table(study, store).cells[0].notes[0]
