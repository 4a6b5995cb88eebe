"""The metrics that select and judge models on a user's data, and what guessing would score by each.

Throughout, ``scores`` are log-probabilities as [row, class], and a class without rows takes no part.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgrepro.errors import check_name
from dgrepro.selection import BALANCED, VALIDATION

Array = NDArray[Any]

ACCURACY, BALANCED_ACCURACY, AUROC, WORST_GROUP = "accuracy", "balanced-accuracy", "auroc", "worst-group"
# From the name that options take to the one that results print.
METRICS = {
    ACCURACY: "accuracy",
    BALANCED_ACCURACY: "balanced accuracy",
    AUROC: "AUROC",
    WORST_GROUP: "worst-group accuracy",
}
# The selection rules that follow the metric. The others always go by accuracy.
BY_METRIC = VALIDATION, BALANCED
# Standard errors by which a score must pass guessing. It is more than 2, as the best of many may be kept.
_STANDARD_ERRORS = 2.5
# Classes are unequal past this ratio of sizes, or if naming the commonest beats a random guess by this much.
_UNEQUAL_RATIO, _UNEQUAL_LEAD = 1.5, 0.1


def metric_of(name: object) -> str:
    """The key in ``METRICS`` of a metric that is named as options take it or as results print it."""
    typed = str(name).strip().lower().replace("_", "-").replace(" ", "-")
    if typed == "worst-group-accuracy":
        return WORST_GROUP
    return check_name(typed if typed in METRICS else name, METRICS, "metric")


def default_metric(class_counts: Iterable[Array], *, has_shortcut: bool) -> str:
    """The worst group if the shortcut is known, balanced accuracy if classes are unequal, or else accuracy.

    Args:
        class_counts: For each run that the metric is to serve, its training domains' rows as [class, domain].
        has_shortcut: Whether each row's value of the shortcut is known.

    Returns:
        A key of ``METRICS``.
    """
    if has_shortcut:
        return WORST_GROUP
    return BALANCED_ACCURACY if any(map(_are_unequal, class_counts)) else ACCURACY


def score(
    metric: str, scores: Array, y: Array, counts: Array | None = None, *, shortcut: Array | None = None
) -> float | None:
    """A metric of some rows, from 0 to 1.

    Args:
        metric: A key of ``METRICS``.
        scores: Log-probabilities as [row, class].
        y: Each row's class.
        counts: How many times each row counts; by default once.
        shortcut: Each row's value of the shortcut. With it, the worst group is the worst pair of a class and
            such a value. Without it, the groups are the classes.

    Returns:
        The score, or ``None`` for the AUROC of a single class.
    """
    counts = np.ones(len(y)) if counts is None else counts
    if metric == AUROC:  # each class against the rest
        classes = np.flatnonzero(np.bincount(y, counts))
        if len(classes) < 2:
            return None
        return float(np.mean([_area_under_roc(scores[:, label], y == label, counts) for label in classes]))
    correct = scores.argmax(1) == y
    if metric == ACCURACY:
        return float(np.average(correct, weights=counts))
    group = _groups(y, shortcut) if metric == WORST_GROUP else y
    sizes = np.bincount(group, counts)
    accuracies = np.bincount(group, counts * correct)[sizes > 0] / sizes[sizes > 0]
    return float(accuracies.min() if metric == WORST_GROUP else accuracies.mean())


def over_domains(
    metric: str,
    scores: Array,
    y: Array,
    domain: Array,
    counts: Array | None = None,
    shortcut: Array | None = None,
) -> float:
    """The validation score of several domains, which is the mean of theirs. The arguments are ``score``'s.

    The worst group is the worst class in any domain. With a ``shortcut`` it is the worst pair of a class and
    a value over all domains together, since such groups are rare enough already. Domains of one class each
    are pooled for an AUROC.
    """
    counts = np.ones(len(y)) if counts is None else counts
    by_domain = []
    if metric != WORST_GROUP or shortcut is None:
        for position in np.unique(domain):
            rows = domain == position
            if (value := score(metric, scores[rows], y[rows], counts[rows])) is not None:
                by_domain.append(value)
    if by_domain:
        return min(by_domain) if metric == WORST_GROUP else float(np.mean(by_domain))
    pooled = score(metric, scores, y, counts, shortcut=shortcut)
    return 0.5 if pooled is None else pooled


def held_out(scores: Array, y: Array, shortcut: Array | None = None) -> dict[str, float | None]:
    """What a record keeps of a held-out domain beside its accuracy, by each metric's printed name."""
    recorded = {}
    for metric in (BALANCED_ACCURACY, AUROC, WORST_GROUP):
        value = score(metric, scores, y, shortcut=shortcut)
        recorded[METRICS[metric]] = None if value is None else round(value, 6)
    return recorded


def group_accuracies(scores: Array, y: Array, shortcut: Array) -> tuple[Array, Array, Array]:
    """Each group that has rows, as [group, class or value of the shortcut]; its accuracy; and its size."""
    _, first, group, sizes = np.unique(
        _groups(y, shortcut), return_index=True, return_inverse=True, return_counts=True
    )
    accuracies = np.bincount(group, scores.argmax(1) == y) / sizes
    return np.c_[y[first], shortcut[first]], accuracies, sizes


def guessing(metric: str, counts: Array) -> tuple[float, float]:
    """What a model that ignores its inputs scores.

    For accuracy it names each domain's commonest class, and for the other metrics a class at random.

    Args:
        metric: A key of ``METRICS``.
        counts: The number of rows, as [class, domain].

    Returns:
        Its expected score in percent, and the most points that luck adds to that.
    """
    levels, variances = [], []
    for column in counts.T:
        sizes = column[column > 0]
        total, classes = sizes.sum(), len(sizes)
        if classes < (2 if metric == AUROC else 1):
            continue
        if metric == ACCURACY:
            level = sizes.max() / total
            variance = level * (1 - level) / total
        elif metric == AUROC:
            level = 0.5
            variance = np.mean((total + 1) / (12 * sizes * (total - sizes))) / (classes - 1)
        else:
            level = 1 / classes
            variance = level * (1 - level) * np.mean(1 / sizes) / classes
        levels.append(level)
        variances.append(variance)
    if not levels:
        return 50.0, 0.0
    expected = min(levels) if metric == WORST_GROUP else np.mean(levels)
    standard_error = np.sqrt(sum(variances)) / len(levels)
    return 100 * float(expected), 100 * _STANDARD_ERRORS * float(standard_error)


def _are_unequal(counts: Array) -> bool:
    """Classes may be equal overall and yet unequal in every domain, so both are tested."""
    counts = counts[counts.any(1)]  # a class that only a held-out domain has must not count
    sizes = counts.sum(1)
    commonest_lead = counts.max(0).sum() / counts.sum() - 1 / len(counts)
    return bool(sizes.max() > _UNEQUAL_RATIO * sizes.min() or commonest_lead > _UNEQUAL_LEAD)


def _groups(y: Array, shortcut: Array | None) -> Array:
    return y if shortcut is None else y * (shortcut.max() + 1) + shortcut


def _area_under_roc(values: Array, positive: Array, counts: Array) -> float:
    """The share of pairs in which the positive row has the higher value, a tie counting as half.

    scikit-learn's gives the same, but importing it would cost each worker more than a short run takes.
    """
    rank = np.unique(values, return_inverse=True)[1]
    positives, negatives = np.bincount(rank, counts * positive), np.bincount(rank, counts * ~positive)
    below = negatives.cumsum() - negatives / 2
    return float(positives @ below / (positives.sum() * negatives.sum()))
