"""How a notebook becomes a page, in one small book with the real configuration, and the checks of links."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from dgrepro.book.build import build_report
from dgrepro.book.sources import MARKER
from tests import browser
from tests.book import links

ROOT = Path(__file__).parents[2]


def folded(code):
    return new_code_cell(code, metadata={"tags": ["hide-input"]})


CHAPTER = [
    new_markdown_cell("# A chapter\n\nDoes it help?"),
    folded("from pandas import DataFrame\nfrom dgrepro import notebook"),
    folded("frame = DataFrame({'gap': [2.5]})\nnotebook.show(frame, 'Settings', folded=True)"),
    folded("notebook.answer(f'By {notebook.cite(2.5, \"slab.ipynb#table-main\")}.', holds=True)"),
    new_markdown_cell("Here is the evidence."),
    folded("notebook.show(frame, 'Main')"),
    new_markdown_cell("## DRM's partners\n\nSee [the settings](#table-settings)."),
    new_code_cell("notebook.show(frame[:0], 'Empty')  # some settings in plain sight"),
    folded("first = 1"),
    folded("notebook.finding('It is [explained](../book/index.md) *[here](#drms-partners)*.', holds=True)"),
]
FRONT = """# Front

[A table](runs/slab.ipynb#table-settings), and [one without records](runs/slab.ipynb#table-empty).

```{eval-rst}
.. autofunction:: dgrepro.list_hparams
.. autofunction:: dgrepro.notebook.studies
```
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("book")
    (folder / "notebooks").mkdir()
    shutil.copytree(ROOT / "book" / "_static", folder / "book" / "_static")
    for name in ("_config.yml", "book/references.bib"):
        shutil.copy(ROOT / name, folder / name)
    (folder / MARKER).touch()
    (folder / "_toc.yml").write_text("format: jb-book\nroot: book/index\nchapters: [{file: book/runs/slab}]")
    (folder / "book" / "index.md").write_text(FRONT)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(new_notebook(cells=CHAPTER, metadata=kernel), folder / "notebooks" / "slab.ipynb")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("DGREPRO_HOME", str(folder / "home"))
        return build_report(None, False, [], None).parent


def test_neighbouring_folded_cells_share_one_fold_below_their_outputs(site):
    article = links.read(site / "book" / "runs" / "slab.html").select_one("article")
    parts = article.select(
        ".answer, #table-main, details.hide, #table-settings, #table-empty, .finding p > a"
    )
    order = [part.get("id") or part.get("class", ["link"])[0] for part in parts]
    fold = "admonition"
    assert order == ["answer", "table-main", fold, "table-settings", "table-empty", "link", fold]
    assert [len(each.select(".cell_input")) for each in article.select("details.hide")] == [4, 2]
    written = [cell.source for cell in CHAPTER if cell.cell_type == "code"]
    assert [code.text.strip() for code in article.select(".cell_input")] == written


def test_the_downloaded_notebook_keeps_its_order(site):
    downloaded = nbformat.read(site / "_sources" / "book" / "runs" / "slab.ipynb", 4)
    assert [cell.source for cell in downloaded.cells] == [cell.source for cell in CHAPTER]


def test_links_reach_tables_and_lead_back_from_the_source(site):
    assert (
        len(links.read(site / "_modules" / "dgrepro" / "runs" / "choices.html").select(".viewcode-back")) == 2
    )
    assert links.broken(site) == []
    assert links.unsupported_numbers(site / "book" / "runs" / "slab.html") == []


@pytest.mark.slow
def test_a_link_opens_its_fold_even_after_a_reload(site):
    assert browser.shows_after_reload(site / "book" / "runs" / "slab.html", "table-settings")


@pytest.mark.slow
def test_an_excerpt_is_prose(site):
    text = browser.searched_text(site, site / "book" / "runs" / "slab.html")
    assert "Here is the evidence." in text
    assert "notebook." not in text


def test_the_checks_notice_each_kind_of_bad_link(tmp_path):
    (page := tmp_path / "page.html").write_text(
        '<div id="t"><table><td>-1.5<td>20.25</table></div><i id="twice"></i><i id="twice"></i>'
        '<img src="absent.png"><a href="#absent"></a><a href="page.html#twice"></a>'
        '<p class="finding">In section 5.2, 3 seeds of 2.14.1 give <a href="#t">1.5 ± 0.2</a>, not 7.0.</p>'
    )
    assert links.broken(tmp_path) == [f"page.html: {a}" for a in ("#absent", "absent.png", "page.html#twice")]
    assert links.unsupported_numbers(page) == ["page.html: 0.2 is not at #t", "page.html: 7.0 is no link"]
