"""The manual's examples as printed, the commands as a user runs them, and the two notebooks."""

import hashlib
import re
import shlex
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from dgrepro.cli import app, main
from dgrepro.custom import baselines, config
from tests.chapters import execute, sentences, text_of
from tests.custom.samples import folder, frame
from tests.support import stored

ROOT = Path(__file__).parents[2]
TREES = baselines.TREES  # the other tests grow fewer


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the manual's reader has, and a short schedule."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(config, "STEPS", 2)
    monkeypatch.setattr(sys, "path", list(sys.path))
    patients = frame(40).rename(columns={"signal": "marker", "noise": "weight"}).assign(sex=[*"fmm"] * 40)
    patients.to_csv("patients.csv", index=False)
    patients.head(3)[["sex", "weight", "marker"]].to_csv("new.csv", index=False)
    (folder(tmp_path / "photos") / "café").rename("photos/night")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"book/guide/{page}.md").read_text("utf-8"), re.S)


def outputs_of_commands(page, *to_compare):
    for line in "".join(blocks(page, "bash")).splitlines():
        command, _, file = line.partition("#")[0].partition(" > ")
        _, *words = shlex.split(command)
        words += to_compare if words[0] == "compare" else ()
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        if file:
            Path(file.strip()).write_text(done.stdout, "utf-8")
        yield done.stdout


def test_the_commands_on_ones_own_data(files, trained):
    check, table, dry, images = islice(outputs_of_commands("own-data"), 4)  # the next one downloads
    assert re.search(r"all +40 +40 +40 +120", check)
    assert re.search(r"\nMatchDG( +[+-]?[\d.]+ ± [\d.]+){5}\n", table)
    assert "45 of 45 runs are missing" in dry
    assert re.search(r"(?s) night .*\nERM +[\d.]+ ±", images)
    assert set(pd.read_csv("pairs.csv").method) == {"drm", "matchdg"}


def test_the_commands_on_ones_own_models(files, trained):
    list(outputs_of_commands("own-models"))
    assert Path("baseline/model.json").exists()
    predicted = pd.read_csv("probabilities.csv")
    assert list(predicted.input) == [2, 3, 4]
    assert list(predicted["p(healthy)"] + predicted["p(ill)"]) == pytest.approx([1] * 3, abs=1e-5)


def test_the_command_for_each_piece_of_advice(files, trained):
    patients = pd.read_csv("patients.csv").assign(scanner=[*"aabb"] * 30)
    patients.to_csv("patients.csv", index=False)
    commands = outputs_of_commands("../choosing", "--seeds", "1")
    _, told, untold, _, drm = islice(commands, 5)
    patients.assign(patient=[*range(40)] * 3).to_csv("patients.csv", index=False)  # which needs its option
    known, styles = islice(commands, 2)
    assert Path("balanced/model.json").exists()
    assert Path("model/model.json").exists()
    outputs = {"Group balancing": told, "XRM": untold, "DRM-linear": untold, "DRM": drm, "PerfMatch": known}
    for label, output in (outputs | {"RandMatch": styles}).items():
        assert re.search(rf"\n{label} +[\d.]+ ", output)


def test_the_advice_that_takes_no_domains_runs_without_them(files, trained):
    patients = pd.read_csv("patients.csv").assign(scanner=[*"aabb"] * 30).drop(columns="domain")
    patients.to_csv("patients.csv", index=False)
    fits = [block for block in blocks("../choosing", "bash") if block.startswith("dgrepro fit")]
    assert len(fits) == 2
    for command in fits:
        assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0


def test_the_advice_on_a_better_backbone_can_be_planned_without_its_weights(files, no_data, trained):
    *_, command = blocks("../choosing", "bash")
    done = CliRunner().invoke(app, [*shlex.split(command)[1:], "--dry-run"])
    assert done.exit_code == 0, done.output
    assert "dinov2" in done.output


def test_the_python_on_ones_own_data(files, trained, capsys):
    exec(*blocks("own-data", "python"), scope := {"__name__": "__main__"})
    assert scope["logits"].shape == (120, 2)
    assert re.search(r"(?s)DRM: .* over ERM.*healthy +ill", capsys.readouterr().out)


