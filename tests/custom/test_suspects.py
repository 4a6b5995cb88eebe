"""DRM-linear, and what a comparison says of the shortcut."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from dgrepro import Data, Store, UsageError, compare, fit, load
from tests.custom.samples import QUICK, frame

pytestmark = pytest.mark.usefixtures("trained")
ONE = {"held_out": "C", "seeds": 1, **QUICK}


def tagged(rows=600, flips=(0.03, 0.25, 0.9)):
    """``marker`` alone gets 84% right. ``tag`` disagrees with the label at these rates in A, B and C."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3 * rows)
    tag = y ^ (rng.random(3 * rows) < np.repeat(flips, rows))
    return pd.DataFrame(
        {
            "label": np.array(["healthy", "ill"])[y],
            "domain": np.repeat([*"ABC"], rows),
            "tag": np.array(["old", "new"])[tag],
            "marker": 2 * y + rng.normal(size=3 * rows),
            "age": rng.normal(50, 10, 3 * rows),
        }
    )


def said(result):
    return " ".join(str(result).split())


def linear_records():
    return [record for record in Store().own if record.spec.method.name == "drm-linear"]


def test_it_is_a_default_row_that_undoes_a_shortcut_and_names_it():
    result = compare(tagged(), **ONE)
    assert result.score("drm-linear").mean > 80 > 65 > result.score("logistic").mean
    ranking = result.ranking()
    assert (ranking.feature[0], sorted(ranking.feature)) == ("tag", ["age", "marker", "tag"])
    assert ranking.p_value[0] < 0.001 < 0.05 < ranking.p_value[1]
    assert re.search(r"Possible shortcut.* tag \(.* (old|new)\).*equally strong.* 1 of 1 fits", said(result))
    assert set(result.scores().query("method == 'drm-linear'").selection) == {"balanced-validation"}
    assert compare(tagged(), dry_run=True, **ONE).ranking().equals(ranking)


def test_the_held_out_domain_decides_neither_the_model_nor_the_ranking():
    table = tagged()
    other = table.assign(label=table.label.where(table.domain != "C", table.label.to_numpy()[::-1]))
    first, second = (compare(data, "drm-linear", **ONE) for data in (table, other))
    assert first.ranking().equals(second.ranking())
    ill = [
        r.predictions().query("method == 'drm-linear'").set_index("input")["p(ill)"] for r in (first, second)
    ]
    assert ill[0].to_dict() == pytest.approx(ill[1].to_dict())


def test_the_penalty_is_selected_on_weighted_validation_rows(monkeypatch):
    """One candidate reads the tag and one the marker. Plain validation prefers the tag."""
    real = LogisticRegression.fit

    def fit_one_column(self, x, *rest):
        is_tag = np.isin(x, (0, 1)).all(0)
        return real(self, x * (is_tag if self.C == 1 else ~is_tag), rest[0])

    monkeypatch.setattr(LogisticRegression, "fit", fit_one_column)
    result = compare(tagged(flips=(0.0, 0.15, 0.9)), "drm-linear", **ONE)
    assert result.score("logistic").mean < 20
    assert result.score("drm-linear").mean > 80


@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy"])
def test_without_a_shortcut_it_is_logistic_regression_fitted_once(metric, monkeypatch):
    fits, real = [], LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *given: fits.append(1) or real(*given))
    result = compare(tagged(200, flips=(0.2, 0.2, 0.2)), "drm-linear", metric=metric, **ONE)
    ill = result.predictions().groupby("method")["p(ill)"].apply(list)
    assert ill["drm-linear"] == ill["logistic"]
    assert len(fits) == 3
    assert re.search("no evidence of a shortcut.*equally strong.* 0 of 1 fits", said(result))


def test_it_weighs_unequal_classes_alike():
    table = tagged(1500)
    table = table[(table.label == "healthy") | (table.index % 5 == 0)]
    result = compare(table, "drm-linear", **ONE)
    assert result.score("drm-linear", metric="worst-group").mean > 70


def test_repeated_rows_of_a_patient_are_no_evidence():
    table = tagged(40, flips=(0.5, 0.5, 0.5)).assign(group=range(120))
    table = table.loc[table.index.repeat(20)].reset_index(drop=True)
    table["age"] += np.random.default_rng(1).normal(size=len(table))
    assert "no evidence of a shortcut" in said(compare(table, "drm-linear", **ONE))


def test_it_is_fitted_saved_and_loaded_and_states_its_cost(tmp_path, capsys):
    table = tagged()
    new = table.query("domain == 'C'")
    fit(table.query("domain != 'C'"), "drm-linear").save(tmp_path / "model")
    assert re.search(
        "(?s)cancelled.*most for tag .*plain logistic regression has.*costs",
        capsys.readouterr().err,
    )
    model = load(tmp_path / "model")
    assert np.mean(np.array(model.decide(model.predict(new))) == new.label) > 0.8
    fit(frame(), "drm-linear")
    assert "this model is plain logistic regression" in capsys.readouterr().err


def test_it_needs_two_training_domains_and_the_ranking_two_in_all():
    two = tagged().query("domain != 'B'")
    with pytest.raises(UsageError, match="two training domains"):
        compare(two, "drm-linear", **ONE)
    with pytest.raises(UsageError, match="two training domains"):
        fit(two.drop(columns="domain"), "drm-linear")
    both, one = compare(two, seeds=1, **QUICK), compare(two, **ONE)
    assert "drm-linear" not in set(both.scores().method)
    assert both.ranking().feature[0] == "tag"
    assert one.ranking().empty
    assert "No shortcut could be sought" in said(one)


def test_other_methods_alone_make_no_search(home):
    result = compare(tagged(100), "erm", **ONE)
    assert result.ranking().empty
    assert "shortcut" not in str(result)
    assert not linear_records()
    assert not (home / "shortcuts").exists()


def test_a_columns_name_stays_text_and_follows_a_renaming():
    compare(tagged(), "drm-linear", **ONE)
    name = "tag <b>$x$</b> & 5%"
    result = compare(tagged().rename(columns={"tag": name}), "drm-linear", **ONE)
    assert name in said(result)
    assert name in unescape(result._repr_html_())
    assert "<b>$" not in result._repr_html_() + result.render("markdown") + result.render("latex")
    assert r"\& 5\%" in result.render("latex")


def test_empty_cells_can_be_the_shortcut():
    table = tagged()
    table = table.assign(age=table.age.where(table.tag == "old")).drop(columns="tag")
    assert "age (whether it is missing)" in said(compare(table, "drm-linear", **ONE))


@pytest.mark.parametrize("as_files", [False, True])
def test_images_get_a_sheet_of_each_end(as_files, tmp_path):
    """Red is the tag, and green the marker."""
    table = tagged(100, flips=(0.0, 0.4, 0.9))
    colours = np.c_[60 + 140 * (table.tag == "new"), 100 + 20 * table.marker, table.age]
    images = np.random.default_rng(0).normal(colours[:, None, None], 9, (300, 16, 16, 3))
    images = images.clip(0, 255).astype(np.uint8)
    data = Data(images, label=table.label, domain=table.domain)
    if as_files:
        data = tmp_path / "images"
        for row, image in enumerate(images):
            (folder := data / table.domain[row] / table.label[row]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{row}.png")
    backbone = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    result = compare(data, "drm-linear", backbone=backbone, frozen=True, image_size=16, **ONE)
    (file,) = re.findall(r"\S+\.png", str(result))
    red = np.asarray(Image.open(file))[30:110, :, 0]
    assert sorted([red[:, :570].mean(), red[:, 600:].mean()]) == pytest.approx([60, 200], abs=5)
