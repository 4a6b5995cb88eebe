"""Colored MNIST and its variants, in which a painted colour is the shortcut to a noisy label."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dgrepro.data.base import (
    ROWS,
    Array,
    DataCard,
    MultiDomainData,
    consecutive_domains,
    fingerprint,
    holdout_domains,
)
from dgrepro.data.mnist import MNIST_SIZE, load_mnist, shrink
from dgrepro.parameters import PROBABILITY, Parameter, Range
from dgrepro.streams import stream

DOMAINS = "+90%", "+80%", "-90%"
# The probability that the colour agrees with the label, in each domain.
CORRELATIONS = 0.9, 0.8, 0.1
LABEL_NOISE = 0.25
SHORTCUT_OPTIONS = {
    "label_noise": Parameter("The probability that a label is wrong.", PROBABILITY),
    "correlations": Parameter(
        "The probability that the shortcut agrees with the label, in each domain. The domains keep their "
        "names.",
        Range(0, 1, count=len(DOMAINS)),
    ),
}

_INVERSE_DOMAINS = "+80%", "+70%", "-90%"
# In halves of full brightness. No colour is a dimmer copy of another, so a faint stroke keeps its own.
_PALETTE = np.array(
    [
        [2, 0, 0],
        [0, 2, 0],
        [0, 0, 2],
        [2, 2, 0],
        [2, 0, 2],
        [0, 2, 2],
        [2, 2, 2],
        [2, 1, 0],
        [0, 2, 1],
        [1, 0, 2],
    ],
    np.uint16,
)


def flip_percents(correlations: Sequence[float], gap: int | None = None) -> Array:
    """Return the percentage of each domain's rows in which the shortcut disagrees with the label.

    With a ``gap``, the second domain is that many points from the first. Rounding keeps whole percentages
    exact, which 1 - 0.9 is not.
    """
    percents = np.round(100 * (1 - np.array(correlations, float)), 9)
    if gap is not None:
        percents[1] = percents[0] + gap
    return percents


def cell_percents(correlations: Sequence[float], gap: int | None = None) -> Array:
    """Return the percentage of a class's rows that falls in each cell, as [cell, domain].

    A cell is numbered as twice the class plus the value of the shortcut.
    """
    flips = flip_percents(correlations, gap)
    return np.stack([100 - flips, flips, flips, 100 - flips])


def colored_mnist(
    seed: int,
    size: int = 28,
    gap: int | None = None,
    rows: int | None = None,
    label_noise: float = LABEL_NOISE,
    correlations: Sequence[float] = CORRELATIONS,
) -> MultiDomainData:
    """DomainBed's Colored MNIST. A ``size`` of 14 averages each 2 x 2 block of pixels.

    Given ``rows``, a training domain keeps that many images, a fifth of them for validation. A held-out
    domain is still tested on all of its test split.
    """
    flips = flip_percents(correlations, gap) / 100
    data = _two_colour_mnist(seed, size, domains=DOMAINS, flips=flips, label_noise=label_noise)
    if rows is None:
        return data
    validation = rows // 5
    domains = tuple(
        replace(domain, train=domain.train[: rows - validation], validation=domain.validation[:validation])
        for domain in data.domains
    )
    return replace(data, domains=domains)


def inverse_mnist(
    seed: int, size: int = 28, label_noise: float = 0.15, correlations: Sequence[float] = (0.8, 0.7, 0.1)
) -> MultiDomainData:
    """XRM's version, in which the shape predicts the label better than the colour does."""
    flips = flip_percents(correlations) / 100
    return _two_colour_mnist(seed, size, domains=_INVERSE_DOMAINS, flips=flips, label_noise=label_noise)


def _two_colour_mnist(
    seed: int, size: int, *, domains: Sequence[str], flips: Array, label_noise: float
) -> MultiDomainData:
    images, digits, content = load_mnist()
    rng = stream(seed, "data")
    order = rng.permutation(len(images))
    x, y, factors = _in_two_colours(
        shrink(images, size)[order],
        digits[order],
        flips=np.resize(flips, len(images)),
        label_noise=label_noise,
        rng=rng,
    )
    rows = [np.arange(position, len(images), len(domains)) for position in range(len(domains))]
    return MultiDomainData(
        x, y, classes=2, domains=holdout_domains(domains, rows, seed), fingerprint=content, factors=factors
    )


