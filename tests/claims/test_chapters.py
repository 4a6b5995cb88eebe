"""The chapters that read the ledger and the audit."""

import pytest

from dgrepro import Store, Study, plan
from dgrepro.runs import store as stores
from tests.chapters import execute, sentences, text_of
from tests.support import add, made_up


@pytest.fixture
def nothing_shipped(monkeypatch, tmp_path):
    monkeypatch.setattr(stores, "shipped_records", lambda: stores.RecordFolder(tmp_path, "*.jsonl"))


def fill(study, percent):
    add(Store(), *(made_up(spec, test=[(percent + spec.seed) / 100]) for spec in plan(study)))


def test_the_front_page_says_nothing_that_records_do_not_bear_out(nothing_shipped):
    fill(Study("drm/colored-mnist", scale="paper", methods="erm", held_out="-90%", draws=1), 50)
    fill(Study("drm/colored-mnist", scale="paper", methods="drm", held_out="-90%", draws=1), 20)
    outputs = execute("findings")
    assert sentences(outputs, holds=False)
    assert sentences(outputs, holds=True) == []
    text = text_of(outputs)
    assert "69.7 / 10.0,21.0 ± 2.5,51.0 ± 2.5," in text
    assert text.count("See the ledger") == 9


def test_the_discrepancies_are_ranked_by_size(nothing_shipped):
    for method, percent in {"drm": 60, "half-weight": 30, "other-length": 80}.items():
        fill(Study("extensions/why-drm-colored-mnist", methods=method), percent)
    outputs = execute("discrepancies")
    worth = text_of(outputs).partition("What each difference is worth\n")[2].splitlines()
    assert [line.rpartition(",")[2] for line in worth[1:3]] == ["-30.0 ± 0.0", "+20.0 ± 0.0"]
    assert len(sentences(outputs, holds=True)) == 1  # on the audit, which needs no records


@pytest.mark.parametrize("name", ["report-drm", "report-matchdg", "report-beyond"])
def test_without_records_the_report_states_no_result(name, nothing_shipped):
    outputs = execute(name)
    assert sentences(outputs, holds=False)
    assert sentences(outputs, holds=True) == []


def test_without_records_the_ledger_gives_commands_and_no_verdict(nothing_shipped):
    outputs = execute("claims", scale="smoke")
    (answer,) = sentences(outputs, kind="answer", holds=False)
    assert "reproduces 0" in answer
    assert "smoke" not in answer
    html = "".join(output.data.get("text/html", "") for output in outputs)
    assert 'id="drm-beats-erm"' in html
    assert "dgrepro run drm/colored-mnist --scale laptop --methods drm,erm --held-out -90%<" in html
