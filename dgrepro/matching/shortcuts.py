"""A linear stage 1 for DRM: the shortcut in a table or in frozen features, found without training a network.

A shortcut is a direction in which the gap between the classes differs from domain to domain. That difference
is small beside its noise, so the direction is sharpened by the clusters that the shortcut's values form in
each class. Two other things make the gap differ, and are ruled out before any row is reweighted: unequal
label noise, which scales the whole gap, and covariate shift, which changes it in every direction.

Nothing here loads torch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dgrepro.data.base import Array
from dgrepro.errors import UsageError
from dgrepro.matching.groups import group_numbers, read_classes_and_domains, require
from dgrepro.matching.linear import (
    PENALTIES,
    Cells,
    Clusters,
    Components,
    centre_within,
    first_split,
    fit_clusters,
    group_means,
    top_directions,
)

_LEVEL = 0.05  # the significance level of `p_value`
_STRICT_LEVEL = 0.01  # for ruling out label noise, where a false alarm costs the most accuracy
_MOST_DEVIATIONS = 8  # where a standardised value is clipped
_MOST_CLUSTERS = 10
_MOST_WEIGHT = 20
_REFINEMENTS = 10
_DISTINCT, _VERY_DISTINCT = 0.85, 0.95  # separations of the clusters
# The log-likelihood ratio that a shortcut needs over label noise. Distinct clusters need less.
_ODDS, _ODDS_IF_DISTINCT = 1, -2
_COMPONENTS_TESTED = (4, 16, 64, 256)
_LEADING = 64  # components in which the domains are compared


@dataclass(frozen=True, eq=False)
class Shortcut:
    """What :func:`~dgrepro.find_shortcut` found.

    Attributes:
        detected: Whether there is evidence of a shortcut that neither unequal label noise nor covariate shift
            explains. If not, every weight is 1, the groups are the classes, and ``z`` is only a guess.
        p_value: For the hypothesis that no column's link to the label varies across domains. It allows for
            the number of columns.
        z: Each row's position along the shortcut, as [row, direction]. A shortcut with two values has one
            direction. It can stand in for :func:`~dgrepro.spurious_features`.
        groups: A number for each row's combination of class and estimated value of the shortcut.
        weights: A weight for each row, under which the estimated shortcut says nothing of the class. Their
            mean is 1 in every class, so the classes keep their shares. They cancel one shortcut, not several.
        ranking: A frame with a row for each column of ``x``, most suspect first. ``feature`` is its name or
            position, ``statistic`` is the χ² of its class × domain interaction, and ``p_value`` is corrected
            for the number of columns by Bonferroni's method.
    """

    detected: bool
    p_value: float
    z: Array
    groups: Array
    weights: Array
    ranking: pd.DataFrame


def find_shortcut(x: Any, labels: Any, domains: Any) -> Shortcut:
    """Find what predicts the label more strongly in some domains than in others, and weights that cancel it.

    Give it the training domains only. It cannot see a shortcut that is equally strong in all of them, or one
    that no linear function of the columns shows. It uses no torch, and the same input gives the same result.

    Args:
        x: Numbers, as a DataFrame or as [row, feature]: a table's columns, or a frozen network's features.
            They need no scaling.
        labels: Each row's class, as strings or numbers.
        domains: Each row's domain, as strings or numbers.

    Returns:
        A :class:`~dgrepro.matching.shortcuts.Shortcut`. Its ``weights`` can be given to scikit-learn as
        ``sample_weight``, and its ``ranking`` names the most suspect columns.

    Raises:
        UsageError: If ``x`` is not a table of finite numbers, the lengths differ, a label or domain is
            missing, or no two domains have two classes in common.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> y, hospital = rng.integers(2, size=2000), np.repeat(["north", "south"], 1000)
        >>> tag = y ^ (rng.random(2000) < np.where(hospital == "north", 0.05, 0.25))
        >>> x = pd.DataFrame({"marker": y + rng.normal(size=2000), "tag": tag, "age": rng.normal(size=2000)})
        >>> shortcut = find_shortcut(x, y, hospital)
        >>> shortcut.detected, shortcut.ranking.feature[0]
        (True, 'tag')
        >>> round(float(np.average(tag == y, weights=shortcut.weights)), 2)
        0.5
    """
    values, names = _read_table(x)
    rows = read_classes_and_domains(labels, domains, len(values), "x")
    require("find_shortcut", rows.why_not_compare_domains())
    cells = Cells(rows)
    if cells.degrees == 0:
        raise UsageError(
            "find_shortcut needs two domains that have two classes in common, and there are none."
        )
    if rows.class_counts().max() < 2:
        raise UsageError(
            "find_shortcut needs more than one row of a class in a domain, to measure the noise."
        )
    table = _Table(values, cells)

    statistics = cells.chi_squares(table.residuals)
    column_p_values = np.minimum(cells.p_values(statistics) * len(names), 1)
    ranking = pd.DataFrame({"feature": names, "statistic": statistics, "p_value": column_p_values})
    ranking = ranking.sort_values("statistic", ascending=False, kind="stable", ignore_index=True)

    # The shortcut is taken to have two values, or one for each class, whichever varies more across domains.
    columns = _standout_columns(table, statistics, column_p_values)
    counts = sorted({2, min(cells.classes, _MOST_CLUSTERS)})
    if columns:
        candidates = [_split_on_columns(table, columns, count) for count in counts]
    else:
        candidates = [_refine(table, count, anchored=False) for count in counts]
    clusters, linear_z = max(candidates, key=lambda pair: _scaling(cells, pair[0].without_label[:, 1:]))

    p_values = [column_p_values.min(), _components_p_value(cells, table.components.scores)]
    if not columns:  # these clusters were found without the interaction, so they can test it
        p_values.append(len(counts) * _clusters_p_value(cells, clusters))
    p_value = min(1.0, 3 * float(min(p_values)))  # Bonferroni again, over the three tests

    separation = clusters.separation(cells.y)
    least_odds: float = _ODDS_IF_DISTINCT if separation > _DISTINCT else _ODDS
    if p_value >= _LEVEL:
        detected = False
    elif not columns and _domains_lie_apart(table):
        # Covariate shift leaves an interaction in every direction, so only the clusters are trusted.
        if _domains_differ_in_shape(table):
            least_odds = _ODDS if separation > _VERY_DISTINCT else np.inf
        detected = _odds_against_noise(table, clusters, linear_z) > least_odds
    else:
        detected = _is_more_than_scaling(table) or _odds_against_noise(table, clusters, linear_z) > least_odds
        if detected and not columns:
            clusters, _ = _refine(table, clusters.posterior.shape[1], anchored=True)

    if detected:
        groups = group_numbers(cells.y, clusters.posterior.argmax(axis=1))
        weights = _weights(clusters, cells.y)
    else:
        groups, weights = cells.y, np.ones(len(values))
    return Shortcut(
        detected=detected, p_value=p_value, z=clusters.z, groups=groups, weights=weights, ranking=ranking
    )


class _Table:
    """The standardised columns, split into the class's effect, the domain's effect and the residuals.

    Attributes:
        class_effects: As [class, column].
        components: Those of the residuals. The next two attributes are in their units.
        gaps: The class effects, as [class, component].
        interaction: As [cell, component].
        damping: A factor for each component that plays down the small ones, whose estimates are mostly noise.
    """

    def __init__(self, values: Array, cells: Cells) -> None:
        self.cells = cells
        self.standardised = _standardise(values)
        self.residuals, self.class_effects = cells.decompose(self.standardised)
        self.components = Components(self.residuals)
        if not len(self.components.variances):
            raise UsageError(
                "No column of x varies within a class and a domain, so there is nothing to find."
            )
        self.gaps = self.class_effects @ self.components.axes
        self.interaction = cells.interaction(self.components.scores)
        self.damping = np.sqrt(self.components.shrinkage(10))


def _standout_columns(table: _Table, statistics: Array, p_values: Array) -> list[int]:
    """The few columns that hold the interaction, or none if it is better explained as spread over all."""
    cells = table.cells
    columns = np.flatnonzero((p_values < _STRICT_LEVEL) & (statistics >= statistics.max() / 4)).tolist()
    if not columns:
        return []
    # Both sides are log marginal likelihoods. The columns pay for their effects' size, and for being chosen.
    explained = np.square(cells.interaction(_whiten(cells, table.standardised[:, columns])[0])).sum()
    cost = cells.degrees * (1 + np.log(statistics.max() / cells.degrees)) / 2 + 2 * np.log(len(statistics))
    _, spread_over_all = _empirical_bayes(table.components, table.interaction.T, cells.degrees)
    return columns if explained / 2 - len(columns) * cost > spread_over_all else []


def _split_on_columns(table: _Table, columns: list[int], count: int) -> tuple[Clusters, Array]:
    """As :func:`_refine`, for a shortcut that lies in these columns."""
    cells = table.cells
    residuals = table.residuals[:, columns]
    directions = top_directions(cells.interaction(residuals), min(count - 1, cells.degrees))
    z = (residuals + table.class_effects[:, columns][cells.y]) @ directions
    clusters = fit_clusters(z, cells, first_split(z, count))
    return fit_clusters(z, cells, clusters.posterior), z


def _refine(table: _Table, count: int, *, anchored: bool) -> tuple[Clusters, Array]:
    """Alternate between clustering the rows along a direction, and regressing the clusters on the columns.

    It starts from the gap between the classes, of which a harmful shortcut is a large part. Left alone, it
    finds a shortcut with distinct values, and otherwise drifts to any other clusters in the data. If
    ``anchored``, each step adds back what the clusters leave unexplained of the interaction.

    Returns:
        The clusters, and ``z`` again as one linear function of the columns for all rows.
    """
    cells, components = table.cells, table.components
    coefficients = table.damping[:, None] * top_directions(table.gaps * table.damping, count - 1)
    within_class = components.project(coefficients)
    posterior = None
    for _ in range(_REFINEMENTS):
        if posterior is not None:
            # The other rows place each row. With many columns, it would only confirm its own cluster.
            coefficients, within_class = components.regress(centre_within(posterior[:, 1:], cells.y))
        if anchored:
            mixing, correction = _anchor(table, coefficients, min(count - 1, cells.degrees))
            coefficients = coefficients @ mixing + correction
            within_class = within_class @ mixing + components.project(correction)
        z = within_class + (table.gaps @ coefficients)[cells.y]
        z /= z.std() + 1e-12
        clusters = fit_clusters(z, cells, first_split(z, count) if posterior is None else posterior)
        posterior = clusters.posterior
    return clusters, components.project(coefficients) + (table.gaps @ coefficients)[cells.y]


def _anchor(table: _Table, coefficients: Array, directions: int) -> tuple[Array, Array]:
    """Estimate the interaction's main directions, as ``coefficients @ mixing + correction``."""
    mixing = np.linalg.lstsq(coefficients, table.interaction.T, rcond=1e-3)[0]
    explained = coefficients @ mixing
    unexplained = table.interaction.T - explained
    contrasts = top_directions(explained + table.damping[:, None] * unexplained, directions)
    unexplained = unexplained @ contrasts
    shrinkage, _ = _empirical_bayes(table.components, unexplained, contrasts.shape[1])
    return mixing @ contrasts, shrinkage[:, None] * unexplained


