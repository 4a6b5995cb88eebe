"""Training on all of a user's domains, and making a model of the run that validation selects."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

import dgrepro
from dgrepro.custom import baselines, suspects
from dgrepro.custom.baselines import BASELINES, BOOSTING
from dgrepro.custom.config import FEATURES, OWN
from dgrepro.custom.description import FORMAT
from dgrepro.custom.experiment import CORRECTION, ERM, PROTOCOL, RWG, UserExperiment
from dgrepro.custom.model import Model
from dgrepro.custom.provider import frozen_backbone
from dgrepro.custom.readers import Feature, codes_of, describe_inputs
from dgrepro.custom.results import CORRECTED, UNCORRECTED, is_uncorrected
from dgrepro.data.base import Array
from dgrepro.data.domains import as_float
from dgrepro.errors import UsageError, counted
from dgrepro.matching.groups import group_numbers, inverse_counts
from dgrepro.methods import Context, Method, objective
from dgrepro.metrics import ACCURACY, BALANCED_ACCURACY, BY_METRIC, METRICS, WORST_GROUP, guessing
from dgrepro.models.registry import network
from dgrepro.runs.plan import merged, most_draws, trials, why_not
from dgrepro.runs.run import train
from dgrepro.runs.store import Store
from dgrepro.runs.study import cards_of, columns_of, own_rule
from dgrepro.selection import RULES, VALIDATION, Choice, choose_checkpoint, choose_run
from dgrepro.spec import RunSpec
from dgrepro.streams import stream
from dgrepro.training.linear import DETECTED, LOGISTIC, WEIGHTED_LOGISTIC, Linear, Predictor
from dgrepro.training.preprocess import Layout

_MOST_IMAGES_A_CLASS = 200  # that set a model's class shares; each costs a pass through the backbone
_FEW_EXAMPLES = 10  # in a group, below which its validation accuracy is mostly luck
_ALL_BUT_EQUAL = 1.1  # the ratio of class sizes up to which balancing them leaves the probabilities alone
_SMALL_COST = 2.0  # points


@dataclass(frozen=True)
class _Selected:
    """The run and checkpoint that the selection ``rule`` chose.

    Attributes:
        label: The method's name in messages.
        choice: The run's record and the checkpoint.
        rule: The selection rule.
        weights: The weights at that checkpoint.
        reference: The same choice for ERM or plain logistic regression, unless this method is that.
    """

    label: str
    choice: Choice
    rule: str
    weights: dict[str, torch.Tensor]
    reference: Choice | None

    @property
    def spec(self) -> RunSpec:
        return self.choice.record.spec

    @property
    def is_baseline(self) -> bool:
        return self.spec.method.name in BASELINES


def fit_model(
    experiment: UserExperiment, method: str, store: Store, *, fresh: bool, workers: int | None, scheduler: Any
) -> Model:
    """What ``fit`` does once its arguments are checked: train, report on standard error, build the model."""
    if method in BASELINES:
        experiment = experiment.linear
        selected = _fit_linear(experiment, method)
    else:
        selected = _train_network(experiment, store, fresh=fresh, workers=workers, scheduler=scheduler)
    model = _build_model(experiment, selected)
    lines = [*_report_validation(experiment, selected), *_report_cost(experiment, selected)]
    sizes = np.bincount(experiment.data.y)
    is_rebalanced = (
        experiment.metric.even_classes or selected.rule not in BY_METRIC or method == WEIGHTED_LOGISTIC
    )
    if is_rebalanced and _differ(sizes, 1):
        _restore_class_shares(model, experiment, selected.spec)
        lines.append(
            "Its probabilities are at this data's class shares. Its predicted class weighs the classes "
            "alike, as validation did, so it may be a rare class that is not the likeliest."
        )
    elif not selected.is_baseline and _differ(sizes, _shares_in_batches(experiment.data.counts())):
        _restore_class_shares(model, experiment, selected.spec)
        lines.append(
            "Its probabilities are at this data's class shares. Its predicted class weighs the domains "
            "alike, as validation did, so it may not be the likeliest."
        )
    sys.stderr.writelines(f"{line}\n" for line in lines)
    return model


def _shares_in_batches(counts: Array) -> Array:
    """Each class's share of a network's batches, which draw as many rows from a small domain as a large."""
    return np.asarray((counts / counts.sum(0)).mean(1))


def _differ(sizes: Array, shares: Array | float) -> bool:
    """Whether the classes' sizes are out of proportion to the shares that training gave them."""
    ratios = sizes / shares
    return bool(ratios.max() > _ALL_BUT_EQUAL * ratios.min())


