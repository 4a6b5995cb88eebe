"""The figures that several chapters share.

Each takes frames from :mod:`dgrepro.analysis`, and returns its Axes. Intervals are those of
:func:`~dgrepro.analysis.summarise`. With few seeds, seaborn's own are too narrow.
"""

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
_OURS = COLOURS["blue"]
_SOURCES = {"DRM paper": ("D", "orange"), "MatchDG report": ("^", "red"), "ICML paper": ("s", "green")}
_SERIES = {
    "validation": ("plain validation", "grey", ":"),
    "balanced-validation": ("balanced validation", "blue", "--"),
    "test": ("held out", "red", "-"),
}


def set_style() -> None:
    layout = {"figure.figsize": (_WIDTH, 3.2), "figure.constrained_layout.use": True}
    look = {"grid.color": "#e8e8e8", "text.parse_math": False}  # a user's $ is no formula
    sns.set_theme("paper", "whitegrid", list(COLOURS.values()), font_scale=1.2, rc=layout | look)


def panels(columns: int = 1, height: float = 3.2, rows: int = 1, **options: Any) -> list[Axes]:
    """Start a figure as wide as the book's column, and return its Axes, row by row."""
    size: dict[str, Any] = {"figsize": (_WIDTH, height), "layout": "constrained", "squeeze": False}
    return list(pyplot.subplots(rows, max(columns, 1), **size | options)[1].flat)


def scores(
    found: DataFrame, published: DataFrame | None = None, *, y: str = "label", by: str = "setting"
) -> list[Axes]:
    """Each seed, and the mean with its interval, beside the published figures.

    There is a row for each value of the column ``y``, and a panel for each of ``by``.
    """
    frames = [found] if published is None else [published, found]
    rows, columns = (_in_order([frame[name] for frame in frames]) for name in (y, by))
    axes, means = _grid(rows, columns), analysis.summarise(found, by=[y, by])
    for ax, column in zip(axes, columns, strict=False):
        if len(seeds := found[found[by] == column]):
            places = _places(seeds[y], rows) + 0.22
            ax.plot(seeds["value"], places, ".", color=_OURS, alpha=0.35, label="one seed")
            _intervals(ax, means[means[by] == column], y, rows, "our mean, 95% interval")
        for source, theirs in (
            published[published[by] == column].groupby("source") if published is not None else ()
        ):
            marker, colour = _SOURCES[str(source)]
            style: dict[str, Any] = {"color": COLOURS[colour], "fillstyle": "none", "markeredgewidth": 1.4}
            ax.plot(theirs["value"], _places(theirs[y], rows), marker, label=source, markersize=6, **style)
    if all("metric" not in frame or (frame["metric"] == "accuracy").all() for frame in frames):
        _label_x(axes, "accuracy (%)")
    legend()
    return axes


def gaps(found: DataFrame, *, y: str = "label", by: str = "setting") -> list[Axes]:
    """What :func:`~dgrepro.analysis.paired` returns, laid out as :func:`scores` is."""
    rows, columns = (list(dict.fromkeys(found[name])) for name in (y, by))
    axes = _grid(rows, columns)
    for ax, column in zip(axes, columns, strict=False):
        ax.axvline(0, color=COLOURS["grey"], linewidth=0.8)
        _intervals(ax, found[found[by] == column], y, rows, "")
    _label_x(axes, "paired gap (points)")
    return axes


def curves(found: DataFrame, *, by: str = "label") -> list[Axes]:
    """Validation and held-out accuracy along each seed's selected run, a panel for each ``by``."""
    kinds = found["series"].str.extract("^([^/]+)/accuracy", expand=False)
    found = found.assign(kind=kinds)[found["chosen"] & kinds.isin(list(_SERIES))]
    axes = panels(found[by].nunique(), sharey=True)
    for ax, (title, runs) in zip(axes, found.groupby(by, sort=False), strict=False):
        points = runs.groupby(["kind", "setting", "seed", "step", "selected"], as_index=False)["value"].mean()
        for (kind, *_), line in points.groupby(["kind", "setting", "seed"]):
            label, colour, dashes = _SERIES[str(kind)]
            # The held-out domain may be scored at a few checkpoints only, which a line must not join.
            whole = 2 * len(line) > points["step"].nunique()
            ax.plot(line["step"], line["value"], dashes if whole else "o", color=COLOURS[colour], label=label)
        stars = points[points["selected"] & (points["kind"] == "test")]
        ax.plot(stars["step"], stars["value"], "*", color="black", markersize=10, label="selected checkpoint")
        ax.set(title=title, xlabel="training step", ylim=(0, 100))
    axes[0].set(ylabel="accuracy (%)")
    legend()
    return axes


