"""The build: the real book once, from a wheel, and a one-chapter book for all that can go wrong."""

import json
import re
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from dgrepro import Store, Study, UsageError, plan
from dgrepro.book import build as book
from dgrepro.book.build import build_report
from dgrepro.book.sources import MARKER, source_files
from dgrepro.notebook.outputs import NOT_BORNE_OUT
from tests import browser
from tests.book import links
from tests.support import add, made_up
from tests.wheel import Installation

ROOT = Path(__file__).parents[2]
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def build(out, only=(), train=False):
    return build_report("smoke", train, list(only), out)


def write_notebook(sources, name, code):
    parameters = new_code_cell(
        'scale = None\ntrain = True\ndevice = "auto"', metadata={"tags": ["parameters"]}
    )
    cells = [new_markdown_cell(f"# {name}"), parameters, new_code_cell(code)]
    nbformat.write(new_notebook(cells=cells, metadata=KERNEL), sources / "notebooks" / f"{name}.ipynb")


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A checkout of the one-chapter book."""
    folder = one_chapter(tmp_path / "sources {0}")
    monkeypatch.setattr("dgrepro.book.sources.BOOK_SOURCES", folder)
    monkeypatch.setattr(book, "CHECKOUT", folder)
    return folder


def one_chapter(folder):
    """Makes ``folder`` a book whose one chapter glues a number into the front page."""
    for name in ("notebooks", "book"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
    (folder / "_config.yml").write_text('execute: {execute_notebooks: "off"}')
    (folder / "_toc.yml").write_text("format: jb-book\nroot: book/index\nchapters: [{file: book/runs/one}]")
    (folder / "book" / "index.md").write_text("# Front\n\n{glue:text}`runs/one.ipynb::answer:.1f`")
    write_notebook(folder, "one", "from dgrepro import notebook\nnotebook.keep('answer', 71.25)")
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("installed"))


@pytest.fixture
def no_sphinx(monkeypatch):
    """Sphinx takes seconds. This leaves what it would: a page, and its copies of the sources."""

    def copy(stage, sources):
        shutil.copytree(stage / "book", stage / "_build" / "html" / "_sources" / "book")
        (stage / "_build" / "html" / "index.html").write_text("front")

    monkeypatch.setattr(book, "_sphinx", copy)


def check_numbers(book):
    """Each result in the report's sentences leads to a table that shows it."""
    runs = book / "runs"
    pages = [book / "index.html", *sorted(runs.glob("report-*.html")), runs / "discrepancies.html"]
    assert [page.name for page in pages if not links.read(page).select(".finding")] == []
    assert [page.name for page in pages if links.read(page).select(".cell_input")] == []
    assert [problem for page in pages for problem in links.unsupported_numbers(page)] == []


def check_search(site):
    chapters = {
        "slab": "runs/slab",
        "Fashion-MNIST": "runs/rotations",
        "DRM Table 3": "runs/colored-mnist",
        "MatchDG Table 8": "runs/lenet",
        "PerfMatch": "methods/matchdg",
        "XRM": "methods/rivals",
        "Table 7": "tables",
        "Table 11": "tables",
    }
    *first, absent = browser.first_results(site, [*chapters, "Table 99"])
    assert [address.partition(".html")[0] for address in first] == list(chapters.values())
    index = links.read(site / "book" / "tables.html")
    entries = [index.find(id=address.removeprefix("tables.html#")) for address in first[-2:]]
    assert [entry.find_parent("section")["id"] for entry in entries] == ["table-7", "table-11"]
    assert not absent.startswith("tables.html#")