def _reference_experiment(experiment: UserExperiment) -> UserExperiment:
    """ERM at its defaults, with the same split and class weights, and selected with no eye on the groups."""
    metric = BALANCED_ACCURACY if experiment.metric.name == WORST_GROUP else experiment.metric.name
    return replace(experiment, requested_metric=metric, methods=(ERM,), hparams=None, draws=1)


def _fit_linear(experiment: UserExperiment, name: str) -> _Selected:
    label, (seed,) = BASELINES[name].label, experiment.seeds
    if name == BOOSTING:
        raise UsageError("Gradient boosting cannot be saved without a pickle. Compare it, or fit logistic.")
    if experiment.hparams:
        raise UsageError(f"{label} has no hyperparameter to set: validation chooses its penalty.")
    if reason := baselines.why_not_fitted(experiment, name, None):
        raise UsageError(f"{label} cannot be applied, since {reason}.")

    def fitted(experiment: UserExperiment, name: str) -> tuple[Choice, Predictor]:
        spec = baselines.spec_of(experiment, name, None, seed)
        ((outcome, linear),) = baselines.fit_baselines(experiment, [spec])
        return choose_checkpoint(outcome.record, BASELINES[name].estimator.rule), linear

    choice, linear = fitted(experiment, name)
    assert isinstance(linear, Linear)
    head = {"head.weight": torch.tensor(linear.weight), "head.bias": torch.tensor(linear.bias)}
    reference = None if name == LOGISTIC else fitted(_reference_experiment(experiment), LOGISTIC)[0]
    return _Selected(label, choice, BASELINES[name].estimator.rule, head, reference)


def _train_network(experiment: UserExperiment, store: Store, *, fresh: bool, **options: Any) -> _Selected:
    study, (seed,) = experiment.study(None), experiment.seeds
    (card,), (column,) = cards_of(study), columns_of(study)
    if reason := why_not(study, card):
        raise UsageError(f"{card.label} cannot be applied, since {reason}.")
    search, rule = list(trials(study, card, column, seed, most_draws(study, card))), own_rule(card)
    if not _predicts_with_featurizer_and_head(search[0].run, experiment):
        raise UsageError(
            f"{card.label} predicts with more than its featurizer and head, which are all that a saved model "
            "holds. Compare it, or fit another method."
        )
    references = []
    if card.name != ERM:
        plain = _reference_experiment(experiment).study(None)
        references = [trial.run for trial in trials(plain, cards_of(plain)[0], column, seed, 1)]

    def train_runs(runs: list[RunSpec], fresh: bool) -> None:
        planned = merged([*search[0].first_stage, *runs])
        train(planned, store, fresh=fresh, device=experiment.device, prepare=experiment.prepare, **options)

    def best_of(runs: list[RunSpec], rule: str) -> Choice:
        return choose_run([choose_checkpoint(record, rule) for record in filter(None, map(store.find, runs))])

    runs = [trial.run for trial in search]
    train_runs([*runs, *references], fresh)
    choice = best_of(runs, rule)
    winner = choice.record.spec
    try:
        weights = load_file(store.weights_file(winner))
    except (OSError, SafetensorError):  # the cache has been cleared since
        train_runs([winner], fresh=True)
        choice, weights = best_of([winner], rule), load_file(store.weights_file(winner))
    for run in runs:
        if run.id != winner.id:
            store.weights_file(run).unlink(missing_ok=True)
    if not choice.usable:
        raise UsageError(
            "Training diverged before its first checkpoint, so there is no model. Try a lower lr."
        )
    return _Selected(
        card.label, choice, rule, weights, best_of(references, VALIDATION) if references else None
    )


def _predicts_with_featurizer_and_head(spec: RunSpec, experiment: UserExperiment) -> bool:
    """Whether the method predicts with the two modules that it was given, and nothing else."""
    method = objective(PROTOCOL, spec.method.name, spec.method.revision)
    if method.forward is not Method.forward or method.predict is not Method.predict:
        return False
    context = Context(
        network=network(spec.model),
        channels=spec.dataset.options["shape"][0],
        classes=len(experiment.data.classes),
        domains=len(experiment.data.domains),
        hparams=spec.method.options,
    )
    experiment.prepare()  # so that missing weights are explained in one way
    with torch.random.fork_rng([]):
        built, plain = method(context), Method(context)
    return repr((built.featurizer, built.head)) == repr((plain.featurizer, plain.head))


