"""The problems with a known shortcut, on generated files in the official layouts, and the heart data."""

from dataclasses import replace

import numpy as np
import pytest

from dgrepro import Study, UsageError, plan
from dgrepro.data.real_shortcuts import STAMP_COLOURS
from dgrepro.data.registry import build, dataset
from dgrepro.data.sources import SOURCES
from dgrepro.spec import domainbed
from dgrepro.training.run import execute
from dgrepro.training.task import Task
from tests.data import layouts


@pytest.fixture(autouse=True)
def root(monkeypatch, tmp_path):
    return layouts.use_empty_folders(monkeypatch, tmp_path)


def built(name, seed=0, **options):
    return build(dataset(name, size=8, **options), seed)


def splits(data):
    return [rows for domain in data.domains for rows in (domain.train, domain.validation)]


def agreements(data):
    agrees = data.factors["spurious"] == data.y
    return [agrees[np.r_[domain.train, domain.validation]].mean() for domain in data.domains]


def are_disjoint(parts):
    return len(set().union(*map(set, parts))) == sum(len(set(part)) for part in parts)


def test_a_pool_of_faces_holds_the_papers_construction():
    layouts.celeba()
    pooled, papers = built("celeba-hb-pool", seed=3), built("celeba-hb", seed=3)
    for ours, theirs in zip(splits(pooled), splits(papers), strict=True):
        assert np.array_equal(pooled.x[ours], papers.x[theirs])
        assert np.array_equal(pooled.y[ours], papers.y[theirs])
        assert np.array_equal(pooled.factors["spurious"][ours], papers.factors["spurious"][theirs])


def test_every_problem_and_seed_shares_the_faces_and_uses_each_once():
    layouts.celeba()
    names = "celeba-hb-pool", "celeba-ns-pool", "celeba-sm", "celeba-random"
    problems = [built(name, seed) for name in names for seed in (0, 1)]
    assert len({data.x.key for data in problems}) == 1
    assert all(are_disjoint(splits(data)) for data in problems)
    assert len({tuple(data.domains[0].train) for data in problems}) == len(problems)


def test_smiling_is_set_against_male():
    layouts.celeba()
    table = (SOURCES["celeba"].folder / "list_attr_celeba.txt").read_text().splitlines()
    values = np.array([line.split()[1:] for line in table[2:]]) == "1"
    smiling, male = (values[:, table[1].split().index(name)] for name in ("Smiling", "Male"))
    data = built("celeba-sm", label_noise=0)
    assert np.array_equal(data.y, smiling)
    assert np.array_equal(data.factors["spurious"], male)
    assert agreements(data) == pytest.approx([0.9, 0.8, 0.1], abs=0.06)
    assert np.array_equal(built("celeba-random").y, smiling)


def xrays(patients):
    """Every patient has two images, and one NIH patient in ten has one of each class."""
    nih, lines = SOURCES["nih"].folder, ["Image Index,Finding Labels,View Position"]
    for patient in range(patients):
        for visit in (0, 1):
            positive = visit if patient % 10 == 0 else patient // 10 % 2
            name = f"{patient:08}_{visit:03}.png"
            lines.append(f"{name},{'Pneumonia' if positive else 'No Finding'},PA")
            layouts.picture(nih / "images" / name, size=(4, 4))
            name = f"PNEUMONIA/person{patient}_{visit}" if patient % 2 else f"NORMAL/IM-{patient}-{visit}"
            for split in ("train", "val", "test") if patient < 2 else ("train",):
                file = SOURCES["guangzhou"].folder / "chest_xray" / split / f"{name}.jpeg"
                layouts.picture(file, size=(4, 4))
    (nih / "Data_Entry_2017_v2020.csv").write_text("\n".join(lines))


def test_the_hospital_agrees_with_the_label_as_asked_and_no_patient_is_split():
    xrays(patients=200)
    problems = [built("xrays-by-hospital", seed) for seed in range(3)]
    for data in problems:
        files = np.array(data.x.files)
        assert np.array_equal(data.factors["spurious"], ["guangzhou" in file for file in files])
        assert len(set(data.factors["patient"])) == 400
        assert are_disjoint([data.factors["patient"][rows] for rows in splits(data)])
        assert agreements(data) == pytest.approx([0.9, 0.8, 0.1], abs=0.03)
        assert [data.y[domain.train].mean() for domain in data.domains] == pytest.approx([0.5] * 3, abs=0.05)
    assert len({data.x.key for data in problems}) == 1
    other = built("xrays-by-hospital", correlations=(1, 0.5, 0))
    assert agreements(other) == pytest.approx([1, 0.5, 0], abs=0.03)


def test_too_few_patients_are_refused():
    xrays(patients=2)
    with pytest.raises(UsageError, match="too few patients"):
        built("xrays-by-hospital")


def test_the_stamp_has_its_classs_colour_as_often_as_asked_and_covers_only_a_corner():
    layouts.photos("pacs", each=40)
    stamped, plain, rows = built("pacs-stamped"), built("pacs"), np.arange(320)
    x, stamps = stamped.x[rows], stamped.factors["spurious"]
    assert (x[:, :, :2, :2] == STAMP_COLOURS[stamps, :, None, None]).all()
    assert np.array_equal(x[:, :, 2:], plain.x[rows][:, :, 2:])
    assert np.array_equal(x[:, :, :, 2:], plain.x[rows][:, :, :, 2:])
    assert np.array_equal(next(stamped.x.decoded(70, rows=5)), x[70:75])  # as an interrupted pass resumes
    assert agreements(stamped) == pytest.approx([0.1, 0.9, 0.8, 0.7], abs=0.12)
    assert built("pacs-stamped", seed=1).x.key == stamped.x.key
    other = built("pacs-stamped", correlations=(0, 1, 1, 0))
    assert agreements(other) == [0, 1, 1, 0]
    assert len({other.x.key, stamped.x.key, plain.x.key}) == 3


def test_the_heart_data_has_its_published_counts_less_two_repeated_rows():
    data = build(dataset("heart-disease"), 0)
    assert [len(domain.test) for domain in data.domains] == [303, 293, 123, 199]
    assert [data.y[data.domains[at].test].sum() for at in (0, 2)] == [139, 115]
    assert are_disjoint(splits(data))
    assert all(set(data.y[rows]) == {0, 1} for rows in splits(data))
    cholesterol = data.x[:, 4]
    assert np.isnan(cholesterol[data.domains[2].test]).all()  # Switzerland's file has 0 in every row
    assert np.nanmin(cholesterol) > 0


@pytest.mark.parametrize("method", ["logistic", "drm-linear", "weighted-logistic", "erm"])
def test_the_held_out_hospital_has_no_say_in_preprocessing_training_or_selection(method):
    (spec,) = plan(Study("extensions/real-heart", methods=method, seeds=1))
    task = Task(replace(spec, protocol=domainbed(3, 1)), device="cpu")
    data = build(spec.dataset, spec.seed)
    x, y, held_out = data.x.copy(), data.y.copy(), data.domains[0].test
    x[held_out], y[held_out] = 1000 * x[held_out[::-1]], 0
    usual, scrambled = (execute(task, each).record for each in (data, replace(data, x=x, y=y)))
    changed = {name for name in usual.scores if usual.scores[name] != scrambled.scores[name]}
    assert changed
    assert all(name.startswith("test") for name in changed)
    assert (usual.losses, usual.probes) == (scrambled.losses, scrambled.probes)
