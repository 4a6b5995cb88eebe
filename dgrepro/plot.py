"""The figures that several chapters share.

Each takes frames from :mod:`dgrepro.analysis`, and returns its Axes. Intervals are those of
:func:`~dgrepro.analysis.summarise`. With few seeds, seaborn's own are too narrow.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator
from pandas import DataFrame

from dgrepro import analysis

__all__ = ["COLOURS", "curves", "gaps", "images", "legend", "panels", "scores"]

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = {
    "blue": "#0072b2",
    "orange": "#e69f00",
    "green": "#009e73",
    "red": "#d55e00",
    "purple": "#cc79a7",
    "sky": "#56b4e9",
    "grey": "#555555",
}

_WIDTH = 8.0  # inches, which fill the book's column
_PHONE = 5.0  # inches, at which the smallest text is 10 px on a screen of 390
_PHONE_LABEL = 28  # characters in a line of a row's label
_LINE = 0.15  # inches, the height of a line of a label
_OURS = COLOURS["blue"]
_CHANNEL_COLOURS: dict[int, Any] = {
    1: np.ones((1, 3)),
    2: [to_rgb(COLOURS["sky"]), to_rgb(COLOURS["orange"])],
    3: np.eye(3),
}
_SOURCES = {  # a legend's name for each publication, its marker and its colour
    "DRM paper": ("DRM paper", "D", "orange"),
    "MatchDG report": ("Jiles and Chakraborty", "^", "red"),
    "ICML paper": ("ICML paper", "s", "green"),
}
_SERIES = {
    "validation": ("training-domain validation", "grey", ":"),
    "balanced-validation": ("balanced validation", "blue", "--"),
    "test": ("held-out domain", "red", "-"),
}


def set_style() -> None:
    """Give every figure from now on the book's size, colours and grid."""
    layout = {"figure.figsize": (_WIDTH, 3.2), "figure.constrained_layout.use": True}
    look = {"grid.color": "#e8e8e8", "text.parse_math": False}  # a user's $ is no formula
    sns.set_theme("paper", "whitegrid", list(COLOURS.values()), font_scale=1.2, rc=layout | look)


def panels(columns: int = 1, height: float = 3.2, rows: int = 1, **options: Any) -> list[Axes]:
    """Start a figure as wide as the book's column.

    Args:
        columns: How many panels stand side by side. There is always at least one.
        height: Of the whole figure, in inches.
        rows: How many rows of panels there are.
        options: For ``pyplot.subplots``, such as ``sharey=True``.

    Returns:
        The Axes, row by row.

    Example:
        >>> from dgrepro import plot
        >>> left, right = plot.panels(2, sharey=True)
    """
    size: dict[str, Any] = {"figsize": (_WIDTH, height), "layout": "constrained", "squeeze": False}
    _, axes = pyplot.subplots(rows, max(columns, 1), **size | options)
    return list(axes.flat)


def scores(
    found: DataFrame, published: DataFrame | None = None, *, y: str = "label", by: str = "setting"
) -> list[Axes]:
    """Draw each seed's score, and the mean with its 95% interval, beside the published figures.

    Args:
        found: What :func:`~dgrepro.analysis.scores` returns, or any frame with a ``value`` for each ``seed``.
        published: What :func:`~dgrepro.analysis.published` returns.
        y: The column whose values name the rows of the figure.
        by: The column whose values name its panels.

    Returns:
        The Axes of each panel.

    Raises:
        UsageError: If ``y`` and ``by`` leave several scores of one seed in a row of a panel.

    Example:
        >>> import pandas as pd
        >>> from dgrepro import plot
        >>> frame = pd.DataFrame({"label": "ERM", "setting": "art", "seed": [0, 1], "value": [71.0, 74.0]})
        >>> [ax.get_title() for ax in plot.scores(frame)]
        ['art']
    """
    frames = [found] if published is None else [published, found]
    rows = _in_table_order([frame[y] for frame in frames])
    titles = _in_table_order([frame[by] for frame in frames])
    axes, means = _grid(rows, titles), analysis.summarise(found, by=[y, by])
    for ax, title in zip(axes, titles, strict=False):
        seeds = found[found[by] == title]
        if len(seeds):
            below_the_mean = _positions(seeds[y], rows) + 0.22
            ax.plot(seeds["value"], below_the_mean, ".", color=_OURS, alpha=0.35, label="one seed")
            _draw_intervals(ax, means[means[by] == title], y=y, rows=rows, label="our mean, 95% interval")
        if published is not None:
            _draw_published(ax, published[published[by] == title], y=y, rows=rows)
    if all("metric" not in frame or (frame["metric"] == "accuracy").all() for frame in frames):
        _label_x(axes, "accuracy (%)")
    legend()
    return axes


