"""Logistic regression, plain or reweighted, and gradient boosting, on the networks' splits and metric.

They are fitted in the calling process, and recorded like any run. To add one, add it to ``BASELINES``.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import attrgetter

import numpy as np
from tqdm import tqdm

from dgrepro import metrics
from dgrepro.custom.config import FEATURES
from dgrepro.custom.experiment import SCORES, UserExperiment, why_not_balance_groups
from dgrepro.custom.readers import Collection
from dgrepro.data.base import Array
from dgrepro.experiments import linear_methods as cards
from dgrepro.record import Record
from dgrepro.runs.store import Store
from dgrepro.spec import Part, RunSpec
from dgrepro.training.linear import (
    DRM_LINEAR,
    ESTIMATORS,
    LOGISTIC,
    NEVER,
    WEIGHTED_LOGISTIC,
    Candidate,
    Estimator,
    Fold,
    LabelledRows,
    Predictor,
    TrainingSet,
)
from dgrepro.training.task import Outcome

BOOSTING = "boosting"
TREES = 100, 50, 25  # the numbers of trees that validation chooses among; the first wins a tie


@dataclass(frozen=True)
class Baseline:
    """A row of a comparison that scikit-learn fits.

    Attributes:
        label: Its name in tables.
        estimator: Its candidates, and the rule that chooses among them.
        needs: In words, what it needs of the data to be in a comparison at all.
        applies: Whether an experiment has that.
        why_not: Given a mask of the training rows, why it cannot be fitted on them, if it cannot.
    """

    label: str
    estimator: Estimator
    needs: str = ""
    applies: Callable[[UserExperiment], bool] = lambda experiment: True
    why_not: Callable[[Collection, Array], str | None] = lambda data, rows: None


def _has_two_training_domains(experiment: UserExperiment) -> bool:
    return len(experiment.data.domains) - (experiment.held_out[0] is not None) >= 2


def _why_not_compare_class_gaps(data: Collection, rows: Array) -> str | None:
    is_present = (data.counts(rows) > 0).astype(float)
    if np.triu(is_present.T @ is_present, 1).max() < 2:
        return "it needs two training domains that have two classes in common"
    return None


def _boosting(train: TrainingSet) -> Iterator[Candidate]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(
        max_iter=max(TREES),
        max_bins=64,  # fewer than the usual 255, since with class weights each costs a pass over the column
        early_stopping=False,
        class_weight=train.class_weight,
        random_state=train.seed % 2**32,
    ).fit(train.x, train.y)

    def predict(trees: int, x: Array) -> Array:
        probabilities = next(islice(model.staged_predict_proba(x), trees - 1, None))
        scores = np.full((len(x), train.classes), NEVER)
        scores[:, model.classes_] = np.log(probabilities.clip(np.exp(NEVER)))
        return scores

    for trees in TREES:
        yield {"trees": trees}, partial(predict, trees)


# The simplest comes first.
BASELINES = {
    LOGISTIC: Baseline(cards.LOGISTIC.label, ESTIMATORS[LOGISTIC]),
    WEIGHTED_LOGISTIC: Baseline(
        cards.WEIGHTED_LOGISTIC.label,
        ESTIMATORS[WEIGHTED_LOGISTIC],
        needs="each example's shortcut: name that column with --shortcut",
        applies=lambda experiment: experiment.data.shortcut is not None,
        why_not=why_not_balance_groups,
    ),
    DRM_LINEAR: Baseline(
        cards.DRM_LINEAR.label,
        ESTIMATORS[DRM_LINEAR],
        needs="two training domains or more",
        applies=lambda experiment: experiment.seeks_shortcut and _has_two_training_domains(experiment),
        why_not=_why_not_compare_class_gaps,
    ),
    BOOSTING: Baseline(
        "Gradient boosting",
        Estimator(_boosting),
        needs="a table, and not images or other arrays",
        applies=lambda experiment: experiment.linear.config.inputs == FEATURES,
    ),
}


def applicable(experiment: UserExperiment) -> list[str]:
    """The names of the baselines that stand in this experiment's comparison, the simplest first."""
    return [name for name, baseline in BASELINES.items() if baseline.applies(experiment)]


