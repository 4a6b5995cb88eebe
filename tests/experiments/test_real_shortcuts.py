from collections import Counter

import pytest

from dgrepro import Study, plan
from dgrepro.experiments.real_shortcuts import EVERY_DOMAIN, WITH_SHORTCUT, WITHOUT_SHORTCUT
from dgrepro.runs.ship import is_reportable


@pytest.mark.parametrize("experiment", [*WITH_SHORTCUT, *WITHOUT_SHORTCUT], ids=lambda each: each.name)
def test_only_xrm_is_searched_and_every_run_can_ship(experiment):
    specs = plan(Study(experiment.name, seeds=[3]))
    counts = Counter(spec.method.name for spec in specs)
    assert {name: count for name, count in counts.items() if count > 1} == {"xrm-twins": 6, "xrm": 6}
    assert len({spec.method.options["lr"] for spec in specs if spec.method.name == "xrm-twins"}) == 6
    assert len({spec.dataset for spec in specs}) == 1
    assert all(map(is_reportable, specs))


def test_the_tables_of_every_domain_share_their_first_columns_runs():
    for wide, narrow in zip(EVERY_DOMAIN, WITHOUT_SHORTCUT[:2], strict=True):
        first_column = plan(Study(wide.name, held_out=wide.columns[0].name))
        assert first_column == plan(Study(narrow.name, methods="logistic,drm-linear"))


def test_no_other_selection_rule_applies_to_a_linear_fit():
    name = WITH_SHORTCUT[0].name
    assert plan(Study(name, methods="drm-linear", selection="balanced-validation"))
    assert not plan(Study(name, methods="drm-linear", selection="validation"))
    assert not plan(Study(name, methods="logistic,drm-linear", selection="oracle-last"))