def gaps(found: DataFrame, *, y: str = "label", by: str = "setting") -> list[Axes]:
    """Draw paired differences with their 95% intervals, laid out as :func:`scores` is.

    Args:
        found: What :func:`~dgrepro.analysis.paired` returns.
        y: The column whose values name the rows of the figure.
        by: The column whose values name its panels.

    Returns:
        The Axes of each panel.

    Example:
        >>> from dgrepro import Study, analysis, plot
        >>> frame = analysis.scores(Study("matchdg/slab", methods="erm,perfmatch"))
        >>> (ax,) = plot.gaps(analysis.paired(frame.query("setting == 'target'")))
    """
    rows, titles = list(dict.fromkeys(found[y])), list(dict.fromkeys(found[by]))
    axes = _grid(rows, titles)
    for ax, title in zip(axes, titles, strict=False):
        ax.axvline(0, color=COLOURS["grey"], linewidth=0.8)
        _draw_intervals(ax, found[found[by] == title], y=y, rows=rows, label="")
    _label_x(axes, "paired difference (points)")
    return axes


def curves(found: DataFrame, *, by: str = "label") -> list[Axes]:
    """Draw validation and held-out accuracy along each seed's selected run.

    Args:
        found: What :func:`~dgrepro.analysis.curves` returns.
        by: The column whose values name the panels.

    Returns:
        The Axes of each panel.

    Example:
        >>> from dgrepro import Study, analysis, plot
        >>> study = Study("drm/colored-mnist", methods="erm,drm", held_out="-90%")
        >>> [ax.get_title() for ax in plot.curves(analysis.curves(study))]
        ['ERM', 'DRM']
    """
    kinds = found["series"].str.extract("^([^/]+)/accuracy", expand=False)
    selected_runs = found.assign(kind=kinds)[found["chosen"] & kinds.isin(list(_SERIES))]
    axes = panels(selected_runs[by].nunique(), sharey=True)
    for ax, (title, runs) in zip(axes, selected_runs.groupby(by, sort=False), strict=False):
        points = runs.groupby(["kind", "setting", "seed", "step", "selected"], as_index=False)["value"].mean()
        for (kind, *_), line in points.groupby(["kind", "setting", "seed"]):
            label, colour, dashes = _SERIES[str(kind)]
            # The held-out domain may be scored at a few checkpoints only, which a line must not join.
            dense = 2 * len(line) > points["step"].nunique()
            ax.plot(line["step"], line["value"], dashes if dense else "o", color=COLOURS[colour], label=label)
        stars = points[points["selected"] & (points["kind"] == "test")]
        ax.plot(stars["step"], stars["value"], "*", color="black", markersize=10, label="selected checkpoint")
        ax.set(title=_wrapped(title), xlabel="training step", ylim=(0, 100))
    axes[0].set(ylabel="accuracy (%)")
    legend()
    return axes