def why_not_fitted(experiment: UserExperiment, name: str, held_out: str | None) -> str | None:
    """Why a baseline cannot be fitted with that domain held out, if it cannot."""
    rows = experiment.training_rows(held_out)
    if len(np.unique(experiment.data.y[rows])) < 2:
        return "it needs two classes or more in the training domains"
    return BASELINES[name].why_not(experiment.data, rows)


def spec_of(experiment: UserExperiment, name: str, held_out: str | None, seed: int) -> RunSpec:
    """The spec under which one fit of a baseline is recorded."""
    return RunSpec(
        dataset=experiment.linear.dataset,
        held_out=() if held_out is None else (held_out,),
        method=Part(name),
        protocol=Part("scikit-learn", experiment.training_metric(held_out).options),
        model=Part(name),
        seed=seed,
    )


def specs_of(experiment: UserExperiment, held_out: Iterable[str]) -> list[RunSpec]:
    """Every fit that a comparison needs, seed by seed."""
    possible = [
        (name, domain)
        for domain in held_out
        for name in applicable(experiment)
        if not why_not_fitted(experiment, name, domain)
    ]
    return [spec_of(experiment, name, domain, seed) for seed in experiment.seeds for name, domain in possible]


def fit_missing(experiment: UserExperiment, specs: list[RunSpec], store: Store, fresh: bool) -> None:
    """Fit and store those of ``specs`` that have no record, or with ``fresh`` all of them."""
    todo = [spec for spec in specs if fresh or not store.find(spec)]
    progress = tqdm(todo, "Fitting the baselines", delay=10, leave=False)
    for _, same_split in groupby(progress, attrgetter("seed", "held_out")):
        for outcome, _ in fit_baselines(experiment, same_split):
            store.add(outcome)


def fit_baselines(
    experiment: UserExperiment, specs: Iterable[RunSpec]
) -> Iterator[tuple[Outcome, Predictor]]:
    """Fit baselines that share a seed and a held-out domain, and score each as the trainer would a network.

    Yields:
        The outcome to store, and the candidate that validation chose.
    """
    fold = None
    for spec in specs:
        fold = fold or _UserFold(experiment, spec)
        yield fold.fit(spec)


class _UserFold:
    """The inputs of one seed and held-out domain, which are prepared once for all the baselines."""

    def __init__(self, experiment: UserExperiment, spec: RunSpec) -> None:
        data, self.held_out = experiment.linear.provider(spec), next(iter(spec.held_out), None)
        domain, shortcut = experiment.data.domain, experiment.data.shortcut
        split, self.fingerprint = experiment.split(spec.seed, self.held_out), data.fingerprint

        def rows_of(mask: Array) -> LabelledRows:
            rows = np.flatnonzero(mask)
            return LabelledRows(
                x=data.x[rows],
                y=data.y[rows],
                domain=domain[rows],
                shortcut=None if shortcut is None else shortcut[rows],
            )

        self.test = None if self.held_out is None else rows_of(split.test)
        self.fold = Fold(
            rows_of(split.train),
            rows_of(split.validation),
            classes=data.classes,
            metric=experiment.training_metric(self.held_out).name,
            standardise=experiment.linear.config.inputs != FEATURES,
            seed=spec.seed,
        )

    def fit(self, spec: RunSpec) -> tuple[Outcome, Predictor]:
        start = time.perf_counter()
        chosen = self.fold.choose(BASELINES[spec.method.name].estimator)
        scores, probes, predictions = dict(chosen.scores), dict(chosen.probes), None
        if self.test is not None:
            predicted = chosen.predictor(self.test.x)
            scores[f"test/accuracy/{self.held_out}"] = float(np.mean(predicted.argmax(1) == self.test.y))
            probes[SCORES] = metrics.held_out(predicted, self.test.y, self.test.shortcut)
            predictions = np.exp(predicted).astype(np.float32)
        series = {name: [round(value, 6)] for name, value in scores.items()}
        provenance = {"data": self.fingerprint, "seconds": round(time.perf_counter() - start, 2)}
        record = Record(spec, [0], series, [], provenance, probes=probes)
        return Outcome(record, predictions=predictions), chosen.predictor