@pytest.mark.slow
def test_the_commands_on_ones_own_method(files, trained):
    Path("decoupling.py").write_text(*blocks("own-method", "python"))
    smoke, dry, latex, compared = outputs_of_commands("own-method")
    assert re.search(r"Spectral decoupling +[\d.]+ ", smoke)
    assert re.search(r"\d+ decoupling", dry)
    assert "\nSpectral decoupling & not run" in latex
    assert "dgrepro run" not in latex
    assert re.search(r"DRM \+ Spectral decoupling +[\d.]+ ±", compared)


def test_the_options_on_a_table_reach_the_run(files, trained):
    table = (
        frame().rename(columns={"label": "y"}).assign(case=[*range(30)] * 3, n=["2.162", "-9", "950"] * 30)
    )
    table.astype({"signal": int, "noise": int}).to_csv("t.csv", sep=";", index=False)
    options = "--label y --identity case --missing -9 --decimal , --metric auroc --set batch_size=7 --seeds 1"
    done = CliRunner().invoke(
        app, f"compare t.csv --methods perfmatch --held-out C {options}", catch_exceptions=False
    )
    assert "n (33%)" in done.stderr
    assert "Ambiguous" not in done.stderr
    assert "AUROC on each" in done.stdout
    assert (trained[-1].method.name, trained[-1].method.options["batch_size"]) == ("perfmatch", 7)


@pytest.mark.parametrize("command", ["data check", "compare", "fit --out model"])
def test_faulty_data_stops_a_command_before_training(command, files, home, monkeypatch, capsys):
    Path("photos/night/dark/0.png").write_bytes(b"")
    monkeypatch.setattr(sys, "argv", ["dgrepro", *command.split(), "photos"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "photos/night/dark/0.png is empty" in capsys.readouterr().err
    assert not stored(home)


def test_checking_a_table_loads_no_torch(files):
    code = "import sys, dgrepro.cli.custom as c; c.check_command('patients.csv'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_hospitals_files_are_the_official_ones():
    folder = ROOT / "dgrepro" / "examples" / "heart-disease"
    sums = [hashlib.md5(file.read_bytes()).hexdigest()[:8] for file in sorted(folder.glob("*.data"))]
    assert sums == ["2d91a8ff", "22e96bee", "9a87f757", "4249d03c"]


@pytest.mark.parametrize(
    ("name", "choices", "answer"),
    [
        ("own-data", {"held_out": "Hungary"}, r"balanced accuracy averages [\d.]+ .* MatchDG [\d.]+"),
        ("own-method", {}, r"the new method scores [\d.]+ and ERM [\d.]+"),
    ],
)
def test_in_the_book_a_notebook_trains_its_example_and_stores_nothing(
    name, choices, answer, no_data, home, trained
):
    outputs = execute(name, scale="smoke", train=False, seeds=1, device="cpu", **choices)
    assert re.search(answer, *sentences(outputs, kind="answer"))
    assert ("DRM-linear" in text_of(outputs)) == (name == "own-data")
    assert any("image/png" in output.data for output in outputs)
    assert not stored(home)


@pytest.mark.slow
def test_the_sentences_on_the_hospitals_hold(no_data, trained, monkeypatch):
    monkeypatch.setattr(baselines, "TREES", TREES)
    outputs = execute("own-data", train=False, device="cpu")
    assert len(sentences(outputs, holds=True)) == 3


@pytest.mark.parametrize("choices", [{"train": False}, {"dry_run": True, "fresh": True}])
def test_the_notebook_trains_nothing_of_yours_unless_told_to(choices, files, trained):
    outputs = execute("own-data", data="patients.csv", device="cpu", **choices)
    assert "45 of 45 runs are" in text_of(outputs)
    assert not trained


@pytest.mark.slow
def test_the_command_that_the_notebook_prints_runs(files, home, trained):
    frame(domains=["01", "02"]).to_csv("t.csv", index=False)
    text = text_of(
        execute("own-data", data="t.csv", held_out="02", methods="erm", seeds=1, steps=2, device="cpu")
    )
    (command,) = re.findall(r"^papermill .*", text, re.MULTILINE)
    shutil.copytree(ROOT / "notebooks", "notebooks")
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, capture_output=True)
    assert [record.spec.held_out for record in stored(home)] == [("02",)] * 6
