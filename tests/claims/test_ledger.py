import csv
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from dgrepro import Store, Study, UsageError, claims, plan
from dgrepro.claims.evidence import NO_GAIN, ONE_SEED, OURS, ROWS_MISSING, TOO_WIDE, UNDECIDED
from dgrepro.claims.grammar import (
    Claim,
    Column,
    alike,
    beats,
    contrasts,
    either,
    experiment_of,
    most,
    no_worse,
    scores,
)
from dgrepro.claims.ledger import CLAIMS, ledger_as, ledger_rows
from dgrepro.claims.printed import on_printed
from dgrepro.experiments import EXPERIMENTS
from dgrepro.published import SOURCES
from tests.support import add, made_up

CMNIST = "drm/colored-mnist"
EASY, MIDDLE, HARD = (Column("drm", "3", "colored-mnist", name) for name in ("+90%", "+80%", "-90%"))
SPRITES, SHAPES = Column("drm", "5", "dsprites", "-90%"), Column("drm", "4", "3dshapes", "-90%")
NAMED = {claim.name: claim for claim in CLAIMS}


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    return Store(shipped=False)


def fill(store, method, percents, held_out="-90%", scale="laptop", draws=1, table=CMNIST, **options):
    """Records of a method, with a test accuracy for each seed."""
    study = Study(table, scale=scale, methods=method, held_out=held_out, seeds=len(percents), draws=draws)
    missing = [spec for spec in plan(study) if not store.find(spec)]
    add(store, *(made_up(spec, test=[percents[spec.seed] / 100], **options) for spec in missing))


def rows(store, test, seeds=None, **options):
    claim = test if isinstance(test, Claim) else Claim("it", "drm", "1", "It is so.", test, **options)
    return ledger_rows(store, seeds, [claim])


def scaled(row):
    return f"{row['verdict']} at {row['scale']} scale" if row["scale"] else row["verdict"]


def verdict(store, test, **options):
    return scaled(rows(store, test, **options)[0]).replace(" at laptop scale", "")


def ours(store, test):
    return [row for row in rows(store, test) if row["evidence"] == OURS]


def shortfalls(row):
    return re.findall(r"\d+ of the \d+", row["caveat"])


def obey(store, commands, test):
    """Make up a record for every run that the commands would train."""
    for words in (shlex.split(command)[2:] for command in commands):
        names, flags = words[: words.index("--scale")], words[words.index("--scale") :]
        choices = {
            flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)
        }
        for spec in plan(*(Study(name, **choices) for name in names)):
            add(store, test(spec))


@pytest.mark.parametrize(
    ("irm", "expected"),
    [
        ([11, 31.1, 50.9], "holds"),  # only because the seeds are paired
        ([9, 29.1, 48.9], "fails"),
        ([10, 30, 50], "fails"),  # a tie beats nothing
        ([20, 31, 52], "inconclusive"),
        ([90], "inconclusive"),
        ([1], "inconclusive"),
    ],
)
def test_a_comparison_is_judged_by_its_paired_interval(store, irm, expected):
    fill(store, "erm", [10, 30, 50])
    fill(store, "irm", irm)
    assert verdict(store, beats("irm", "erm", [HARD])) == expected


@pytest.mark.parametrize(
    ("shift", "is_no_worse", "is_alike"),
    [(-3, "fails", "fails"), (-1, "holds", "holds"), (3, "holds", "fails")],
)
def test_margins(store, shift, is_no_worse, is_alike):
    fill(store, "erm", [10, 30, 50])
    fill(store, "irm", [10.1 + shift, 30 + shift, 49.9 + shift])
    assert verdict(store, no_worse("irm", "erm", [HARD])) == is_no_worse
    assert verdict(store, alike("irm", "erm", [HARD])) == is_alike


def test_some_of_the_rows_can_refute_a_claim_but_not_bear_it_out(store):
    fill(store, "erm", [10, 11, 12], draws=2)
    fill(store, "irm", [60, 62, 61], draws=2)
    (row,) = ours(store, beats("irm", "erm coral", [HARD]))
    assert (row["verdict"], row["reason"]) == ("inconclusive", ROWS_MISSING)
    assert row["command"] == f"dgrepro run {CMNIST} --scale laptop --methods coral --held-out -90%"
    assert verdict(store, beats("erm", "irm coral", [HARD])) == "fails"
    assert verdict(store, beats("irm", "erm", [(HARD, EASY)])) == "untested"  # a mean needs all its columns


