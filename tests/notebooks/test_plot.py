from itertools import pairwise

import matplotlib
import pytest
import seaborn as sns
from matplotlib import pyplot
from pandas import DataFrame

from dgrepro import plot


@pytest.fixture(autouse=True)
def closed():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def rows(labels):
    return DataFrame({"label": list(labels), "setting": "s", "seed": 0, "value": 50.0, "source": "DRM paper"})


@pytest.mark.parametrize(("ours", "theirs"), [("abc", "ac"), ("ac", "abc")])
def test_rows_keep_the_tables_order_whichever_side_lacks_one(ours, theirs):
    (ax,) = plot.scores(rows(ours), rows(theirs))
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abc")


def test_a_few_scored_checkpoints_are_not_joined_into_a_curve():
    points = [("validation/accuracy", step) for step in range(10)] + [
        ("test/accuracy/s", s) for s in (1, 5, 9)
    ]
    found = DataFrame(points, columns=["series", "step"])
    (ax,) = plot.curves(found.assign(label="a", setting="s", seed=0, value=50.0, chosen=True, selected=False))
    styles = {line.get_label(): line.get_linestyle() for line in ax.lines}
    assert (styles["training-domain validation"], styles["held-out domain"]) == (":", "None")


def test_a_changed_rows_label_has_a_line_for_each_change():
    (ax,) = plot.scores(rows(["ERM (data.correlations=0.9,0.7,0.1,steps=50)", "MatchDG (Test)"]))
    labels = [label.get_text().splitlines() for label in ax.get_yticklabels()]
    assert labels == [["ERM", "(data.correlations=0.9,0.7,0.1,", "steps=50)"], ["MatchDG (Test)"]]


def test_on_a_phone_panels_are_stacked_and_each_has_its_labels():
    long = "a label that is far too long for a phone"
    above, below = plot.scores(rows([long, long]).assign(setting=["one", "two"]))
    plot.fit_to_a_phone()
    (figure := pyplot.gcf()).canvas.draw()
    assert above.get_position().y0 > below.get_position().y1
    (label,) = below.get_yticklabels()
    assert label.get_text().split() == long.split()
    assert "\n" in label.get_text()
    assert label.get_fontsize() / 72 * 358 / figure.get_figwidth() > 9.9  # px, in a column of 358


@pytest.mark.parametrize("words", [8, 14, 20])
def test_on_a_phone_wrapped_labels_do_not_run_together(words):
    (ax,) = plot.scores(rows(f"{n} " + "word " * words for n in range(25)))
    plot.fit_to_a_phone()
    pyplot.gcf().canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert all(upper.y0 > lower.y1 for upper, lower in pairwise(boxes))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: pyplot.subplots(1, 2)[1][0].twinx(),
        lambda: pyplot.colorbar(pyplot.subplots(2, 2)[1][0, 0].scatter([1], [1], c=[1])),
        lambda: pyplot.subplot_mosaic("AB;CC"),
        lambda: pyplot.figure().add_axes((0, 0, 1, 1), xticks=[]),
        lambda: sns.relplot(rows("ab"), x="value", y="value", hue="label", col="label"),
        lambda: [part.subplots() for part in pyplot.figure().subfigures(1, 2)],
    ],
)
def test_a_readers_own_figure_is_drawn_for_a_phone_too(draw):
    draw()
    plot.fit_to_a_phone()
    (figure := pyplot.gcf()).canvas.draw()
    assert figure.get_figwidth() == 5


def test_a_legend_of_long_names_fits_the_figure_wide_and_narrow():
    (ax,) = plot.panels()
    for number in range(4):
        ax.plot([0, number], label=f"training-domain validation of seed {number}")
    for draw in (plot.legend, plot.fit_to_a_phone):
        draw()
        (legend,) = ax.figure.legends
        assert len(legend.get_texts()) == 4
        assert legend.get_window_extent().width <= ax.figure.bbox.width