def images(
    pictures: Any, rows: Sequence[str] = (), columns: Sequence[str] = (), ax: Axes | None = None
) -> Axes:
    """Draw a grid of images. Two channels, as in Colored MNIST, are drawn as two colours on black.

    Args:
        pictures: An array of [row, column, channel, height, width], with one to three channels. Whole
            numbers run from 0 to 255, and others from 0 to 1.
        rows: A label for each row.
        columns: A label for each column.
        ax: Where to draw; by default in a new figure.

    Returns:
        The Axes.

    Example:
        >>> import numpy as np
        >>> from dgrepro import plot
        >>> ax = plot.images(np.random.rand(2, 5, 3, 8, 8), rows=["anchor", "partner"])
    """
    pictures = np.asarray(pictures)
    if np.issubdtype(pictures.dtype, np.integer):
        pictures = pictures / 255
    down, across, channels, height, width = pictures.shape
    rgb = np.einsum("abchw,ck->ahbwk", pictures, _CHANNEL_COLOURS[channels]).clip(0, 1)
    gutter = max(1, width // 16)
    sheet = np.pad(rgb, [(0, 0), (0, gutter), (0, 0), (0, gutter), (0, 0)], constant_values=1)
    ax = ax or panels(height=0.5 + min(0.85, 6.8 / across) * down)[0]
    ax.imshow(sheet.reshape(down * (height + gutter), -1, 3), interpolation="nearest")
    ax.set_yticks((height + gutter) * np.arange(len(rows)) + height / 2, rows)
    ax.set_xticks((width + gutter) * np.arange(len(columns)) + width / 2, columns)
    ax.tick_params(length=0, pad=3)
    ax.grid(False)
    sns.despine(ax=ax, left=True, bottom=True)
    return ax


def legend() -> None:
    """Put one legend for all panels under the current figure, in place of any that it has.

    Example:
        >>> from dgrepro import plot
        >>> for ax in plot.panels(2):
        ...     lines = ax.plot([60, 70], label="ERM")
        >>> plot.legend()
    """
    figure, handles = pyplot.gcf(), _legend_handles()
    for old in filter(None, [*figure.legends, *(ax.get_legend() for ax in figure.axes)]):
        old.remove()
    if not handles:
        return
    for columns in (4, 3, 2, 1):  # as many as the figure has room for
        drawn = figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False
        )
        if columns == 1 or drawn.get_window_extent().width <= figure.bbox.width:
            return
        drawn.remove()


def fit_to_a_phone() -> None:
    """Narrow the current figure, with its charts one above another and its long labels wrapped."""
    figure = pyplot.gcf()
    width, height = figure.get_size_inches()
    axes = [ax for ax in figure.axes if ax.get_subplotspec() and ax.get_visible()]
    grids = {ax.get_gridspec() for ax in axes}
    if any(ax.images for ax in axes):
        height *= (1 + _PHONE / width) / 2  # pictures shrink with the width, and their labels do not
    elif len(grids) == 1 and (grid := grids.pop()) and grid.ncols > 1:
        slots = list(dict.fromkeys(ax.get_subplotspec() for ax in axes))  # twin Axes share one
        stack = figure.add_gridspec(len(slots))
        height *= 0.8 * len(slots) / grid.nrows
        for ax in axes:
            ax.set_subplotspec(stack[slots.index(ax.get_subplotspec())])
            ax.tick_params(labelleft=True, labelbottom=True)
    for ax in axes:
        sharing_rows = len(set(axes) & set(ax.get_shared_y_axes().get_siblings(ax)))
        height += _wrap_row_labels(ax) * sharing_rows
        _thin_column_labels(ax)
    entries = len(_legend_handles()) if figure.legends else 0
    figure.set_size_inches(min(width, _PHONE), height + 0.1 * entries)
    if entries:
        legend()