def _empirical_bayes(components: Components, estimates: Array, degrees: int) -> tuple[Array, float]:
    """The share of each component's estimates that is not noise, and the log-likelihood ratio against none.

    The prior is normal, with a variance that grows with the component's. Its size and shape are fitted.
    """
    shapes = np.stack([components.shrinkage(penalty) for penalty in PENALTIES])
    sizes = np.r_[0, np.geomspace(0.05, 1e4, 25)]
    priors = (sizes[:, None, None] * shapes).reshape(-1, len(estimates))
    shrinkages = priors / (1 + priors)
    log_likelihoods = (
        shrinkages @ np.square(estimates).sum(axis=1) - degrees * np.log1p(priors).sum(axis=1)
    ) / 2
    return shrinkages[log_likelihoods.argmax()], float(log_likelihoods.max())


def _components_p_value(
    cells: Cells, scores: Array, expected: Array | None = None, noise: float = 1
) -> float:
    """Whether the leading components, taken together, have an interaction other than the one ``expected``."""
    counts = np.unique(np.minimum(_COMPONENTS_TESTED, scores.shape[1]))
    if expected is not None:
        expected = expected[:, : counts[-1]]
    totals = np.cumsum(cells.chi_squares(scores[:, : counts[-1]], expected)) / noise
    return float(len(counts) * cells.p_values(totals[counts - 1], counts).min())


