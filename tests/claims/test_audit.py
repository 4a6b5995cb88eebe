import csv
from dataclasses import replace
from statistics import fmean, pstdev

import numpy as np
import pytest

from dgrepro import UsageError, claims
from dgrepro.claims.audit import audit_as, audit_rows
from dgrepro.claims.printed import combined
from dgrepro.published import Figure, Quote


def row(
    method, text, table="3", settings=("a", "b", "c", "average"), dataset="toy", source="Paper", **fields
):
    """A row from cells such as ``70.1±0.4``."""
    found = []
    for setting, entry in zip(settings, text.split(), strict=False):
        mean, _, spread = entry.partition("±")
        numbers = float(mean), float(spread) if spread else None, "population-se" if spread else "", 3
        figure = Figure(source, table, dataset, method, setting, "accuracy", *numbers, "", mean, spread)
        found.append(replace(figure, **fields))
    return found


def flags(found, said=()):
    return [(made["check"], made["subject"]) for made in audit_rows(found, said) if made["flagged"]]


def honest_paper(seed):
    """A detailed table and its summary, rounded from three made-up runs of each of six methods."""

    def cell(runs):
        return f"{fmean(runs):.1f}±{pstdev(runs) / 3**0.5:.1f}"

    random, found = np.random.default_rng(seed), []
    for method in "uvwxyz":
        runs = random.normal(random.uniform(20, 90, (3, 1)), random.uniform(0.1, 5, (3, 1)), (3, 3))
        found += row(method, " ".join([*map(cell, runs), f"{runs.mean():.1f}"]))
        summary = f"{cell(min(runs, key=fmean))} {cell(runs.mean(0))}"
        found += row(method, summary, "1", ("worst", "average"))
    return found


def test_rounding_alone_is_never_flagged():
    for seed in range(100):
        made = audit_rows(honest_paper(seed))
        assert {each["check"] for each in made} >= {"average", "summary", "spread"}
        assert not any(each["flagged"] for each in made), seed


def test_a_slip_planted_in_any_mean_is_flagged_in_its_row_alone():
    paper = honest_paper(0)
    for index, figure in enumerate(paper):
        slip = replace(figure, mean=figure.mean + 0.7, mean_text=f"{figure.mean + 0.7:.1f}")
        found = flags([*paper[:index], slip, *paper[index + 1 :]])
        assert {subject for _, subject in found} == {f"{figure.method} on toy"}


@pytest.mark.parametrize(
    ("cells", "flagged"),
    [
        ("70.0 70.0 70.0 70.1", False),  # 70.05 throughout
        ("70.0 70.0 70.0 70.2", True),
        ("70.10 70.20 70.20 70.20", False),  # padded with zeros
        ("70.11 70.21 70.21 70.21", True),
        ("70 70.3 70.3 70.4", True),  # a zero cut off does not loosen the check
    ],
)
def test_an_average_is_allowed_its_rounding_and_no_more(cells, flagged):
    assert flags(row("x", cells)) == [("average", "x on toy")] * flagged


@pytest.mark.parametrize(("overall", "flagged"), [("60.0", False), ("61.0", True)])
def test_an_average_over_data_sets(overall, flagged):
    cells = {"one": "50.0", "two": "70.0", "all": overall}
    found = [f for name, text in cells.items() for f in row("x", text, "2", ["average"], name)]
    assert flags(found) == [("average", "x on all data sets")] * flagged


@pytest.mark.parametrize(
    ("summary", "kinds"),
    [
        ("10.0±4.0 50.0±1.5", []),
        ("10.0±4.1 50.0±1.5", ["summary"]),
        ("60.0±1.0 50.0±1.5", ["summary"]),  # a cell of the row, but not its lowest
        ("10.0±4.0 50.1±1.5", ["summary"]),
        ("10.0±4.0 50.0±0.5", ["spread"]),
        ("10.0±4.0 50.0±2.2", ["spread"]),
    ],
)
def test_a_summary_against_its_detail(summary, kinds):
    found = row("x", "80.0±1.0 60.0±1.0 10.0±4.0 50.0") + row("x", summary, "1", ("worst", "average"))
    assert [kind for kind, _ in flags(found)] == kinds


def test_a_copied_run_is_flagged_once_with_all_its_rows():
    found = [
        f
        for method, first in zip("xyz", "123", strict=True)
        for f in row(method, f"5{first}.0±1.0 64.4±1.4 76.2±1.3")
    ]
    assert flags(found + row("w", "54.0±1.0 64.4±1.5 76.2±1.3")) == [("repeat", "x, y, z on toy")]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("98.9±0.0 99.0±0.1 98.9±0.1", "98.9±0.0 99.0±0.1 98.9±0.1"),  # at a ceiling
        ("64.4±1.4 50.0±1.0 76.2±1.3", "64.4±1.4 51.0±1.0 76.2±1.3"),  # not neighbours
    ],
)
def test_likely_coincidences_are_not_flagged(a, b):
    assert flags(row("x", a) + row("y", b)) == []