def _wrap_row_labels(ax: Axes) -> float:
    """Wrap the labels of the y axis for a phone, and return the inches of height that they now need more."""
    labels = [label.get_text() for label in ax.get_yticklabels()]
    if all(len(line) <= _PHONE_LABEL for label in labels for line in label.splitlines()):
        return 0
    wrapped = [textwrap.fill(label, _PHONE_LABEL) for label in labels]
    ax.set_yticks(ax.get_yticks(), wrapped)
    return _LINE * (_most_lines(wrapped) - _most_lines(labels)) * len(labels)


def _thin_column_labels(ax: Axes) -> None:
    """Keep the labels of the x axis from running together on a phone."""
    if isinstance(ax.xaxis.get_major_locator(), MaxNLocator):
        ax.locator_params("x", nbins=5)
        return
    labels = [label.get_text() for label in ax.get_xticklabels()]
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    if len(labels) * longest > 45:
        ax.tick_params("x", labelrotation=90)


def _wrapped(label: object) -> str:
    """A changed row's label lists its changes, as in ``ERM (lr=0.1,steps=50)``. Give each change a line."""
    return re.sub(r"(?: (?=\()|(?<=,))(?=\(?[\w.]+=)", "\n", str(label))


def _most_lines(labels: Sequence[str]) -> int:
    return max((label.count("\n") + 1 for label in labels), default=1)


def _legend_handles() -> dict[str, Any]:
    """An artist for each label in the current figure."""
    handles: dict[str, Any] = {}
    for ax in pyplot.gcf().axes:
        artists, labels = ax.get_legend_handles_labels()
        handles.update(zip(labels, artists, strict=True))
    return handles


def _in_table_order(columns: Sequence[Any]) -> list[Any]:
    """The names in these columns. Ours or the published rows may lack some, so the fuller gives the order."""
    fullest_first = sorted((list(dict.fromkeys(column)) for column in columns), key=len, reverse=True)
    return list(dict.fromkeys(name for names in fullest_first for name in names))


def _label_x(axes: Sequence[Axes], label: str) -> None:
    labelled = axes if len(axes) <= 4 else [axes[len(axes) // 2]]
    for ax in labelled:
        ax.set(xlabel=label)


def _grid(rows: Sequence[Any], titles: Sequence[Any]) -> list[Axes]:
    """Empty panels that share their named rows."""
    labels = [_wrapped(row) for row in rows]
    row_height = 0.25 + _LINE * (_most_lines(labels) - 1)
    title_height = _LINE * (_most_lines([_wrapped(title) for title in titles]) - 1)
    axes = panels(len(titles), 1.4 + title_height + row_height * max(len(rows), 3), sharey=True)
    axes[0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(max(len(rows), 1) - 0.4, -0.6))
    for ax, title in zip(axes, titles, strict=False):
        ax.set(title=_wrapped(title))
        ax.margins(x=0.08)
        ax.locator_params("x", nbins=max(2, 10 // len(titles)), steps=[1, 2, 3, 4, 5, 10])
    if not rows:
        axes[0].text(0.5, 0.5, "no records yet", ha="center", transform=axes[0].transAxes)
    return axes


def _draw_intervals(ax: Axes, means: DataFrame, *, y: str, rows: Sequence[Any], label: str) -> None:
    half_width = (means["high"] - means["mean"]).fillna(0)  # one seed has no interval
    positions = _positions(means[y], rows)
    ax.errorbar(means["mean"], positions, xerr=half_width, fmt="o", color=_OURS, label=label, zorder=3)


def _draw_published(ax: Axes, published: DataFrame, *, y: str, rows: Sequence[Any]) -> None:
    for source, figures in published.groupby("source"):
        label, marker, colour = _SOURCES[str(source)]
        style: dict[str, Any] = {"color": COLOURS[colour], "fillstyle": "none", "markeredgewidth": 1.4}
        ax.plot(figures["value"], _positions(figures[y], rows), marker, label=label, markersize=6, **style)


def _positions(names: Any, rows: Sequence[Any]) -> Any:
    return np.array([rows.index(name) for name in names], float)