def _report_validation(experiment: UserExperiment, selected: _Selected) -> list[str]:
    """The validation score, and any reason to distrust it."""
    data, choice, rule, metric = experiment.data, selected.choice, selected.rule, experiment.metric.name
    steps, validation = choice.record.steps, experiment.split(selected.spec.seed, None).validation
    opening = "Fitted" if selected.is_baseline else f"Selected step {steps[choice.checkpoint]}"
    named = f" {METRICS[metric]}" if rule in BY_METRIC else ""
    lines = [f"{opening}, with {choice.score:.1%}{named} by {RULES[rule]}, on {validation.sum():,} examples."]
    # The worst of a method's own groups cannot be held against guessing.
    score = 100 * choice.score if rule in BY_METRIC else _ordinary_score(choice, metric)
    guess, luck = guessing(metric, data.counts(validation))
    if score <= guess:
        lines.append(f"Warning: its {METRICS[metric]} is no better than guessing, which scores {guess:.1f}%.")
    elif score <= guess + luck:
        lines.append(
            f"Warning: its {METRICS[metric]} may be no better than guessing, which scores {guess:.1f}%, and "
            f"up to {min(guess + luck, 100):.1f}% by luck on so few."
        )
    if data.shortcut is not None and (metric == WORST_GROUP or selected.spec.method.name == RWG):
        smallest = np.bincount(group_numbers(data.y, data.shortcut), validation).min()
        if smallest < _FEW_EXAMPLES:
            lines.append(
                f"Warning: the smallest class × shortcut group has {counted(int(smallest), 'example')} to "
                "validate on, so the worst group's score and the selection are noisy."
            )
    if choice.checkpoint == 0 and len(steps) > 1:
        lines.append("Warning: the model was selected at its first step, so it is all but untrained.")
    if is_uncorrected(choice):
        lines.append(f"DRM-plus {UNCORRECTED}, so this model is ERM with averaged weights.")
    elif CORRECTION in choice.record.probes:
        lines.append(f"DRM-plus {CORRECTED}.")
    elif choice.record.probes.get(DETECTED):
        lines.append(f"DRM-linear {CORRECTED}.")
        if experiment.config.inputs == FEATURES:
            found, _ = suspects.search(experiment)
            if columns := suspects.suspect_columns(found):
                lines.append(f"That link varies most for {columns}.")
    elif DETECTED in choice.record.probes:
        lines.append(f"DRM-linear {UNCORRECTED}, so this model is plain logistic regression.")
    return lines


def _report_cost(experiment: UserExperiment, selected: _Selected) -> list[str]:
    """What the method gives up on data that is like the training data, beside one that corrects nothing."""
    if selected.reference is None or not selected.reference.usable:
        return []
    metric = ACCURACY if experiment.metric.name == WORST_GROUP else experiment.metric.name
    ours, theirs = _ordinary_score(selected.choice, metric), _ordinary_score(selected.reference, metric)
    reference = "plain logistic regression" if selected.is_baseline else "ERM"
    lines = [
        f"On ordinary validation data its {METRICS[metric]} is {ours:.1f}%, "
        f"where {reference} has {theirs:.1f}%."
    ]
    _, luck = guessing(metric, experiment.data.counts(experiment.split(selected.spec.seed, None).validation))
    if theirs - ours > max(luck, _SMALL_COST):
        lines.append(
            f"Warning: {selected.label} costs {theirs - ours:.1f} points there. That pays only if what it "
            "gave up is a shortcut that will fail in new data."
        )
        if selected.spec.method.name not in (RWG, WEIGHTED_LOGISTIC):  # which are told the shortcut
            lines[-1] += (
                " It may be the true signal, as where one domain's labels are noisier. `dgrepro compare` "
                "shows which does better on a held-out domain."
            )
    return lines


def _ordinary_score(choice: Choice, metric: str) -> float:
    """In percent, on the validation rows as they are, whatever weights or groups selected the checkpoint."""
    return 100 * (choice.record.scores[f"{VALIDATION}/{metric}"][choice.checkpoint] or 0)