def test_most_needs_a_majority_and_every_row(store):
    claim = most(*(beats("irm", "erm", [column]) for column in (EASY, MIDDLE, HARD)))
    fill(store, "erm", [40, 41, 42], "+90%,+80%,-90%")
    fill(store, "irm", [60, 62, 61], "+90%,+80%")
    assert verdict(store, claim) == "inconclusive"
    fill(store, "irm", [20, 22, 21])
    assert verdict(store, claim) == "holds"
    assert (
        verdict(store, most(*(beats("erm", "irm", [column]) for column in (EASY, MIDDLE, HARD)))) == "fails"
    )
    assert rows(store, beats("irm", "erm", [(EASY, HARD)]))[0]["mean"] == pytest.approx(0)


def test_a_size_is_judged_only_at_the_published_protocol(store):
    claim = beats("irm", "erm", [HARD], by=30)
    for scale, draws, expected in [
        ("laptop", 1, "inconclusive"),
        ("paper", 1, "inconclusive at reduced paper scale"),
        ("paper", 20, "holds at paper scale"),
    ]:
        fill(store, "erm", [10, 11], scale=scale, draws=draws)
        fill(store, "irm", [60, 61.2], scale=scale, draws=draws)
        assert verdict(store, claim, sized=True) == expected


def test_the_published_protocol_has_the_last_word_once_it_is_run_in_full(store):
    claim = beats("irm", "erm", [HARD])
    fill(store, "erm", [10, 11, 10], draws=2)
    fill(store, "irm", [60, 61.2, 60], draws=2)
    for seeds, expected in [(2, "holds at laptop scale"), (3, "fails at paper scale")]:
        fill(store, "erm", [20, 21, 20][:seeds], scale="paper", draws=20)
        fill(store, "irm", [12, 12.8, 12][:seeds], scale="paper", draws=20)
        first, *others = ours(store, claim)
        assert (scaled(first), first["main"]) == (expected, True)
        assert {"paper", "laptop"} <= {row["scale"] for row in (first, *others)}
        assert not any(row["main"] for row in others)


def test_the_nearest_study_is_primary_once_all_its_seeds_are_recorded_whatever_it_finds(store):
    def primary():
        row = rows(store, NAMED["drm-beats-erm"])[0]
        return row["study"], row["protocol"], row["conclusion"]

    fill(store, "erm", [10, 11] * 5, draws=2)
    fill(store, "drm", [60, 61.2] * 5, draws=2)
    fill(store, "erm,drm", [10] * 5, table="extensions/full-network")  # a control is never primary
    search = {"table": "extensions/search-colored-mnist", "draws": 8}
    fill(store, "erm", [10] * 8, **search)
    fill(store, "drm", [5, 15] * 3 + [5], **search)
    assert primary() == (CMNIST, "reduced scale", "supported")
    fill(store, "drm", [5, 15] * 4, **search)
    assert primary()[:2] == (search["table"], "reduced scale, with a search")
    fill(store, "erm", [10, 11, 10], scale="paper")
    fill(store, "drm", [5, 6.2, 5], scale="paper")
    assert primary() == (CMNIST, "full size, no search", "not supported")
    assert "+50.1" in rows(store, NAMED["drm-beats-erm"])[0]["caveat"]  # the estimate that disagrees


@pytest.mark.parametrize(
    ("scale", "draws", "seeds", "section", "expected"),
    [
        ("paper", 20, 3, "1", ["reproduced", "not reproduced"]),
        ("paper", 20, 2, "1", ["supported", "not supported"]),
        ("paper", 20, 3, "", ["supported", "not supported"]),  # nobody claimed it
        ("paper", 1, 3, "1", ["supported", "not supported"]),
        ("laptop", 2, 3, "1", ["supported", "not supported"]),
    ],
)
def test_only_the_whole_published_protocol_reproduces_a_claim(store, scale, draws, seeds, section, expected):
    fill(store, "erm", [10, 11, 10][:seeds], scale=scale, draws=draws)
    fill(store, "irm", [60, 61.2, 60][:seeds], scale=scale, draws=draws)
    tests = beats("irm", "erm", [HARD]), beats("erm", "irm", [HARD])
    assert [rows(store, Claim("it", "drm", section, "So.", t))[0]["conclusion"] for t in tests] == expected


