"""The report's linear rows are the models that ``compare`` fits, given the same rows and splits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from dgrepro import Data, Store, Study, compare, plan
from dgrepro.custom.readers import collection_of
from dgrepro.custom.split import Splitter
from dgrepro.data.base import Domain, MultiDomainData
from dgrepro.training.run import execute
from dgrepro.training.task import Task

AGREEMENT = {"north": 0.97, "south": 0.7, "west": 0.1}
EACH = 400


def examples(kind, positive_share, told):
    """A weak marker, and a tag whose link to the label differs by domain."""
    rng = np.random.default_rng(0)
    domain = np.repeat(list(AGREEMENT), EACH)
    y = (rng.random(len(domain)) < positive_share).astype(int)
    tag = y ^ (rng.random(len(y)) > np.repeat(list(AGREEMENT.values()), EACH))
    marker = y + rng.normal(size=len(y))
    roles = {"label": y, "domain": domain} | ({"shortcut": tag} if told else {})
    if kind == "table":
        marker[rng.random(len(y)) < 0.1] = np.nan
        ward = rng.choice(["a", "b", "c"], len(y))
        return Data(pd.DataFrame({"marker": 100 * marker, "tag": tag, "ward": ward}), **roles), {}
    x = np.c_[100 * marker, tag + rng.normal(0, 0.1, len(y)), rng.normal(size=(len(y), 4))]
    return Data(x.astype(np.float32), **roles), {"backbone": torch.nn.Identity(), "frozen": True}


def as_built(data, is_table):
    """The same examples and split, in the form that one of the report's builders gives."""
    rows = collection_of(data)
    split = Splitter(rows).split(0, "west")
    masks = split.train, split.validation, split.test
    domains = [
        Domain(name, *(np.flatnonzero(mask & (rows.domain == position)) for mask in masks))
        for position, name in enumerate(rows.domains)
    ]
    codes = tuple(i for i, column in enumerate(rows.columns) if column.categories is not None)
    return MultiDomainData(
        np.asarray(rows.x),
        rows.y,
        classes=2,
        domains=tuple(domains),
        fingerprint="generated",
        factors={"spurious": rows.shortcut if rows.shortcut is not None else 1 - rows.y},
        categorical=codes if is_table else None,
    )


@pytest.mark.parametrize(("kind", "positive_share"), [("table", 0.5), ("features", 0.3)])
@pytest.mark.parametrize("methods", [("logistic", "drm-linear"), ("weighted-logistic",)])
def test_the_two_routes_agree(trained, kind, positive_share, methods):
    data, network = examples(kind, positive_share, told=methods == ("weighted-logistic",))
    compare(data, methods, held_out="west", seeds=1, steps=1, **network)
    compared = {record.spec.method.name: record for record in Store().own}
    for spec in plan(Study("extensions/real-heart", methods=methods, seeds=1)):
        task = Task(replace(spec, held_out=("west",)), device="cpu")
        ours, theirs = execute(task, as_built(data, kind == "table")).record, compared[spec.method.name]
        assert ours.scores == theirs.scores
        assert ours.probes.items() <= theirs.probes.items()
    if "drm-linear" in methods:
        assert compared["drm-linear"].probes["shortcut-detected"]
        assert compared["drm-linear"].scores != compared["logistic"].scores
