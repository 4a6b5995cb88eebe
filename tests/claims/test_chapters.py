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
    fill(Study("drm/colored-mnist", methods="erm", held_out="-90%", draws=1), 50)
    fill(Study("drm/colored-mnist", methods="drm", held_out="-90%", draws=1), 20)
    outputs = execute("findings")
    assert sentences(outputs, holds=False)
    assert sentences(outputs, holds=True) == []
    text = text_of(outputs)
    assert "DRM paper,3,laptop,2,45\n" in text
    assert 'DRM beats ERM.",fails at laptop scale; 1 of 2 declared draws' in text


def test_the_discrepancies_are_ranked_by_size(nothing_shipped):
    for method, percent in {"drm": 60, "half-weight": 30, "other-length": 80}.items():
        fill(Study("extensions/why-drm-colored-mnist", methods=method), percent)
    outputs = execute("discrepancies")
    worth = text_of(outputs).partition("What each difference is worth\n")[2].splitlines()
    assert worth[1] == '"DRM, half the partners\' weight",Colored MNIST,laptop,5,-30.0 ± 0.0'
    assert worth[2].startswith('"DRM, scaling switched"')
    assert sentences(outputs, holds=True) == []


def test_without_records_the_ledger_gives_commands_and_no_verdict(nothing_shipped):
    outputs = execute("claims", scale="smoke")
    (answer,) = sentences(outputs, kind="answer", holds=False)
    assert "reproduces 0" in answer
    assert "smoke" not in answer
    html = "".join(output.data.get("text/html", "") for output in outputs)
    assert 'id="drm-beats-erm"' in html
    assert "dgrepro run drm/colored-mnist --scale laptop --methods drm,erm --held-out -90%<" in html