@pytest.mark.parametrize("score", [20, 80])
def test_frozen_features_are_no_test_whatever_they_show_and_what_they_show_is_reported(store, score):
    pacs = Column("drm", "10", "pacs", "A")
    fill(store, "erm", [50] * 3, "A", table="drm/pacs")
    fill(store, "irm", [score] * 3, "A", table="drm/pacs")
    (row,) = ours(store, beats("irm", "erm", [pacs]))
    assert (row["conclusion"], row["verdict"]) == ("not testable at this scale", "inconclusive")
    assert f"{score}.0 against 50.0" in row["result"]
    assert "--scale paper" in row["command"]
    fill(store, "erm", [10, 11, 12], draws=2)
    fill(store, "irm", [60, 62, 61], draws=2)
    primary, set_aside = ours(store, beats("irm", "erm", [HARD, pacs]))
    assert (primary["conclusion"], primary["uncovered"], primary["study"]) == ("supported", "PACS", CMNIST)
    assert f"{score}.0 against 50.0" in primary["caveat"]
    assert (set_aside["conclusion"], set_aside["main"]) == ("not testable at this scale", False)


def test_the_shipped_ledger_gives_both_scores_and_names_what_it_sets_aside():
    names = "gain-under-plain-validation", "baselines-alike", "drm-near-the-best", "learnt-matches-help"
    main = [row for row in ledger_rows(claims=[NAMED[name] for name in names]) if row["main"]]
    plain, _, alike, _, _, printed, learnt, _ = main
    assert plain["score"] - plain["baseline_score"] == pytest.approx(plain["mean"])
    assert f"{plain['score']:.1f} against {plain['baseline_score']:.1f}; chance is 50" in plain["result"]
    assert alike["conclusion"] == "not testable at this scale"
    assert all(f"{name} − ERM" in alike["result"] for name in ("IRM", "DANN"))
    assert all(f"DRM − {name}" in printed["result"] for name in ("SWAD", "ERM"))
    assert "second loss" in learnt["comparison"]


def test_a_search_decides_nothing_until_it_has_its_draws(store):
    search, methods = "extensions/chars74k-search", "erm,csd,randmatch,matchdg"
    fill(store, methods, [30, 31], None, table="matchdg/chars74k")
    for draws, study in [(1, "matchdg/chars74k"), (None, search)]:
        fill(store, methods, [30] * 5, None, draws=draws, table=search)
        assert rows(store, NAMED["chars74k"])[0]["study"] == study


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([-0.3, 0, 0.3], ("fails", NO_GAIN)),  # 0 ± 0.75
        ([-0.5, 0, 0.5], ("inconclusive", UNDECIDED)),  # 0 ± 1.24
        ([0.4, 0.5, 0.6], ("holds", "")),  # small, but surely a gain
        ([-0.6, -0.5, -0.4], ("fails", "")),  # surely a loss
        ([-2, 0, 2], ("inconclusive", UNDECIDED)),  # 9.9 wide
        ([-2.1, 0, 2.1], ("inconclusive", TOO_WIDE)),  # 10.4 wide
        ([-10, -7, -4], ("inconclusive", TOO_WIDE)),  # below 1, but too wide to be called no gap
        ([20, 25, 30], ("holds", "")),  # wide, but clear of 0
        ([0], ("inconclusive", ONE_SEED)),
    ],
)
def test_no_gap_and_cannot_tell(store, gaps, expected):
    fill(store, "erm", [50, 50, 50])
    fill(store, "irm", [50 + gap for gap in gaps])
    row = rows(store, beats("irm", "erm", [HARD]))[0]
    assert (row["verdict"], row["reason"]) == expected


def test_only_a_claimed_gain_fails_as_no_gap(store):
    fill(store, "erm", [50, 50, 50])
    fill(store, "irm", [49.7, 50, 50.3])
    assert verdict(store, alike("irm", "erm", [HARD])) == "holds"
    assert verdict(store, no_worse("irm", "erm", [HARD])) == "holds"


