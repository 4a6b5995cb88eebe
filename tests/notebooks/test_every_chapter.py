"""What holds of every notebook. The book's build runs them all under papermill too."""

import ast
import dis
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from types import CodeType, ModuleType

import nbformat
import papermill
import pytest

import dgrepro
from dgrepro import Store, notebook, plan
from dgrepro.book.build import UNRECORDED
from dgrepro.experiments import EXPERIMENTS
from dgrepro.notebook.outputs import SMOKE
from tests.chapters import FOLDER, captions, execute, sentences, text_of
from tests.support import add, made_up, stored

NOTEBOOKS = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
# The report's pages are read as a paper, so they show no code and have no box with an answer.
REPORT = [name for name in NOTEBOOKS if name.startswith("report-") or name == "discrepancies"]
ON_DIGITS = {"methods": "erm,drm", "datasets": "colored-mnist"}
# The chapters that train the report's runs, with parameters that keep each to a few.
CHAPTERS = {
    "live": {},
    "colored-mnist": {"held_out": "-90%"},
    "drm-controls": ON_DIGITS,
    "explanations": {},
    "correlation-shift": ON_DIGITS,
    "celeba": {"methods": "erm,drm", "datasets": "celeba-hb"},
    "domainbed": ON_DIGITS,
    "why-drm": ON_DIGITS,
    "balancing": {"methods": "erm,drm-offset", "datasets": "colored-mnist"},
    "real-shortcuts": {"methods": "logistic,drm-linear,erm", "datasets": "heart-disease"},
    "crossover": {"methods": "erm,matchdg", "datasets": "colored-mnist"},
    "slab": {"methods": "erm,pooled-erm"},
    "rotations": {"methods": "erm,matchdg", "datasets": "turned-mnist", "held_out": "30/45"},
    "match-quality": {"methods": "erm,phase-1", "datasets": "turned-mnist"},
    "lenet": {"methods": "erm,matchdg", "held_out": "75"},
    "pacs": {"methods": "erm,matchdg", "datasets": "pacs-split", "held_out": "S"},
    "chest-xrays": {"methods": "erm,mdghybrid", "datasets": "two-hospital-xrays", "held_out": "NIH PA"},
    "chars74k": {"methods": "erm,matchdg", "datasets": "chars74k", "held_out": "drawn"},
    "why-matchdg": {"methods": "erm,matchdg", "datasets": "turned-mnist"},
}
CHOICES = {"scale", "methods", "held_out", "seeds", "draws", "selection", "hparams", "backbone"}
OPTIONS = {"train", "dry_run", "fresh", "max_hours", "workers", "device", "precision", "scheduler"}


def code_cells(name):
    return [cell for cell in nbformat.read(FOLDER / f"{name}.ipynb", 4).cells if cell.cell_type == "code"]


def private_names(source):
    """What the code takes from dgrepro that no ``__all__`` lists, and any underscored attribute."""
    nodes, modules, wanted = list(ast.walk(ast.parse(source))), {"dgrepro": dgrepro}, []
    for node in nodes:
        if isinstance(node, ast.Import):
            wanted += [
                (dgrepro, a.name.partition(".")[2]) for a in node.names if a.name.startswith("dgrepro.")
            ]
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("dgrepro"):
            home = import_module(node.module)
            wanted += [(dgrepro, node.module.partition(".")[2])] if home is not dgrepro else []
            wanted += [(home, alias.name) for alias in node.names]
            modules |= {
                a.asname or a.name: m
                for a in node.names
                if isinstance(m := getattr(home, a.name, None), ModuleType)
            }
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    wanted += [(modules[a.value.id], a.attr) for a in attributes if getattr(a.value, "id", None) in modules]
    private = [name for home, name in wanted if name not in getattr(home, "__all__", ())]
    return private + [a.attr for a in attributes if re.fullmatch("_[^_].*", a.attr)]