def _clusters_p_value(cells: Cells, clusters: Clusters) -> float:
    scores, _ = _whiten(cells, clusters.without_label[:, 1:])
    if scores.shape[1] == 0:
        return 1.0
    return float(cells.p_values(cells.chi_squares(scores).sum(), scores.shape[1]))


def _is_more_than_scaling(table: _Table) -> bool:
    """Whether an interaction is left once each domain may scale the whole gap, as its label noise would."""
    cells = table.cells
    scales, _ = cells.fit_scales(table.interaction * table.damping, table.gaps * table.damping)
    noise = 1 + float(np.square(scales).mean())  # the gap is estimated too
    statistics = cells.chi_squares(table.residuals, cells.scaled(table.class_effects, scales)) / noise
    by_column = len(statistics) * float(cells.p_values(statistics.max()))
    together = _components_p_value(cells, table.components.scores, cells.scaled(table.gaps, scales), noise)
    return 2 * min(by_column, together) < _STRICT_LEVEL


def _odds_against_noise(table: _Table, clusters: Clusters, z: Array) -> float:
    """The log-likelihood ratio that only ``z``'s link to the label varies, and not the other columns' too.

    It is minus infinity if nothing else predicts the label: ``z`` may then be the true class, and there is
    nothing better for a linear model to learn.
    """
    cells = table.cells
    known = Components(centre_within(_standardise(np.c_[z, clusters.without_label]), cells.domain)).scores

    def unexplained(values: Array) -> Array:
        centred = centre_within(values, cells.domain)
        centred -= known @ (known.T @ centred / len(known))
        return centred

    targets = unexplained(np.eye(cells.classes, dtype=np.float32)[cells.y, 1:])
    _, predictions = Components(unexplained(table.standardised)).regress(targets)
    agreement = (predictions * targets).sum(axis=1)
    # Leave-one-out predictions share their rows in pairs, which doubles the variance of the sum.
    if agreement.sum() <= 3 * np.sqrt(2 * np.square(agreement).sum()):
        return -np.inf
    return (_scaling(cells, z) - _scaling(cells, np.c_[z, predictions])) / 2