def test_a_claim_over_several_data_sets_is_judged_on_those_that_we_have(store):
    fill(store, "erm", [10, 11, 12], draws=2)
    fill(store, "irm", [60, 62, 61], draws=2)
    each, mean = beats("irm", "erm", [HARD, SPRITES, SHAPES]), beats("irm", "erm", [(HARD, SPRITES, SHAPES)])
    for test, expected in [(each, "holds"), (most(*each.parts), "holds"), (mean, "inconclusive")]:
        (row,) = ours(store, test)  # a mean over some of the data sets is another quantity
        assert (row["verdict"], row["uncovered"]) == (expected, "dSprites, 3DShapes")
        assert row["command"].startswith("dgrepro run drm/dsprites drm/3dshapes ")
    assert verdict(store, either(*beats("erm", "irm", [HARD, SPRITES]).parts)) == "inconclusive"
    assert verdict(store, either(*each.parts)) == "holds"
    fill(store, "erm", [30, 31, 32], draws=2, table="drm/dsprites")
    fill(store, "irm", [10, 10, 13], draws=2, table="drm/dsprites")
    assert [rows(store, each)[0][name] for name in ("verdict", "uncovered")] == ["fails", "3DShapes"]
    assert rows(store, mean)[0]["mean"] == pytest.approx(15)


def test_a_verdict_on_fewer_seeds_or_draws_than_declared_says_so(store):
    claim = scores("coral", [HARD], under=50)
    for percents, draws, caveat in [
        ([10, 11], 1, ["2 of the 3", "1 of the 2"]),
        ([10, 11], 2, ["2 of the 3"]),
        ([10, 11, 12], 2, []),
    ]:
        fill(store, "coral", percents, draws=draws)
        (row,) = ours(store, claim)
        assert (row["verdict"], shortfalls(row), bool(row["command"])) == ("holds", caveat, bool(caveat))
    assert shortfalls(rows(store, claim, seeds=2)[0]) == ["2 of the 3"]


def test_a_comparison_needs_only_the_seeds_that_both_of_its_rows_declare(store):
    """ERM and DRM declare 10 seeds here, and IRM 3."""
    for method, percents in {"erm": [10, 11, 12], "irm": [20, 22, 21], "drm": [60, 62, 61]}.items():
        fill(store, method, percents, draws=2)
    (with_irm,), (with_erm,) = (ours(store, beats("drm", other, [HARD])) for other in ("irm", "erm"))
    assert (with_irm["verdict"], with_irm["caveat"], with_irm["command"]) == ("holds", "", "")
    assert (with_erm["verdict"], shortfalls(with_erm)) == ("holds", ["3 of the 10"])
    assert "--methods drm,erm" in with_erm["command"]
    fill(store, "drm", [60, 62, 61] + [90] * 7, draws=2)
    (with_irm,) = ours(store, beats("drm", "irm", [HARD]))
    assert (with_irm["seeds"], with_irm["mean"]) == (3, pytest.approx(40))


@pytest.mark.parametrize(("unmirrored", "expected"), [(40, "fails"), (60, "holds")])
def test_the_mirror_is_compared_between_columns_and_on_digits(store, unmirrored, expected):
    for table, on_digits in [("extensions/mirror", "untested"), ("extensions/mirror-mnist", expected)]:
        fill(store, "erm,matchdg", [50, 50], "mirrored", table=table)
        fill(store, "erm,matchdg", [unmirrored] * 2, "not mirrored", table=table)
        assert verdict(store, NAMED["one-direction-helps"]) == on_digits
    assert verdict(store, NAMED["one-direction-helps-on-fashion"]) == expected


def test_smoke_runs_and_mixed_copies_bear_nothing_out(store):
    fill(store, "erm", [10, 11], scale="smoke")
    fill(store, "irm", [60, 61], scale="smoke")
    assert verdict(store, beats("irm", "erm", [HARD])) == "untested"
    fill(store, "erm", [10, 11])
    fill(store, "irm", [60, 61], data="another")
    assert verdict(store, beats("irm", "erm", [HARD])) == "inconclusive"


def test_more_seeds_are_read_when_asked_for(store):
    fill(store, "erm", [10] * 6)
    fill(store, "irm", [11, 15, 13, 13, 12, 14])
    assert verdict(store, beats("irm", "erm", [HARD])) == "inconclusive"
    assert verdict(store, beats("irm", "erm", [HARD]), seeds=6) == "holds"


def test_another_selection_rule_reads_other_checkpoints(store):
    fill(store, "erm", [10, 10.1])
    balanced = {"balanced-validation/accuracy": [0.5, 0.7]}
    for spec in plan(Study(CMNIST, methods="drm", held_out="-90%", draws=1)):
        add(store, made_up(spec, [0.8, 0.7], [0.05, 0.7], **balanced))
    assert verdict(store, NAMED["drm-beats-erm"]) == "holds"
    assert verdict(store, NAMED["gain-under-plain-validation"]) == "fails"


