"""What a chapter shows: guarded sentences, tables and figures."""

import io
import re
from collections.abc import Iterable, Mapping
from math import nan
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from dgrepro.analysis import markup
from dgrepro.analysis.markup import Output
from dgrepro.analysis.render import escape_markdown
from dgrepro.notebook.parameters import changes_text, choices
from dgrepro.selection import RULES

if TYPE_CHECKING:
    from pandas import DataFrame, Series

NOT_BORNE_OUT = "These records do not bear out the sentence written here. With their numbers, it reads:"
NOT_OF_THIS_VERSION = (
    "This sentence was written for the unchanged experiment, and its condition fails for your version. "
    "With your numbers, it reads:"
)
NO_RECORDS = "A sentence is left out here, because one of its numbers is missing under these parameters."
SMOKE = "At smoke scale these numbers only show that the code runs; they are not findings."


def answer(text: str, *, holds: object, name: str | None = None) -> None:
    """Show the chapter's answer in a box, guarded as a :func:`finding` is.

    It also names what qualifies the answer: a selection rule, a changed experiment, or the smoke scale.

    Args:
        text: The answer, in Markdown.
        holds: Whether the records bear it out.
        name: A key by which other pages can ``glue`` it.

    Example:
        >>> from dgrepro import notebook
        >>> low, high = 41.2, 49.6
        >>> notebook.answer(f"**Yes**, by {low:.0f} to {high:.0f} points.", holds=low > 0)
        **Yes**, by 41 to 50 points.
    """
    chosen, caveats = choices(), ""
    if chosen.get("selection") in RULES:
        caveats += f" Selection is by {RULES[chosen['selection']]}."
    if changes := changes_text():
        caveats += f" You set {literal(changes)}. Any row that this changes says so in its label."
    if chosen.get("scale") == "smoke":
        caveats += f" {SMOKE}"
    _show_sentence(text, holds=bool(holds), kind="answer", name=name, caveats=caveats)


def finding(text: str, *, holds: object, name: str | None = None) -> None:
    """Show a sentence about the results, as written if its condition holds.

    Otherwise the page says that the records do not bear it out, and quotes it with their numbers. If one of
    its numbers is missing, the page only says that. With the shipped records alone, either fails the book's
    build.

    Args:
        text: The sentence, in Markdown.
        holds: Whether the records bear it out.
        name: A key by which other pages can ``glue`` it.

    Example:
        >>> from dgrepro import notebook
        >>> gain = -1.5
        >>> notebook.finding(f"DRM gains {gain} points.", holds=gain > 0)
        These records do not bear out the sentence written here. With their numbers, it reads:
        DRM gains -1.5 points.
    """
    _show_sentence(text, holds=bool(holds), kind="finding", name=name)


def cite(
    value: "float | Series[Any]", address: str, digits: int = 1, *, signed: bool = False, size: bool = False
) -> str:
    """Link a number in a sentence to the table that shows it.

    Args:
        value: A number, or a row with a ``mean`` and the ``high`` end of its interval, such as
            :func:`~dgrepro.analysis.one` picks. A missing value is written ``nan``, and a missing interval
            is left out.
        address: What :func:`link` returns, or a notebook and the anchor of one of its tables.
        digits: Decimal places to show.
        signed: Write a plus sign before a positive number.
        size: Drop the sign, for a sentence that gives it in words.

    Returns:
        Markdown for :func:`finding` or :func:`answer`.

    Example:
        >>> import pandas as pd
        >>> from dgrepro import notebook
        >>> notebook.cite(79.44, notebook.link("matchdg/slab"))
        '[79.4](slab.ipynb#table-matchdg-slab)'
        >>> loss = pd.Series({"mean": -5.3, "low": -6.3, "high": -4.3})
        >>> notebook.cite(loss, "slab.ipynb#table-gaps", size=True)
        '[5.3 ± 1.0](slab.ipynb#table-gaps)'
    """
    from pandas import Series, isna

    mean, high = (value["mean"], value["high"]) if isinstance(value, Series) else (value, nan)
    if isna(mean):
        return f"[nan]({address})"
    text = format(abs(mean) if size else mean, f"{'+' if signed else ''}z,.{digits}f")
    if not isna(high):
        text += f" ± {high - mean:.{digits}f}"
    return f"[{text}]({address})"