def colored_digits(
    seed: int,
    rows: int = 6000,
    turn: int | None = None,
    noisier: int = 0,
    label_noise: float = LABEL_NOISE,
    correlations: Sequence[float] = CORRELATIONS,
) -> MultiDomainData:
    """Three domains of 10 px images, resampled from scikit-learn's 1,797 digits with small shifts and noise.

    Each has ``rows`` training images, and a third as many for validation and for the test. A base digit
    (the ``identity`` factor) appears in one of these three splits only, whatever the domain.

    Given ``turn``, there is no shortcut: colours are random, and each domain is rotated that many degrees
    further than the last. ``noisier`` is added to the second's percentage of label noise, and taken from
    the others'.
    """
    from scipy.ndimage import rotate
    from sklearn.datasets import load_digits

    base = load_digits()
    rng = stream(seed, "data")
    sizes = (rows, rows // 3, rows // 3)
    cuts = [int(share * len(base.target)) for share in (0.6, 0.8)]
    pools = np.split(rng.permutation(len(base.target)), cuts)
    identity = np.concatenate(
        [rng.choice(pool, size) for _ in DOMAINS for pool, size in zip(pools, sizes, strict=True)]
    )
    padded = np.pad(base.images * (255 / 16), ((0, 0), (2, 2), (2, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (10, 10), axis=(1, 2))
    shifted = windows[identity, rng.randint(3, size=len(identity)), rng.randint(3, size=len(identity))]
    images = np.clip(shifted + rng.normal(0, 12, shifted.shape), 0, 255).astype(np.uint8)
    flips = np.repeat(flip_percents(correlations) / 100, sum(sizes))
    if turn is not None:
        rotated = [
            rotate(domain, turn * position, axes=(1, 2), reshape=False, order=1)
            for position, domain in enumerate(np.split(images, len(DOMAINS)))
        ]
        images, flips = np.concatenate(rotated), np.full(len(images), 0.5)
    noise = label_noise + np.repeat([-noisier, noisier, -noisier], sum(sizes)) / 100
    x, y, factors = _in_two_colours(images, base.target[identity], flips=flips, label_noise=noise, rng=rng)
    domains = consecutive_domains(DOMAINS, sizes)
    return MultiDomainData(
        x,
        y,
        classes=2,
        domains=domains,
        fingerprint=fingerprint(base.images),
        factors={**factors, "identity": identity},
    )


def _in_two_colours(
    images: Array, digits: Array, *, flips: Array, label_noise: float | Array, rng: np.random.RandomState
) -> tuple[Array, Array, dict[str, Array]]:
    """Return the images in one of two channels, their noisy labels, and their factors."""
    true_class = (digits < 5).astype(np.int64)
    y = true_class ^ (rng.random_sample(len(digits)) < label_noise)
    colour = y ^ (rng.random_sample(len(digits)) < flips)  # colour follows the noisy label
    x = np.zeros((len(digits), 2, *images.shape[1:]), np.uint8)
    x[np.arange(len(digits)), colour] = images
    return x, y, {"spurious": colour, "true-class": true_class}


# In the next two, the DRM paper's Theorem 3 leaves a shortcut: the classes are unequal, or there are ten.


def imbalanced_mnist(
    seed: int, size: int = 28, label_noise: float = 0.1, correlations: Sequence[float] = CORRELATIONS
) -> MultiDomainData:
    """Rows of label 1 are dropped until the labels split 80:20.

    With the usual label noise of 25%, always guessing the common class would beat reading the digit.
    """
    images, digits, content = load_mnist()
    rng = stream(seed, "data")
    true_class = (digits < 5).astype(np.int64)
    y = _replace_at_random(true_class, label_noise, among=2, rng=rng)
    common, rare = (np.flatnonzero(y == label) for label in (0, 1))
    rows = rng.permutation(np.r_[common, rng.permutation(rare)[: len(common) // 4]])
    return _painted(
        shrink(images, size)[rows],
        true_class[rows],
        y[rows],
        palette=2 * np.eye(2, dtype=np.uint16),
        correlations=correlations,
        seed=seed,
        content=content,
    )


def ten_colour_mnist(
    seed: int, size: int = 28, label_noise: float = LABEL_NOISE, correlations: Sequence[float] = CORRELATIONS
) -> MultiDomainData:
    """The class is the digit, and each class has a colour. In -90%, colour says nothing of the label."""
    images, digits, content = load_mnist()
    rng = stream(seed, "data")
    rows = rng.permutation(len(digits))
    true_class = digits[rows].astype(np.int64)
    return _painted(
        shrink(images, size)[rows],
        true_class,
        _replace_at_random(true_class, label_noise, among=10, rng=rng),
        palette=_PALETTE,
        correlations=correlations,
        seed=seed,
        content=content,
    )


def _painted(
    images: Array,
    true_class: Array,
    y: Array,
    *,
    palette: Array,
    correlations: Sequence[float],
    seed: int,
    content: str,
) -> MultiDomainData:
    flips = np.resize(flip_percents(correlations) / 100, len(y))
    colour = _replace_at_random(y, flips, among=len(palette), rng=stream(seed, "colours"))
    x = (images[:, None] * palette[colour][..., None, None] // 2).astype(np.uint8)
    rows = [np.arange(position, len(y), len(DOMAINS)) for position in range(len(DOMAINS))]
    factors = {"spurious": colour, "true-class": true_class}
    return MultiDomainData(
        x,
        y,
        classes=len(palette),
        domains=holdout_domains(DOMAINS, rows, seed),
        fingerprint=content,
        factors=factors,
    )


def _replace_at_random(
    values: Array, probability: float | Array, *, among: int, rng: np.random.RandomState
) -> Array:
    """Replace each value, with this probability, by any one of the others."""
    is_replaced = rng.random_sample(len(values)) < probability
    offsets = rng.randint(1, among, len(values))
    return np.where(is_replaced, (values + offsets) % among, values)


_COLORED_MNIST = DataCard(
    "colored-mnist",
    "Colored MNIST",
    DOMAINS,
    shape=(2, 28, 28),
    classes=2,
    rows=(18667, 4666),
    build=colored_mnist,
    source="mnist",
    options={
        **SHORTCUT_OPTIONS,
        "size": MNIST_SIZE,
        "rows": Parameter(
            "Images kept in each training domain, a fifth of them for validation; by default all.",
            Range(1, 23_333, whole=True),
        ),
    },
)


def _variant(name: str, title: str, build: Callable[..., MultiDomainData]) -> DataCard:
    options = {**SHORTCUT_OPTIONS, "size": MNIST_SIZE}
    return replace(_COLORED_MNIST, name=name, title=title, build=build, options=options)


CARDS = (
    _COLORED_MNIST,
    replace(_variant("inverse-mnist", "Inverse Colored MNIST", inverse_mnist), domains=_INVERSE_DOMAINS),
    DataCard(
        "colored-digits",
        "Colored Digits",
        DOMAINS,
        shape=(2, 10, 10),
        classes=2,
        rows=(6000, 2000),
        build=colored_digits,
        options={
            **SHORTCUT_OPTIONS,
            "rows": ROWS,
            "turn": Parameter(
                "Degrees of rotation from one domain to the next. If it is set, colours are random.",
                Range(0, 180, whole=True),
            ),
            "noisier": Parameter(
                "Points of label noise added in the second domain, and taken from the others.",
                Range(0, 25, whole=True),
            ),
        },
    ),
    replace(_variant("imbalanced-mnist", "Imbalanced MNIST", imbalanced_mnist), rows=(11450, 2860)),
    replace(
        _variant("ten-colour-mnist", "Ten-colour MNIST", ten_colour_mnist), shape=(3, 28, 28), classes=10
    ),
)