def test_the_command_of_an_untested_claim_settles_it_and_a_low_rank_is_good(store):
    def record(spec):
        good = spec.method.name == "phase-1"
        quality = {
            "overlap": 0.1 + 0.2 * good,
            "top-10 overlap": 0.4 + 0.2 * good,
            "mean rank": 30 - 10 * good,
        }
        return made_up(spec, probes={"match-quality": quality})

    (row,) = ours(store, NAMED["phase-1-finds-matches"])
    assert row["verdict"] == "untested"
    obey(store, row["command"].split(" && "), record)
    assert verdict(store, NAMED["phase-1-finds-matches"]) == "holds"


def test_a_row_that_laptop_scale_cannot_run_sends_all_rows_to_paper_scale(store):
    add(store, *map(made_up, plan(Study("drm/pacs", methods="erm", held_out="A"))))
    (row,) = ours(store, beats("arm", "erm", [Column("drm", "10", "pacs", "A")]))
    assert row["command"] == "dgrepro run drm/pacs --scale paper --methods arm,erm --held-out A"


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (beats("drm", "erm", [HARD]), "holds"),  # 69.7 ± 1.5 against 10.0 ± 0.1
        (beats("erm", "drm", [HARD]), "fails"),
        (beats("erm", "drm", [EASY]), "means agree"),  # 71.7 ± 0.1 against 71.4 ± 0.3
        (beats("drm", "erm", [EASY]), "means disagree"),
        (beats("erm", "dann", [HARD]), "means disagree"),  # both 10.0
        (beats("drm", "erm fish", [HARD]), "inconclusive"),
        (beats("drm", "erm", [HARD], selection="validation"), "untested"),
    ],
)
def test_on_the_papers_own_numbers(store, test, expected):
    assert rows(store, test)[1]["verdict"] == expected


def test_every_claim_names_cells_that_exist():
    assert len(NAMED) == len(CLAIMS)
    for claim in CLAIMS:
        for column in {column for each in contrasts(claim.test) for column in each.columns}:
            experiment = experiment_of(column)
            assert column.setting in [s.name for s in experiment.columns] + ["average"] * experiment.average
            for name in filter(None, [claim.searched, claim.control]):
                assert EXPERIMENTS[name].scales["laptop"].dataset.name == column.dataset
        outcome = on_printed(replace(claim, circular=False), next(iter(SOURCES[claim.paper].values())))
        for measured in outcome.measured:
            each = measured.contrast
            assert measured.result or each.selection or not each.columns[0].table, (claim.name, each)


def test_the_ledger_as_frames_as_text_and_as_csv(store):
    fill(store, "erm", [10, 11, 12])
    fill(store, "drm", [60, 62, 61])
    lines = ledger_as("csv", store).splitlines()
    assert lines[0] == (
        "claim,paper,section,words,evidence,scale,verdict,comparisons,measured,seeds,mean,low,high,note,command"
        ",protocol,conclusion"
    )
    own = {row["claim"]: row for row in csv.DictReader(lines) if row["evidence"] == OURS}
    assert set(own) == set(NAMED)
    found = [own["drm-beats-erm"][name] for name in ("verdict", "scale", "seeds", "mean", "low", "high")]
    assert found == ["holds", "laptop", "3", "50.00", "47.52", "52.48"]
    assert "1 of the 2 declared" in own["drm-beats-erm"]["note"]
    assert all(row["command"] or row["note"] for row in own.values() if row["verdict"] == "untested")
    text = " ".join(ledger_as("text", store).split())
    assert "DRM − ERM on Colored MNIST (-90%) is +50.0 ± 2.5 (61.0 against 11.0" in text
    assert "our records (reduced scale): supported" in text
    ledger = claims.ledger(store)
    assert list(ledger.query("main and evidence == 'our records'").claim) == list(NAMED)
    behind = claims.comparisons(store).query("claim == 'drm-beats-baselines' and evidence == 'our records'")
    assert behind.verdict.value_counts().to_dict() == {"untested": 13, "holds": 1}
    assert behind.margin.max() == pytest.approx(50)
    with pytest.raises(UsageError, match="csv"):
        ledger_as("latex", store)


def test_the_commands_load_neither_torch_nor_pandas():
    program = (
        "import sys; from dgrepro.cli import app;"
        "app(['claims'], standalone_mode=False); app(['audit'], standalone_mode=False);"
        "sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