@pytest.mark.parametrize(
    ("again", "words"), [("81.4±0.1", "differ by -0.1 ± 0.9"), ("85.0±0.1", "differ by -3.7 ± 0.9")]
)
def test_a_setting_with_two_results(again, words):
    (check,) = audit_rows(row("x", "81.3±0.2", "2") + row("x", again, "10"))
    assert (check["check"], check["flagged"], check["place"]) == ("twice", True, "Tables 2 and 10")
    assert words in check["finding"]


@pytest.mark.parametrize(
    ("again", "rival", "quoted", "weight"),
    [
        ("82.5", "matchdg", "", ("order", "MatchDG (82.1)")),
        ("82.5", "y", "", ("number", "")),  # no paper concludes anything from two baselines' order
        ("81.9", "matchdg", "", ("detail", "")),
        ("82.5", "matchdg", "Z", ("copy", "MatchDG (82.1)")),
        ("81.3", "matchdg", "", ("", "")),
    ],
)
def test_a_flag_is_weighed_by_what_hangs_on_it(again, rival, quoted, weight):
    twice = row("x", "81.3", "2", quoted_from=quoted) + row("x", again, "10", quoted_from=quoted)
    (check,) = audit_rows(twice + row(rival, "82.1", "2"))
    assert (check["stake"], check["passes"]) == weight


def test_what_is_not_one_setting_twice():
    assert flags(row("x", "81.3±0.2", "2") + row("x", "81.32±0.20", "10")) == []
    assert (
        flags(row("x", "81.3", "4", source="MatchDG report") + row("x", "85.0", "5", source="MatchDG report"))
        == []
    )
    assert flags(row("x", "81.3") + row("x", "85.0", source="Other")) == []
    quoted = row("x", "81.3", quoted_from="Z") + row("x", "85.0", source="Other", quoted_from="Z")
    assert flags(quoted) == [("twice", "x on toy")]


TABLE = row("new", "70.0 60.0") + row("old", "50.0 55.0") + row("rival", "58.0 61.0")


def quote(relation, number, settings="a", methods="new", against=""):
    return Quote("Paper", "1", "It", relation, number, "", "3", "toy", settings, methods, against)


@pytest.mark.parametrize(
    ("relation", "right", "wrong", "cells"),
    [
        ("is", "70.0", "70.1", {}),
        ("is", "12", "20", {"against": "*"}),
        ("is", "20", "12", {"against": "*;-rival"}),
        ("about", "13", "14", {"against": "rival"}),
        ("up to", "20", "5", {"against": "old", "settings": "a;b"}),
        ("more than", "12", "13", {"against": "old", "settings": "a;b"}),
        ("at most", "61", "60", {"methods": "*;-new", "settings": "a;b"}),
        ("rank", "2", "1", {"against": "*", "settings": "b"}),
    ],
)
def test_a_quoted_number(relation, right, wrong, cells):
    assert flags(TABLE, [quote(relation, right, **cells)]) == []
    assert flags(TABLE, [quote(relation, wrong, **cells)]) == [("prose", "It")]


def test_one_reading_that_fits_is_enough_and_a_stray_number_is_traced():
    assert flags(TABLE, [quote("is", "20", against="*"), quote("is", "20", against="old")]) == []
    (check,) = audit_rows(TABLE, [quote("is", "58.0")])
    assert "in Table 3, for rival on toy" in check["finding"]
    with pytest.raises(ValueError, match="lacks a column"):
        audit_rows(TABLE, [quote("is", "70.0", settings="a;d")])


def test_the_interval_of_a_printed_difference_is_welchs():
    from scipy.stats import ttest_ind

    a, b = [70.0, 72.0, 77.0], [60.0, 61.0, 62.5]
    (x,), (y,) = (row("x", f"{fmean(runs)}±{pstdev(runs) / 3**0.5}") for runs in (a, b))
    found = combined([(1, x), (-1, y)])
    assert (found.low, found.high) == pytest.approx(
        tuple(ttest_ind(a, b, equal_var=False).confidence_interval())
    )
    assert combined([(1, x), (-1, row("y", "60.0")[0])]).low is None


def test_the_papers_audit_in_both_formats():
    rows = list(csv.DictReader(audit_as("csv").splitlines()))
    assert (rows[0]["subject"], rows[0]["gap"]) == ("ERM on DomainNet", "5.03")
    text = " ".join(audit_as("text").split())
    assert all(found["finding"] in text and "not in the PDF" in found["note"] for found in rows)
    with pytest.raises(UsageError, match="csv"):
        audit_as("latex")


def test_the_frames_have_every_check_and_every_reading():
    checks, readings = claims.audit(), claims.readings()
    assert checks.flagged.sum() == len(audit_as("csv").splitlines()) - 1 < len(checks)
    assert checks[checks.flagged].methods.iloc[0] == "erm"
    sentences = readings.groupby(["source", "section", "subject"]).fits.any()
    prose = checks.query("check == 'prose'")
    assert (len(sentences), (~sentences).sum()) == (len(prose), prose.flagged.sum())