@pytest.mark.slow
def test_the_real_book_from_a_wheel_is_whole_and_self_contained(installed, tmp_path, home, monkeypatch):
    before = installed.files()
    # A kernel of the user's, which belongs to no Python at all.
    kernel = tmp_path / "jupyter" / "kernels" / "python3"
    kernel.mkdir(parents=True)
    spec = {"argv": [str(tmp_path / "absent"), "{connection_file}"], "display_name": "", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("HOME", str(tmp_path / "empty"))

    page = installed.dgrepro("report", "--out", "out", cwd=tmp_path)

    site = tmp_path / "out" / "html"
    assert (Path(page), installed.files()) == (site / "index.html", before)
    assert not (home / "records.jsonl").exists()
    runs = site / "book" / "runs"
    assert {page.stem for page in runs.glob("*.html")} == {
        p.stem for p in (ROOT / "notebooks").glob("*.ipynb")
    }
    live = BeautifulSoup((runs / "live.html").read_text("utf-8"), "html.parser").select_one(".answer")
    assert re.search(r"\d\.\d", live.text)
    assert not live.select(".withheld")
    front = (site / "book" / "index.html").read_text("utf-8")
    assert 'src="data:image/png' in front
    check_numbers(site / "book")
    # Sphinx takes whatever precedes a colon in a docstring's "Returns" for a type.
    assert "Return type" not in (site / "book" / "api.html").read_text("utf-8")
    for page in (site / "book").rglob("*.html"):
        html = page.read_text("utf-8")
        assert not re.search(r'<(script|img|link)[^>]* (src|href)="(https?:)?//', html), page
    assert links.broken(site) == []
    places = [str(place).encode() for place in (ROOT, tmp_path, installed.packages, home, sys.prefix)]
    for path in site.rglob("*"):
        assert not (path.is_file() and any(place in path.read_bytes() for place in places)), path
    assert browser.problems(site, sorted((site / "book").rglob("*.html"))) == []
    check_search(site)


@pytest.mark.slow
def test_the_browser_notices_each_kind_of_problem(tmp_path):
    (page := tmp_path / "page.html").write_text(
        '<article><img src="absent.png"><pre style="font-size: 9px">x</pre><span class="math">x</span>'
        '<link rel="stylesheet" href="http://127.0.0.1:9/style.css"><p style="width: 900px">wide</p>'
        '<section><div class="cell"><details open><p class="cell_input">code</details><p class="answer">Yes'
        '<details class="hide"></details></div></section></article>'
        '<div class="bd-sidebar-secondary" hidden><a></a></div>'
        '<p class="claim"><a style="color: silver">pale</a></p>'
        '<div class="results"><div class="wide" style="width: 9px"><table><tr>' + "<th>a" * 7
    )
    kinds = {problem.split(": ")[1] for problem in browser.problems(tmp_path, [page])}
    assert kinds == {
        "answer below the code",
        "broken image",
        "fold in the opening",
        "low contrast",
        "no list of contents",
        "small code",
        "hidden column",
        "remote request",
        "maths not rendered",
        "scrolls sideways",
    }


@pytest.mark.slow
def test_a_wheel_carries_the_sources_and_gives_a_copy_that_builds(installed, tmp_path):
    before, copy = installed.files(), tmp_path / "my copy"
    data = [path for path in (ROOT / "dgrepro").rglob("*") if path.suffix not in ("", ".py", ".pyc")]
    assert {path.relative_to(ROOT) for path in data} <= before.keys()
    assert not [name for name in before if name.is_relative_to("dgrepro/_book/book/runs")]

    installed.dgrepro("init", copy, cwd=tmp_path)
    assert source_files(copy) == source_files(ROOT)
    assert all((copy / name).read_bytes() == (ROOT / name).read_bytes() for name in source_files(ROOT))

    page = installed.dgrepro("report", cwd=one_chapter(copy) / "notebooks")
    assert Path(page) == copy / "_build" / "html" / "index.html"
    assert "71.2" in (copy / "_build" / "html" / "book" / "index.html").read_text("utf-8")
    assert installed.files() == before


@pytest.mark.usefixtures("no_sphinx")
def test_a_copy_keeps_the_files_of_the_user_and_names_what_is_broken(tmp_path, monkeypatch):
    monkeypatch.chdir(copy := one_chapter(tmp_path))
    (copy / MARKER).touch()
    mine = [copy / "_build" / "html" / "index.html", copy / "book" / "runs" / "mine.ipynb"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    with pytest.raises(UsageError, match="Choose another --out"):
        build(None)
    assert [path.read_text() for path in mine] == ["mine", "mine"]

    (copy / "notebooks" / "one.ipynb").write_text("<<<<<<< HEAD")
    with pytest.raises(UsageError, match=r"Cannot read the notebook .*one\.ipynb"):
        build(copy / "out")
    (copy / "_toc.yml").unlink()
    with pytest.raises(UsageError, match=r"lacks _toc\.yml.*dgrepro init"):
        build(copy / "out")


@pytest.mark.usefixtures("no_sphinx")
def test_a_wheels_book_lands_in_the_working_directory_whatever_kernel_it_names(
    sources, tmp_path, monkeypatch
):
    monkeypatch.setattr(book, "CHECKOUT", tmp_path / "site-packages")
    monkeypatch.setattr(book, "PACKAGED", sources)
    monkeypatch.chdir(tmp_path)
    kernel = {"kernelspec": {"name": "conda-env-mine", "display_name": "Mine"}}
    nbformat.write(
        new_notebook(cells=[new_code_cell("1")], metadata=kernel), sources / "notebooks" / "one.ipynb"
    )
    before = set(sources.rglob("*"))
    assert build(None) == tmp_path / "_build" / "html" / "index.html"
    assert set(sources.rglob("*")) == before


def test_a_failed_notebook_gives_its_cause_and_leaves_no_number(sources):
    page = build(None)
    assert "71.2" in (page.parent / "book" / "index.html").read_text("utf-8")
    assert (sources / "book" / "runs" / "one.ipynb").exists()
    write_notebook(sources, "one", "raise KeyError('the cause')")
    with pytest.raises(UsageError, match=r"(?s)Notebook one failed.*KeyError: 'the cause'"):
        build(None)
    left = [*(sources / "_build").rglob("*"), *(sources / "book").rglob("*.ipynb")]
    assert [path.name for path in left if path.is_file()] == [book.WRITTEN]


GUARDED = "from dgrepro import notebook\nnotebook.finding('It gains.', holds=False)"


@pytest.mark.usefixtures("no_sphinx")
def test_a_false_sentence_fails_the_build_unless_the_records_are_the_readers(sources, monkeypatch):
    monkeypatch.setattr(book, "BOOK_SOURCES", sources)
    write_notebook(sources, "one", GUARDED)
    with pytest.raises(UsageError, match=r"Notebook one .*It gains"):
        build_report(None, False, [], None)
    add(Store(), made_up(plan(Study("matchdg/slab"))[0]))
    site = build_report(None, False, [], None).parent
    assert NOT_BORNE_OUT in (site / "_sources" / "book" / "runs" / "one.ipynb").read_text("utf-8")


@pytest.mark.usefixtures("no_sphinx")
def test_a_notebook_gets_the_builds_choices_and_is_downloaded_without_them(sources):
    write_notebook(sources, "one", "print(scale, train, device)")
    site = build_report("smoke", False, [], None, "cpu").parent
    downloaded = nbformat.read(site / "_sources" / "book" / "runs" / "one.ipynb", 4)
    assert downloaded.cells[-1].outputs[0].text == "smoke False cpu\n"
    assert [c.source for c in downloaded.cells] == [
        c.source for c in nbformat.read(sources / "notebooks" / "one.ipynb", 4).cells
    ]
    assert "papermill" not in downloaded.metadata
    with pytest.raises(UsageError, match="Unknown device 'gpu'"):
        build_report(None, False, [], None, "gpu")
    with pytest.raises(UsageError, match="no device 'cuda:99'"):
        build_report(None, False, [], None, "cuda:99")
    assert (site / "_sources" / "book" / "runs" / "one.ipynb").exists()


@pytest.mark.parametrize(("users", "threads"), [(None, "1"), ("3", "3")])
def test_a_kernel_has_one_thread_unless_the_user_says_otherwise(users, threads, sources, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if users:
        monkeypatch.setenv("OMP_NUM_THREADS", users)
    write_notebook(sources, "one", "import os\nprint(os.environ['OMP_NUM_THREADS'])")
    executed = book.execute(sources / "notebooks" / "one.ipynb", {})
    assert executed.cells[-1].outputs[0].text == f"{threads}\n"


@pytest.mark.usefixtures("no_sphinx")
def test_notebooks_that_only_read_records_are_executed_last(sources, tmp_path, monkeypatch):
    order = []
    for name in ("claims", "discrepancies", "report-drm", "slab"):
        write_notebook(sources, name, "")
    monkeypatch.setattr(book, "execute", lambda path, parameters: order.append(path.stem) or new_notebook())
    build(tmp_path / "out", ["claims", "slab"], train=True)
    assert order == ["slab", "one", "claims", "discrepancies", "report-drm"]


def test_a_warning_fails_the_build(sources, tmp_path):
    write_notebook(sources, "one", "pass")
    with pytest.raises(UsageError, match="'answer' not found"):
        build(tmp_path / "out")
    assert not list((tmp_path / "out").rglob("*.html"))


@pytest.mark.usefixtures("no_sphinx")
def test_only_keeps_another_notebook_until_the_records_change(sources, tmp_path, home):
    log = tmp_path / "log"
    for name in ("one", "two"):
        write_notebook(sources, name, f"print({name!r}, train, file=open({str(log)!r}, 'a'), flush=True)")

    def executed(*only):
        log.write_text("")
        build(tmp_path / "out", only, train=True)
        return log.read_text().splitlines()

    assert executed("two") == ["two True", "one False"]
    assert executed("notebooks/two.ipynb") == ["two True"]
    (home / "records.jsonl").write_text("\n")
    assert executed("two") == ["two True", "one False"]


@pytest.mark.usefixtures("no_sphinx")
def test_out_keeps_the_files_of_the_user(sources, tmp_path):
    write_notebook(sources, "one", "pass")
    site = build(tmp_path / "out").parent
    mine = [site.parent / "notes.txt", site / "CNAME", site / "_sources" / "mine.txt"]
    for path in mine:
        path.write_text("mine")
    write_notebook(sources, "one", "1 / 0")
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        build(tmp_path / "out")
    assert {path for path in site.parent.rglob("*") if path.is_file()} == {*mine, site / book.WRITTEN}


def test_out_refuses_a_site_that_is_not_ours(sources, tmp_path):
    (tmp_path / "html").mkdir()
    (tmp_path / "html" / "index.html").write_text("mine")
    with pytest.raises(UsageError, match="Choose another --out"):
        build(tmp_path)
    with pytest.raises(UsageError, match="Cannot write the book"):
        build(tmp_path / "html" / "index.html")
    assert (tmp_path / "html" / "index.html").read_text() == "mine"


def test_a_wrong_name_stops_before_the_last_build_is_removed(sources):
    (page := sources / "_build" / "html" / "index.html").parent.mkdir(parents=True)
    page.write_text("last")
    with pytest.raises(UsageError, match="Did you mean 'one'"):
        build(None, ["onee"])
    with pytest.raises(UsageError, match="Did you mean 'laptop'"):
        build_report("lapto", False, [], None)
    assert page.read_text() == "last"
