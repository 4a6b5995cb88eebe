"""A Sphinx extension, named in ``_config.yml``, that makes a notebook read well as a page.

It changes only Sphinx's tree of a page, so the notebook that a reader downloads keeps its cells in order.
"""

import re
from pathlib import PurePosixPath
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.transforms import SphinxTransform

from dgrepro.analysis.markup import link
from dgrepro.experiments import EXPERIMENTS

_PAPERS = {"drm": "DRM", "matchdg": "MatchDG"}
# How the HTML of each kind of output begins.
_ANSWER = '<div class="answer'
_FIGURE_OR_TABLE = ('<figure class="plot', '<div class="results')
_FOLDED = '<details class="folded"'


def setup(app: Sphinx) -> dict[str, Any]:
    """Sphinx calls this when it loads the extension."""
    app.add_config_value("search_leads_to", {}, "html")
    app.add_transform(_LinkableOutputs)
    app.connect("doctree-read", _gather_folded_code)
    app.connect("doctree-resolved", _add_search_entries)
    app.connect("html-page-context", _correct_links_to_docs)
    return {"parallel_read_safe": True}


def _gather_folded_code(app: Sphinx, doctree: nodes.document) -> None:
    """Give neighbouring ``hide-input`` cells one fold, below their outputs.

    The cells of a chapter's opening share a fold even where prose stands between them, so that nothing
    separates its question, its answer and its main figure or table.
    """
    cells = [node for node in doctree.findall(nodes.container) if node.get("nb_element") == "cell_code"]
    opening = _opening(cells)
    groups = [opening] if opening else []
    for cell in filter(_is_folded, cells[len(opening) :]):
        if groups and cell.previous_sibling() is groups[-1][-1]:
            groups[-1].append(cell)
        else:
            groups.append([cell])

    _raise_answer_above_code(cells)
    for group in groups:
        fold = _fold(group)
        if group is opening:
            fold["prompt_show"] = "Show the parameters and the code so far"
            fold += _take_out(_folded_outputs_before_answer(opening))
        group[-1].parent.insert(group[-1].parent.index(group[-1]) + 1, fold)


def _opening(cells: list[nodes.container]) -> list[nodes.container]:
    """The leading folded cells, as far as the first figure or table that follows the answer."""
    opening, answered = [], False
    for cell in cells:
        if not _is_folded(cell):
            break
        opening.append(cell)
        for output in _outputs(cell):
            if answered and _html(output).startswith(_FIGURE_OR_TABLE):
                return opening
            answered = answered or _html(output).startswith(_ANSWER)
    return opening


def _raise_answer_above_code(cells: list[nodes.container]) -> None:
    """Where a chapter must show code before it can answer, the answer still stands under the question."""
    visible_code = False
    for cell in (cell for cell in cells if cell.parent is cells[0].parent):
        visible_code = visible_code or not (_is_folded(cell) or "tag_remove-input" in cell["classes"])
        answers = [output for output in _outputs(cell) if _html(output).startswith(_ANSWER)]
        if answers:
            if visible_code:
                raised = nodes.container("", _take_out(answers[:1]), classes=["cell"])
                cell.parent.insert(cell.parent.index(cells[0]), raised)
            return


def _fold(group: list[nodes.container]) -> nodes.container:
    """Move these cells' code into a new cell, which MyST-NB will fold."""
    code = nodes.container(nb_element="cell_code_source")
    for cell in group:
        code += cell.pop(0)
        del cell["hide_mode"]
    prompts = {name: group[0][name] for name in ("prompt_show", "prompt_hide")}
    return nodes.container("", code, nb_element="cell_code", hide_mode="input", classes=["cell"], **prompts)


def _folded_outputs_before_answer(opening: list[nodes.container]) -> list[nodes.container]:
    """Such as the table of what a reader can change."""
    outputs = [output for cell in opening for output in _outputs(cell)]
    answer = next((at for at, output in enumerate(outputs) if _html(output).startswith(_ANSWER)), None)
    return [output for output in outputs[:answer] if _html(output).startswith(_FOLDED)]


def _take_out(outputs: list[nodes.container]) -> nodes.container:
    """Move outputs from their cells into a container that another cell can hold."""
    for output in outputs:
        output.parent.remove(output)
    return nodes.container("", *outputs, nb_element="cell_code_output", classes=["cell_output"])


def _is_folded(cell: nodes.container) -> bool:
    return cell.get("hide_mode") == "input" and "tag_remove-input" not in cell["classes"]


def _outputs(cell: nodes.container) -> list[nodes.container]:
    return [node for node in cell.findall(nodes.container) if node.get("nb_element") == "mime_bundle"]


def _html(node: nodes.Element) -> str:
    return "".join(raw.astext() for raw in node.findall(nodes.raw) if raw["format"] == "html")


class _LinkableOutputs(SphinxTransform):
    """Lets Markdown and a notebook's outputs link to each other's anchors, by the same addresses.

    MyST cannot see the id of a table or a claim inside an output's HTML. And it translates a heading's anchor
    only for links that it reads itself, so an output's link would miss a heading such as "DRM's partners".
    """

    default_priority = 878  # just before MyST resolves a page's links to itself

    def apply(self, **_: Any) -> None:
        targets = getattr(self.document, "myst_slugs", {})
        for slug, (_line, section, _title) in targets.items():
            if slug not in self.document.ids:
                self.document.ids[section]["ids"].append(slug)
        for name in re.findall(r'<\w+ [^<>]*?\bid="([^"]+)"', _html(self.document)):
            targets.setdefault(name, (None, name, name))  # its line, its id, and a link's default text
        if targets:
            self.env.metadata[self.env.docname]["myst_slugs"] = targets


def _add_search_entries(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    """Sphinx's search ranks an index's main entries first, so give a chapter those of its subjects.

    They are the papers' tables that it shows, as in "DRM Table 3", and its ``search_leads_to`` in the
    configuration.
    """
    anchors = dict.fromkeys(app.config.search_leads_to.get(docname, ()), "")
    page = PurePosixPath(docname)
    for name, experiment in EXPERIMENTS.items():
        notebook, _, anchor = link(name).partition(".ipynb#")
        if experiment.table and experiment.paper in _PAPERS and page.match(f"runs/{notebook}"):
            anchors.setdefault(f"{_PAPERS[experiment.paper]} Table {experiment.table}", anchor)
    doctree += addnodes.index(entries=[("single", words, at, "main", None) for words, at in anchors.items()])


def _correct_links_to_docs(app: Sphinx, pagename: str, _: str, context: dict[str, Any], __: object) -> None:
    """A page of source links back as if all its names were imported from one place, which some are not."""
    if not pagename.startswith("_modules/"):
        return
    documented = [name for name, entry in app.env.domaindata["py"]["objects"].items() if not entry.aliased]

    def corrected(match: re.Match[str]) -> str:
        if match["target"] in documented:
            return match[0]
        return match["before"] + next(name for name in documented if name.endswith(f".{match['name']}"))

    back_link = r'(?P<before>id="(?P<name>[\w.]+)">\n<a class="viewcode-back" href="[^"#]*#)(?P<target>[^"]+)'
    context["body"] = re.sub(back_link, corrected, context["body"])
