"""Logistic regression, plain or reweighted, and the choice among its candidates by validation.

``compare``, ``fit`` and the report's own tables all fit their linear models here. Nothing here loads torch.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dgrepro import metrics
from dgrepro.data.base import Array
from dgrepro.errors import UsageError
from dgrepro.matching.groups import group_weights
from dgrepro.selection import BALANCED, VALIDATION

LOGISTIC, WEIGHTED_LOGISTIC, DRM_LINEAR = "logistic", "weighted-logistic", "drm-linear"
DETECTED = "shortcut-detected"  # the probe that says whether a fit of DRM-linear reweighted its rows
STRENGTHS = 1.0, 0.1, 0.01  # the values of C that validation chooses among; the first wins a tie
NEVER = -50.0  # the logit of a class that training lacks

# From inputs to log-probabilities as [row, class].
Predictor = Callable[[Array], Array]
# A fitted model for validation to judge, after the hyperparameters that set it apart.
Candidate = tuple[dict[str, Any], Predictor]


@dataclass(frozen=True, kw_only=True)
class LabelledRows:
    """One split of the training domains.

    Attributes:
        x: Inputs, as [row, feature].
        y: Each row's class.
        domain: Each row's domain.
        shortcut: Each row's value of the shortcut, if the model may be told it.
    """

    x: Array
    y: Array
    domain: Array
    shortcut: Array | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingSet(LabelledRows):
    """All that a candidate is fitted on. Its inputs are standardised.

    Attributes:
        classes: The number of classes, of which ``y`` may lack some.
        class_weight: scikit-learn's argument: ``balanced`` if the metric weighs the classes alike.
        seed: For any randomness.
    """

    classes: int
    class_weight: str | None
    seed: int

    @cached_property
    def plain_logistic(self) -> list[Candidate]:
        """Kept, since DRM-linear is the same models where it finds no shortcut."""
        return list(_logistic(self, self.class_weight))

    @cached_property
    def found_weights(self) -> Array | None:
        """Each row's weight against the shortcut that these rows show, if they show one."""
        return _weights_against_shortcut(self.x, self.y, self.domain)


@dataclass(frozen=True)
class Estimator:
    """A method that scikit-learn fits.

    Attributes:
        candidates: Fits the models among which validation chooses.
        rule: The selection rule, which says how the validation rows are weighted.
    """

    candidates: Callable[[TrainingSet], Iterable[Candidate]]
    rule: str = VALIDATION


@dataclass(frozen=True)
class Linear:
    """A fitted logistic regression, as a linear layer with an output for every class."""

    weight: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        from scipy.special import log_softmax

        return log_softmax(x @ self.weight.T + self.bias, axis=1)


@dataclass(frozen=True)
class Chosen:
    """The candidate that validation chose.

    Attributes:
        predictor: It takes inputs as the fold was given them.
        scores: Its validation scores, named ``rule/metric``.
        probes: Its hyperparameters, and for DRM-linear whether a shortcut was detected.
    """

    predictor: Predictor
    scores: dict[str, float]
    probes: dict[str, Any]


class Fold:
    """The training and validation rows of one seed and held-out domain, prepared once for all estimators.

    Args:
        train: The training split.
        validation: The validation split.
        classes: The number of classes.
        metric: What validation goes by. Every metric but accuracy weighs the classes alike in training too.
        standardise: Whether the inputs still need it. A table comes standardised; pixels and features do not.
        seed: For any randomness.
    """

    def __init__(
        self,
        train: LabelledRows,
        validation: LabelledRows,
        *,
        classes: int,
        metric: str,
        standardise: bool,
        seed: int,
    ) -> None:
        from sklearn.preprocessing import StandardScaler

        self._unscaled_train, self._validation, self._metric = train, validation, metric
        self._scaler = StandardScaler().fit(train.x) if standardise else None
        if self._scaler is not None:
            train = replace(train, x=self._scaler.transform(train.x))
        class_weight = None if metric == metrics.ACCURACY else "balanced"
        self._train = TrainingSet(**vars(train), classes=classes, class_weight=class_weight, seed=seed)

    def choose(self, estimator: Estimator) -> Chosen:
        """Fit an estimator's candidates, and return the one that does best on the validation rows."""
        with warnings.catch_warnings(action="ignore"):  # of slow convergence, which validation judges
            candidates = [
                (hparams, self._unscaled(model)) for hparams, model in estimator.candidates(self._train)
            ]
        rows, probes = self._validation, dict[str, Any]()
        weights: dict[str, Array | None] = {VALIDATION: None}  # of the validation rows, by selection rule
        if estimator.rule == BALANCED:
            probes[DETECTED] = self._train.found_weights is not None
            weights[BALANCED] = self._validation_weights() if probes[DETECTED] else None

        def validate(predictor: Predictor, rule: str, metric: str) -> float:
            return metrics.over_domains(
                metric, predictor(rows.x), rows.y, rows.domain, counts=weights[rule], shortcut=rows.shortcut
            )

        probes["chosen"], predictor = max(
            candidates, key=lambda pair: validate(pair[1], estimator.rule, self._metric)
        )
        scores = {
            f"{rule}/{metric}": validate(predictor, rule, metric)
            for rule in weights
            for metric in (metrics.ACCURACY, self._metric)
        }
        return Chosen(predictor, scores, probes)

    def _validation_weights(self) -> Array | None:
        """The validation rows are too few to show the shortcut, so the training rows join the search."""
        train, validation = self._unscaled_train, self._validation
        weights = _weights_against_shortcut(
            np.r_[train.x, validation.x], np.r_[train.y, validation.y], np.r_[train.domain, validation.domain]
        )
        return None if weights is None else weights[len(train.y) :]

    def _unscaled(self, model: Predictor) -> Predictor:
        """The model with the standardisation folded into its weights."""
        if self._scaler is None:
            return model
        assert isinstance(model, Linear), "only a table is given to other estimators"
        weight = model.weight / self._scaler.scale_
        return Linear(weight, model.bias - weight @ self._scaler.mean_)