def images(
    pictures: Any, rows: Sequence[str] = (), columns: Sequence[str] = (), ax: Axes | None = None
) -> Axes:
    """A sheet of images, given as [row, column, channel, height, width].

    Whole numbers run from 0 to 255, and others from 0 to 1. Two channels are drawn as two inks on black.
    """
    pictures = np.asarray(pictures)
    pictures = pictures / 255 if np.issubdtype(pictures.dtype, np.integer) else pictures
    down, across, channels, height, width = pictures.shape
    inks: Any = {1: np.ones((1, 3)), 2: [to_rgb(COLOURS["sky"]), to_rgb(COLOURS["orange"])], 3: np.eye(3)}[
        channels
    ]
    rgb, gutter = np.einsum("abchw,ck->ahbwk", pictures, inks).clip(0, 1), max(1, width // 16)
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
    """Put one legend for all panels under the current figure, in place of any that it has."""
    figure, handles = pyplot.gcf(), _handles()
    for old in filter(None, [*figure.legends, *(ax.get_legend() for ax in figure.axes)]):
        old.remove()
    if handles:
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)


def fit_to_a_phone() -> None:
    """Narrow the current figure, with its charts one above another and its long labels wrapped."""
    figure = pyplot.gcf()
    width, height = figure.get_size_inches()
    placed = [ax for ax in figure.axes if ax.get_subplotspec() and ax.get_visible()]
    grids = {ax.get_gridspec() for ax in placed}
    if any(ax.images for ax in placed):
        height *= (1 + _PHONE / width) / 2  # pictures shrink with the width, and their labels do not
    elif len(grids) == 1 and (grid := grids.pop()) and grid.ncols > 1:
        places = list(dict.fromkeys(ax.get_subplotspec() for ax in placed))
        stack, height = figure.add_gridspec(len(places)), height * 0.8 * len(places) / grid.nrows
        for ax in placed:
            ax.set_subplotspec(stack[places.index(ax.get_subplotspec())])
            ax.tick_params(labelleft=True, labelbottom=True)
    for ax in placed:
        rows = [label.get_text() for label in ax.get_yticklabels()]
        if max(map(len, rows), default=0) > 28:
            rows = [textwrap.fill(row, 28) for row in rows]
            ax.set_yticks(ax.get_yticks(), rows)
            sharing = len(set(placed) & set(ax.get_shared_y_axes().get_siblings(ax)))
            height += 0.15 * max(row.count("\n") for row in rows) * len(rows) * sharing
        columns = [label.get_text() for label in ax.get_xticklabels()]
        if isinstance(ax.xaxis.get_major_locator(), MaxNLocator):
            ax.locator_params("x", nbins=5)
        elif len(columns) * max(map(len, "\n".join(columns).split("\n"))) > 45:
            ax.tick_params("x", labelrotation=90)
    if figure.legends and (handles := _handles()):
        figure.legends.clear()
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=2, frameon=False)
        height += 0.1 * len(handles)
    figure.set_size_inches(min(width, _PHONE), height)


def _handles() -> dict[str, Any]:
    found = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in pyplot.gcf().axes)
    return {name: handle for each in found for handle, name in each}


def _in_order(names: Sequence[Any]) -> list[Any]:
    """Either ours or the published rows may lack some. The fuller list has the table's order."""
    lists = sorted((list(dict.fromkeys(each)) for each in names), key=len, reverse=True)
    return list(dict.fromkeys(name for each in lists for name in each))


def _label_x(axes: Sequence[Axes], label: str) -> None:
    for ax in axes if len(axes) <= 4 else [axes[len(axes) // 2]]:
        ax.set(xlabel=label)


def _grid(rows: Sequence[Any], columns: Sequence[Any]) -> list[Axes]:
    axes = panels(len(columns), 1.4 + 0.25 * max(len(rows), 3), sharey=True)
    axes[0].set(yticks=range(len(rows)), yticklabels=rows, ylim=(max(len(rows), 1) - 0.4, -0.6))
    for ax, column in zip(axes, columns, strict=False):
        ax.set(title=column)
        ax.margins(x=0.08)
        ax.locator_params("x", nbins=max(2, 10 // len(columns)), steps=[1, 2, 3, 4, 5, 10])
    if not rows:
        axes[0].text(0.5, 0.5, "no records yet", ha="center", transform=axes[0].transAxes)
    return axes


def _intervals(ax: Axes, means: DataFrame, y: str, rows: Sequence[Any], label: str) -> None:
    half = (means["high"] - means["mean"]).fillna(0)
    ax.errorbar(
        means["mean"], _places(means[y], rows), xerr=half, fmt="o", color=_OURS, label=label, zorder=3
    )


def _places(names: Any, rows: Sequence[Any]) -> Any:
    return np.array([rows.index(name) for name in names], float)