def _domains_lie_apart(table: _Table) -> bool:
    """Whether the domains' means are typically over half a standard deviation from the overall mean."""
    cells, axes = table.cells, table.components.axes[:, :_LEADING]
    sizes = np.bincount(cells.domain)
    offsets = group_means(table.standardised, cells.domain) @ axes
    offsets -= group_means(table.gaps[cells.y, :_LEADING], cells.domain)  # unequal class shares are no offset
    by_chance = axes.shape[1] * (cells.domains - 1)
    return bool((sizes @ np.square(offsets).sum(axis=1) - by_chance) / sizes.sum() > 0.5**2)


def _domains_differ_in_shape(table: _Table) -> bool:
    """Whether a component's variance in a domain is typically over a tenth from its overall variance."""
    cells = table.cells
    sizes = np.bincount(cells.domain)
    variances = group_means(np.square(table.components.scores[:, :_LEADING]), cells.domain)
    by_chance = 2 * (cells.domains - 1)
    return bool((np.mean(sizes @ np.square(variances - 1)) - by_chance) / sizes.sum() > 0.1**2)


def _scaling(cells: Cells, values: Array) -> float:
    """The χ² for the class gap in ``values`` being larger in some domains than in others."""
    scores, gaps = _whiten(cells, values)
    if scores.shape[1] == 0:
        return 0.0
    return cells.fit_scales(cells.interaction(scores), gaps)[1]


def _whiten(cells: Cells, values: Array) -> tuple[Array, Array]:
    """The residuals as uncorrelated columns of variance 1, and the class effects in the same units."""
    residuals, class_effects = cells.decompose(_standardise(values))
    components = Components(residuals)
    return components.scores, class_effects @ components.axes


def _weights(clusters: Clusters, y: Array) -> Array:
    """P(cluster) / P(cluster | y), averaged over the clusters that each row may be in."""
    ratios = np.minimum(clusters.posterior.mean(axis=0) / clusters.by_class, _MOST_WEIGHT)
    weights = (clusters.posterior * ratios[y]).sum(axis=1)
    return weights / group_means(weights, y)[y]


def _standardise(values: Array) -> Array:
    """As float32, with constant columns at 0, and outliers clipped so that no row decides a test."""
    centred = values - values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / len(values))
    deviations[values.min(axis=0) == values.max(axis=0)] = np.inf
    centred /= deviations.astype(values.dtype)
    return centred.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=centred).astype(np.float32, copy=False)


def _read_table(x: Any) -> tuple[Array, list[Any]]:
    """The values as floats, and the columns' names or positions."""
    if isinstance(x, pd.DataFrame):
        for name, dtype in x.dtypes.items():
            if not pd.api.types.is_numeric_dtype(dtype):
                raise UsageError(
                    f"x must be numeric, and its column {name!r} is {dtype}. Leave it out, or encode it with "
                    "pandas.get_dummies."
                )
        values = x.to_numpy(np.float64, na_value=np.nan)
    else:
        try:
            values = np.asarray(x)
            values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"x must be numbers, as a DataFrame or as [row, feature] ({error}).") from None
    if values.ndim != 2 or values.shape[1] == 0:
        raise UsageError(
            f"x must be [row, feature], with one feature or more, and its shape is {values.shape}."
        )
    names = list(x.columns) if isinstance(x, pd.DataFrame) else list(range(values.shape[1]))
    is_finite = np.isfinite(values)
    if not is_finite.all():
        row, column = np.unravel_index(is_finite.argmin(), values.shape)
        raise UsageError(
            f"x has a missing or infinite value in row {row} of column {names[column]!r}. Fill it in, for "
            "example with the column's mean."
        )
    return values, names