@torch.no_grad()
def _restore_class_shares(model: Model, experiment: UserExperiment, spec: RunSpec) -> None:
    """Shift each class's logit until the mean probabilities on validation rows are the data's class shares.

    Training on balanced classes inflates a rare class's probability. By how much depends on the method's
    batches and on which domains have the class, so the shift is measured and not derived.
    """
    y, rows = experiment.data.y, np.flatnonzero(experiment.split(spec.seed, None).validation)
    if experiment.config.whole_images:
        rows = stream(spec.seed, "class shares").permutation(rows)
        by_class = [rows[y[rows] == label][:_MOST_IMAGES_A_CLASS] for label in np.unique(y[rows])]
        rows = np.sort(np.concatenate(by_class))
    x, size = experiment.provider(spec).x, 16 if experiment.config.whole_images else 1024
    inputs = (as_float(torch.as_tensor(x[rows[start : start + size]])) for start in range(0, len(rows), size))
    logits = torch.cat([model.head(model.featurizer(batch)) for batch in inputs]).double()
    shares = np.bincount(y) / len(y)
    weights = shares[y[rows]] * inverse_counts(y[rows])  # a rare class has more than its share of these rows
    log_weights, log_shares = torch.tensor(weights / weights.sum()).log(), torch.tensor(shares).log()
    offsets = log_shares.clone()
    for _ in range(200):
        log_means = ((logits + offsets).log_softmax(1) + log_weights[:, None]).logsumexp(0)
        if (log_shares - log_means).abs().max() < 1e-3:
            break
        offsets += log_shares - log_means
    model.head.bias.add_(offsets.float())
    model.description["network"]["class_offsets"] = offsets.tolist()


def _build_model(experiment: UserExperiment, selected: _Selected) -> Model:
    data, config, weights = experiment.data, experiment.config, dict(selected.weights)
    inputs: dict[str, Any] = {
        "kind": config.inputs,
        "shape": list(config.shape),
        "columns": [column.name for column in data.columns],
        **describe_inputs(data),
    }
    if config.framing:
        inputs["framing"] = dict(config.framing)
    if config.inputs == FEATURES:
        preprocessor = experiment.provider.preprocessor(selected.spec)
        inputs |= _describe_layout(preprocessor.layout, data.columns)
        weights |= {"mean": preprocessor.mean, "scale": preprocessor.scale}
    if config.frozen:
        weights |= frozen_backbone(config).state_dict(prefix="trunk.")
    description = {
        "format": FORMAT,
        "classes": list(data.classes),
        "inputs": inputs,
        "network": {
            "backbone": config.backbone and config.backbone.partition(".")[0],
            **({"name": config.timm} if config.timm else {}),
            "frozen": config.frozen,
            "width": None if selected.is_baseline else selected.spec.model.options.get("width", 1),
        },
        "training": _describe_training(experiment, selected),
    }
    model = Model(description, config.own.module[0] if config.backbone == OWN else None)
    model.load_state_dict(weights)
    return model


def _describe_training(experiment: UserExperiment, selected: _Selected) -> dict[str, Any]:
    spec, record, checkpoint = selected.spec, selected.choice.record, selected.choice.checkpoint
    by_metric = selected.rule in BY_METRIC
    accuracies = record.scores[f"{selected.rule if by_metric else VALIDATION}/accuracy"]
    return {
        "method": spec.method.name,
        "hparams": record.probes["chosen"] if selected.is_baseline else dict(spec.method.options),
        "pretrained": experiment.config.weights or experiment.config.timm,
        "domains": list(experiment.data.domains),
        "seed": spec.seed,
        "step": record.steps[checkpoint],
        "selection": selected.rule,
        "metric": experiment.metric.name if by_metric else ACCURACY,
        "validation_score": selected.choice.score,
        "validation_accuracy": accuracies[checkpoint],
        "run": spec.id,
        "dgrepro": dgrepro.__version__,
    }


def _describe_layout(layout: Layout, columns: tuple[Feature, ...]) -> dict[str, Any]:
    """A model names only the categories that have an input, so their codes are given out anew."""
    flagged: dict[int, list[float]] = {}
    for position, code in layout.flags:
        if code is not None:
            flagged.setdefault(position, []).append(code)
    numbers = set(layout.numbers)
    categories: dict[str, list[str]] = {}
    new_codes: dict[tuple[int, float | None], float] = {}
    for position, column in enumerate(columns):
        if column.categories and position not in numbers:
            name_of_code = dict(zip(codes_of(column.categories), column.categories, strict=True))
            old_codes = flagged.get(position, [])
            categories[column.name] = [name_of_code[code] for code in old_codes]
            for old, new in zip(old_codes, codes_of(categories[column.name]).tolist(), strict=True):
                new_codes[position, old] = new
    flags = [[position, new_codes.get((position, code))] for position, code in layout.flags]
    return {"categories": categories, "numbers": list(layout.numbers), "flags": flags}
