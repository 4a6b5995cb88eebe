"""Sentences, frames and figures as HTML, for a notebook and for its page in the book."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from dgrepro.analysis.render import NO_MATHS, Grid, Html, anchor, as_html, escape_markdown, grid_csv
from dgrepro.errors import check_name
from dgrepro.experiments import EXPERIMENTS
from dgrepro.experiments.summaries import SUMMARIES

if TYPE_CHECKING:
    from pandas import DataFrame

# The chapter that shows each table, by how its experiment's name begins. The first that fits has it.
_CHAPTERS = {
    "correlation-shift": (
        "drm/correlation",
        "drm/colored-mnist",
        "drm/3dshapes",
        "drm/dsprites",
        "drm/celeba",
    ),
    "domainbed": ("drm/",),
    "celeba": ("extensions/celeba", "extensions/data-size"),
    "explanations": ("explanations/",),
    "slab": ("matchdg/slab",),
    "match-quality": ("matchdg/matches", "matchdg/logits"),
    "pacs": ("matchdg/pacs",),
    "chest-xrays": ("matchdg/chest-xrays", "extensions/xrays"),
    "lenet": ("matchdg/lenet", "matchdg/domainbed"),
    "chars74k": ("matchdg/chars74k", "extensions/chars74k"),
    "rotations": ("matchdg/", "extensions/resnet-size"),
    "why-drm": ("extensions/why-drm", "extensions/gap"),
    "why-matchdg": ("extensions/why-matchdg", "extensions/mirror", "extensions/candidates"),
    "balancing": ("extensions/balancing", "extensions/plus-design"),
    "real-shortcuts": ("extensions/real-",),
    "crossover": ("extensions/crossover",),
    "drm-controls": ("extensions/",),
    "live": ("demo/",),
}
# Where the book shows the full-size runs of the tables that ship at two scales.
_AT_FULL_SIZE = {
    "drm/colored-mnist": "drm-controls.ipynb#table-drm-colored-mnist",
    "matchdg/rotated-mnist": "rotations.ipynb#table-resnet-18-by-image-size",
}

# The entries that a table shows as a badge. book.css has their colours.
_VERDICT = re.compile(
    "(not |mostly )?reproduced|(not |partly )?(supported|tested)|not testable at this scale|not run"
    "|consistent|differs|figures differ|inconclusive|holds|fails|means (dis)?agree"
)


@dataclass(frozen=True)
class Output:
    """What a notebook cell shows. The text serves logs, and the front page's glue."""

    text: str
    html: str
    png: bytes | None = None

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        image = {"image/png": b64encode(self.png).decode()} if self.png else {}
        return {"text/plain": self.text, "text/html": self.html, **image}


def sentence(text: str, kind: str, warning: str = "") -> Output:
    """Markdown, in which HTML stays text. After a ``warning``, it is only quoted."""
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark", {"html": False}).render(text).replace(" ± ", "&nbsp;±&nbsp;")
    if warning:
        html = f'<p class="withheld">{escape(warning)}</p><blockquote>{html}</blockquote>'
    return Output(f"{warning} {text}".strip(), f'<div class="{kind} {NO_MATHS}">{html}</div>')


def frame_table(
    frame: "DataFrame", title: str, notes: Sequence[str], digits: int, links: Sequence[str] = ()
) -> Output:
    """A data frame as a table of the book. Each row's first entry may be a link."""
    if not len(frame):
        empty = sentence(f"{escape_markdown(title)}: there are no records yet.", "finding")
        return Output(empty.text, f'<div id="{anchor(title)}">{empty.html}</div>')  # links still lead here
    index_only_counts = frame.index.names == [None] and frame.index.dtype.kind == "i"
    flat = frame if index_only_counts else frame.reset_index(allow_duplicates=True)
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in flat]
    renamed = {"index": "", "label": "label" if "method" in names else "method"}
    header = [renamed.get(name, name) for name in names]
    values = flat.astype(object).where(flat.notna(), "").to_numpy().tolist()
    text = grid_csv([header, *([round(v, 6) if isinstance(v, float) else v for v in row] for row in values)])
    rows = [[_entry(f"{v:z,.{digits}f}" if isinstance(v, float) else str(v)) for v in row] for row in values]
    for row, address in zip(rows, links, strict=False):
        row[0] = Html(f'<a href="{escape(address)}">{row[0]}</a>')
    rows.insert(0, list(map(_entry, header)))
    if "method" in header[1:]:  # a phone pins this column, and otherwise the first
        column = header.index("method")
        for row in rows:
            row[column] = Html(f'<span class="pinned">{row[column]}</span>')
    return Output("\n".join([title, text, *notes]), as_html(Grid(title, rows, notes), text))


def _entry(text: str) -> Html:
    """A number stays on one line, a sentence need not, and a verdict is a badge."""
    if _VERDICT.fullmatch(text):
        return Html(f'<span class="verdict {text.replace(" ", "-")}">{text}</span>')
    escaped = escape(text).replace(" ± ", "&nbsp;±&nbsp;")
    if len(text) > 32:
        return Html(f'<span class="long">{escaped}</span>')
    return Html(escaped.replace(" ", "&nbsp;") if "±" in text else escaped)


def picture(png: bytes, narrow: bytes, text: str) -> Output:
    """A figure, the same for a phone, and a caption whose first sentence describes it without sight."""
    wide, phone = (f"data:image/png;base64,{b64encode(each).decode()}" for each in (png, narrow))
    image = f'<img class="dark-light" src="{wide}" alt="{escape(text.partition(". ")[0])}">'
    image = f'<picture><source media="(max-width: 576px)" srcset="{phone}">{image}</picture>'
    # On a phone, the box says whether a tap has enlarged the figure.
    image = f'<label class="drawing"><input type="checkbox" hidden>{image}</label>'
    return Output(text, f'<figure class="plot">{image}<figcaption>{escape(text)}</figcaption></figure>', png)


def folded(summary: str, html: str) -> str:
    """Markup that shows once its ``summary`` is clicked."""
    return f'<details class="folded"><summary>{escape(summary)}</summary>{html}</details>'


def link(experiment: str, scale: str | None = None) -> str:
    """The address of an experiment's table, from any notebook.

    Args:
        experiment: A name from ``dgrepro list``.
        scale: The table's scale, where the book shows it at two.

    Returns:
        A notebook and an anchor. In a sentence or a shown frame, the book turns that into the page's address.

    Raises:
        UsageError: For an unknown experiment.

    Example:
        >>> link("matchdg/slab")
        'slab.ipynb#table-matchdg-slab'
    """
    check_name(experiment, [*EXPERIMENTS, *SUMMARIES], "experiment")
    chapter = next(chapter for chapter, names in _CHAPTERS.items() if experiment.startswith(names))
    if scale == "paper" and experiment in _AT_FULL_SIZE:
        return _AT_FULL_SIZE[experiment]
    return f"{chapter}.ipynb#{anchor(experiment)}"
