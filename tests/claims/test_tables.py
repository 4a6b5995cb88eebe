import pytest

from dgrepro import Store, Study, analysis, claims, notebook, plan
from dgrepro.published import all_figures
from tests.support import add, made_up


@pytest.fixture(scope="module")
def shipped():
    return claims.table_verdicts().set_index(["source", "table"])


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    return Store(shipped=False)


def test_every_printed_table_has_one_row_and_a_link(shipped):
    printed = {(figure.source, figure.table) for figure in all_figures() if figure.source != "ICML paper"}
    assert sorted(shipped.index) == sorted(printed)
    assert all(".ipynb#" in notebook.link(name) for name in shipped.experiment)
    assert (shipped.ran <= shipped.figures).all()


def test_frozen_features_are_no_coverage_but_their_scores_are_reported(shipped):
    pacs = shipped.loc["DRM paper", "10"]
    assert (pacs.ran, pacs.figures, pacs.verdict) == (0, 60, "not testable at this scale")
    scores = analysis.scores(Study("drm/pacs", methods="drm")).query("setting == 'average'")
    assert analysis.summarise(scores).text.item() in pacs.reason
    assert shipped.loc["DRM paper", "2"].verdict == "partly tested"


def test_the_slab_table_is_judged_on_its_target_and_not_on_its_training_domains(shipped):
    slab = shipped.loc["MatchDG report", "1"]
    assert (slab.protocol, slab.ran, slab.verdict) == ("as published", 27, "figures differ")


@pytest.mark.parametrize(
    ("percents", "expected"),
    [
        ((50, 60, 70, 80, 90), "supported"),
        ((50, 60, 70, 80, 75), "partly supported"),
        ((90, 80, 70, 60, 50), "not supported"),
    ],
)
def test_a_reduced_table_takes_its_verdict_from_the_claims_on_it(store, percents, expected):
    methods = "randmatch", "perfmatch-25", "perfmatch-50", "perfmatch-75", "perfmatch"
    for method, percent in zip(methods, percents, strict=True):
        specs = plan(Study("matchdg/fractions-mnist", methods=method, seeds=2))
        add(store, *(made_up(spec, test=[percent / 100]) for spec in specs))
    tables = claims.table_verdicts(store).set_index("experiment")
    row = tables.loc["matchdg/fractions-mnist"]
    assert (row.protocol, row.ran, row.figures, row.verdict) == ("reduced scale", 5, 10, expected)
    assert tables.loc["matchdg/slab", ["protocol", "verdict"]].tolist() == ["not run", "not tested"]


def test_a_few_cells_at_the_published_protocol_are_judged_without_deciding_the_table():
    study = Study("matchdg/rotated-mnist", scale="paper", methods="erm,perfmatch", held_out="30/45")
    store = Store()
    add(store, *(made_up(spec, test=[0.1 + spec.seed / 1000]) for spec in plan(study)))
    row = claims.table_verdicts(store).set_index("experiment").loc[study.experiment]
    assert (row.protocol, row.verdict) == ("reduced scale, partly at full size", "supported")
    assert "2 held-out figures are clearly different" in row.reason