def choose_by_default(
    method: str, train: LabelledRows, validation: LabelledRows, *, classes: int, standardise: bool, seed: int
) -> Chosen:
    """Fit one of ``ESTIMATORS`` on a :class:`Fold`, with the metric that ``compare`` would choose.

    Only the group-weighted model is told the shortcut. Where the rows have none, the domain stands in for it.
    """
    is_told = method == WEIGHTED_LOGISTIC

    def as_told(rows: LabelledRows) -> LabelledRows:
        shortcut = rows.domain if rows.shortcut is None else rows.shortcut
        return replace(rows, shortcut=shortcut if is_told else None)

    counts = np.zeros((classes, train.domain.max() + 1), int)
    for rows in (train, validation):
        np.add.at(counts, (rows.y, rows.domain), 1)
    metric = metrics.default_metric([counts], has_shortcut=is_told)
    fold = Fold(
        as_told(train),
        as_told(validation),
        classes=classes,
        metric=metric,
        standardise=standardise,
        seed=seed,
    )
    return fold.choose(ESTIMATORS[method])


def _logistic(
    train: TrainingSet, class_weight: str | None, weights: Array | None = None
) -> Iterator[Candidate]:
    """The rows' ``weights`` have a mean of 1, so that the penalty keeps its strength."""
    from sklearn.linear_model import LogisticRegression

    for strength in STRENGTHS:
        model = LogisticRegression(C=strength, class_weight=class_weight, max_iter=300)
        yield {"C": strength}, _as_linear(model.fit(train.x, train.y, weights), train.classes)


def _weighted_logistic(train: TrainingSet) -> Iterable[Candidate]:
    """The groups' weights balance the classes too."""
    return _logistic(train, None, group_weights(train.y, train.shortcut))


def _drm_linear(train: TrainingSet) -> Iterable[Candidate]:
    """The weights leave the classes their shares, so the class weights still apply."""
    if train.found_weights is None:
        return train.plain_logistic
    return _logistic(train, train.class_weight, train.found_weights)


def _weights_against_shortcut(x: Array, y: Array, domain: Array) -> Array | None:
    from dgrepro.matching.shortcuts import find_shortcut  # slow to import

    try:
        shortcut = find_shortcut(x, y, domain)
    except UsageError:  # too few rows, or none that vary, show no shortcut
        return None
    return shortcut.weights if shortcut.detected else None


def _as_linear(fitted: Any, classes: int) -> Linear:
    weight, bias = fitted.coef_.astype(float), fitted.intercept_.astype(float)
    if len(fitted.classes_) == 2:  # scikit-learn keeps only the difference of the two
        weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    linear = Linear(np.zeros((classes, weight.shape[1])), np.full(classes, NEVER))
    linear.weight[fitted.classes_], linear.bias[fitted.classes_] = weight, bias
    return linear


ESTIMATORS = {
    LOGISTIC: Estimator(lambda train: train.plain_logistic),
    WEIGHTED_LOGISTIC: Estimator(_weighted_logistic),
    DRM_LINEAR: Estimator(_drm_linear, rule=BALANCED),
}