def literal(text: object) -> str:
    r"""Escape a name from your data, so that a sentence shows it as it is.

    Args:
        text: A name, such as a domain's or a column's.

    Returns:
        Markdown for it, on one line.

    Example:
        >>> from dgrepro import notebook
        >>> print(notebook.literal("*site*"))
        \*site\*
    """
    return escape_markdown(" ".join(str(text).split()))


def show(
    frame: "DataFrame",
    title: str,
    *notes: str,
    folded: bool = False,
    digits: int = 1,
    links: Iterable[str] = (),
    name: str | None = None,
) -> None:
    """Show a data frame as a table of the book, with a link to it as CSV.

    Args:
        frame: Its index names the rows, unless it only counts them. Missing values are left blank.
        title: The heading, which also gives the table its anchor.
        notes: Sentences to put under the table.
        folded: Hide the table until it is clicked.
        digits: Decimal places to show.
        links: An address for each row.
        name: A key by which other pages can ``glue`` it.

    Example:
        >>> import pandas as pd
        >>> from dgrepro import notebook
        >>> notebook.show(pd.DataFrame({"domain": ["A", "B"], "rows": [120, 80]}), "Sizes")
        Sizes
        domain,rows
        A,120
        B,80
    """
    table = markup.frame_table(frame, title, notes, digits, list(links))
    show_output(Output(table.text, markup.folded(f"Show: {title}", table.html)) if folded else table)
    if name:
        keep(name, table)


def figure(caption: str, *, name: str | None = None) -> None:
    """Show the current Matplotlib figure with a caption, and close it.

    The page holds it twice: as wide as the book's column, and rearranged for a phone.

    Args:
        caption: Its first sentence is also the image's alternative text.
        name: A key by which other pages can ``glue`` it.

    Example:
        >>> from dgrepro import notebook, plot
        >>> (ax,) = plot.panels()
        >>> lines = ax.plot([0.9, 0.5, 0.4])
        >>> notebook.figure("The training loss at each checkpoint.")
        The training loss at each checkpoint.
    """
    from matplotlib import pyplot

    from dgrepro.plot import fit_to_a_phone

    wide, narrow = io.BytesIO(), io.BytesIO()
    pyplot.gcf().savefig(wide, format="png", dpi=150)
    fit_to_a_phone()
    pyplot.gcf().savefig(narrow, format="png", dpi=150)
    pyplot.close()
    picture = markup.picture(wide.getvalue(), narrow.getvalue(), caption)
    show_output(picture)
    if name:
        keep(name, picture)


def keep(name: str, output: object) -> None:
    """Make an output available to the ``glue`` directive of other pages, without showing it here.

    Args:
        name: The key that they give.
        output: Anything that a notebook can display.
    """
    from IPython.core.formatters import format_display_data

    # This is what myst_nb.glue writes. Importing it would load Sphinx, which takes a second a chapter.
    prefix = "application/papermill.record/"
    bundle, metadata = format_display_data(output)
    metadata["scrapbook"] = {"name": name, "mime_prefix": prefix}
    display({prefix + kind: value for kind, value in bundle.items()}, raw=True, metadata=metadata)


def show_output(output: Output, metadata: Mapping[str, Any] | None = None) -> None:
    """Display an output in a notebook, or print its text in a script."""
    if get_ipython():
        display(output, metadata=metadata)
    else:
        print(output.text)


def _show_sentence(text: str, *, holds: bool, kind: str, name: str | None, caveats: str = "") -> None:
    if holds:
        output = markup.sentence(text + caveats, kind)
    elif re.search(r"\bnan\b", text):
        output = markup.sentence(NO_RECORDS + caveats, kind)
    else:
        warning = NOT_OF_THIS_VERSION if changes_text() else NOT_BORNE_OUT
        output = markup.sentence(text + caveats, kind, warning)
    show_output(output, {"dgrepro": {"kind": kind, "holds": holds, "text": text}})
    if name:
        keep(name, output)