def test_private_names_are_noticed():
    source = (
        "from dgrepro import plot\nfrom dgrepro.runs.plan import trials\nplot.set_style()\nx._y\nplot.gaps"
    )
    assert private_names(source) == ["runs.plan", "trials", "set_style", "_y"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_source_is_visible_has_no_output_and_uses_public_names_only(name):
    found = code_cells(name)
    assert not any(cell.outputs for cell in found)
    is_removed = [bool({"remove-cell", "remove-input"} & set(c.metadata.get("tags", ()))) for c in found]
    assert set(is_removed) == {name in REPORT}
    assert private_names("\n".join(cell.source for cell in found)) == []


def uses_of_names(code):
    """In order, as in ``("LOAD", "scores")``, with those of nested functions and generators."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from uses_of_names(step.argval)
        elif step.opname.endswith(("_NAME", "_GLOBAL")):
            yield step.opname.partition("_")[0], step.argval


def lost_names(sources):
    """What a cell takes from earlier ones and would not find again: deleted, or set anew further down."""
    known, taken, lost = set(), set(), []
    for source in sources:
        own, read = set(), set()
        for use, name in uses_of_names(compile(source, "cell", "exec")):
            if (use == "STORE" and name in taken) or (use == "DELETE" and name not in own):
                lost.append(name)
            if use == "STORE":
                own.add(name)
            elif use == "LOAD" and name in known - own:
                read.add(name)
        known, taken = known | own, taken | read
    return lost


def test_lost_names_are_noticed():
    assert lost_names(["a = b = c = 1", "print(a); c = 2; print(c)", "a = c = 3", "del b"]) == ["a", "b"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_any_cell_can_be_run_again_after_the_last(name):
    assert lost_names(cell.source for cell in code_cells(name)) == []


@pytest.mark.parametrize("name", CHAPTERS)
def test_no_later_cell_sets_a_parameter_that_the_tools_read(name):
    cells = [cell for cell in code_cells(name) if "parameters" not in cell.metadata.get("tags", ())]
    uses = {use for cell in cells for use in uses_of_names(compile(cell.source, "cell", "exec"))}
    allowed = {"selection"} if name == "explanations" else set()  # it says that it drops this one
    assert {name for use, name in uses if use == "STORE"} & (CHOICES | OPTIONS | {"datasets"}) == allowed


@pytest.mark.parametrize("name", CHAPTERS)
def test_takes_the_choices_of_run(name):
    assert set(papermill.inspect_notebook(str(FOLDER / f"{name}.ipynb"))) >= CHOICES | OPTIONS


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name not in UNRECORDED])
def test_the_shipped_records_bear_out_every_sentence(name, home, no_data):
    outputs = execute(name, train=False)
    assert sentences(outputs, holds=False) == []
    assert sentences(outputs, kind="finding" if name in REPORT else "answer")
    assert missing_numbers(outputs) == []
    assert not (home / "records.jsonl").exists()


@pytest.mark.usefixtures("figure_rows")
@pytest.mark.parametrize("name", CHAPTERS)
def test_trains_all_that_it_shows_and_runs_without_records(name, monkeypatch):
    trained, looked_up, find = [], set(), Store.find

    def spy(store, spec):
        looked_up.add((spec.id, spec.probes))
        return find(store, spec)

    monkeypatch.setattr("dgrepro.notebook.training.run", lambda *studies, **options: trained.extend(studies))
    monkeypatch.setattr(Store, "find", spy)
    outputs = execute(name, scale="smoke")
    probes = {spec.id: set(spec.probes) for spec in plan(*trained)}
    assert looked_up
    assert [run for run, wanted in looked_up if run not in probes or not probes[run] >= set(wanted)] == []
    assert missing_numbers(outputs) == []


@pytest.mark.usefixtures("figure_rows")
@pytest.mark.parametrize("name", CHAPTERS)
def test_the_change_that_it_suggests_gives_labelled_rows_beside_the_shipped_ones(name, monkeypatch):
    (parameters,) = (cell for cell in code_cells(name) if "parameters" in cell.metadata.get("tags", ()))
    hparams = ast.literal_eval(re.search(r"hparams = None  # such as (\{.*\})", parameters.source)[1])

    def make_up(*studies, store, **options):
        store = store or Store()
        for spec in store.missing(plan(*studies)):
            probes = {"match-quality": {"overlap": 0.5, "top-10 overlap": 0.5, "mean rank": 50}}
            add(store, replace(made_up(spec, probes=probes), winner=next(iter(spec.first_stage), None)))

    monkeypatch.setattr("dgrepro.notebook.training.run", make_up)
    outputs = execute(name, hparams=hparams, seeds=1, draws=1, **CHAPTERS[name])
    banner, settable, *results = outputs
    for key, value in hparams.items():
        assert f"{key}={value}" in text_of([banner]).replace("\\", "")
        assert re.search(rf"^{key},.*{value}", text_of([settable]), re.MULTILINE)
        assert re.search(rf"^ERM \(.*{key}={value}.*\).* 50\.0", text_of(results), re.MULTILINE)
    assert missing_numbers(outputs) == []


def missing_numbers(outputs):
    return [text for text in sentences(outputs) + captions(outputs) if re.search(r"\bnan\b|n/a", text)]


def test_every_experiment_s_link_names_a_chapter():
    assert {notebook.link(name).partition(".")[0] for name in EXPERIMENTS} <= set(CHAPTERS)


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAPTERS)
def test_trains_at_smoke_scale(name, shared_home, monkeypatch):
    monkeypatch.setenv("DGREPRO_HOME", str(shared_home))
    outputs = execute(name, scale="smoke", seeds=1, workers=1, **CHAPTERS[name])
    assert re.search(r"\b([1-9]\d*) runs, of which \1 ", text_of(outputs))
    assert SMOKE in sentences(outputs, kind="answer")[0]
    assert re.search(r"ERM.*\d+\.\d", text_of(outputs))
    assert any("image/png" in output.data for output in outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAPTERS)
def test_plans_its_real_sweep_without_data(name, home, no_data, monkeypatch):
    monkeypatch.setattr("dgrepro.runs.run._timing", lambda *_, **__: "not timed")  # that takes minutes
    outputs = execute(name, scale="paper", dry_run=True, fresh=True, **CHAPTERS[name])
    assert re.search(r"\b([1-9]\d*) of \1 runs are to be trained afresh", text_of(outputs))
    assert not (home / "records.jsonl").exists()


def under_papermill(name, folder, **parameters):
    """The real command, from a folder that is not the notebook's own."""
    flags = [word for key, value in parameters.items() for word in ("-p", key, str(value))]
    command = [sys.executable, "-m", "papermill", FOLDER / f"{name}.ipynb", "out.ipynb", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900, check=False)
    executed = nbformat.read(folder / "out.ipynb", 4).cells
    return done, [output for cell in executed for output in cell.get("outputs", [])]


def test_papermill_trains_another_version_of_a_table(tmp_path, home, no_data):
    changes = "data.label_noise=0.1,model.width=32,lr=0.003"
    choices = {"scale": "smoke", "seeds": "[7]", "methods": "erm", "held_out": "-90%", "hparams": changes}
    done, outputs = under_papermill("colored-mnist", tmp_path, **choices, draws=1, workers=1)
    assert done.returncode == 0, done.stderr
    (spec,) = {replace(record.spec, probes=()) for record in stored(home)}
    assert (spec.seed, spec.dataset.options["label_noise"], spec.model.options["width"]) == (7, 0.1, 32)
    text = "\n".join(output.get("data", {}).get("text/plain", "") for output in outputs)
    assert re.search(rf"ERM \({changes}\) +\d+\.\d", text)
    assert "Conv2d(2, 32," in text
    assert "-p seeds '[7]'" in text


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"held-out": "-90%"}, "Unknown parameter 'held-out'. Did you mean 'held_out'?"),
        pytest.param({"seeds": "three"}, "seeds must be a whole number", marks=pytest.mark.slow),
        pytest.param({"fresh": True, "seeds": 1}, "dgrepro data get mnist", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_stops_it_with_one_message(parameters, message, tmp_path, home, no_data):
    done, outputs = under_papermill("colored-mnist", tmp_path, **parameters)
    assert done.returncode != 0
    ((line,),) = [output.traceback for output in outputs if output.output_type == "error"]
    assert message in line
    assert message in done.stderr
    assert not (home / "records.jsonl").exists()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_links_lead_somewhere_outside_the_book_too(name):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))[)#]", (FOLDER / f"{name}.ipynb").read_text("utf-8"))
    assert [target for target in targets if not (FOLDER / target).exists()] == []
