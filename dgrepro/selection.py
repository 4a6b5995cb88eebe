"""Model selection: which checkpoint of which run stands for a seed.

A record's series are named ``rule/metric``. A method with a rule of its own scores
``NAME-validation/accuracy`` in its stage, and describes the rule in ``RULES``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean

from dgrepro.record import Record, Series

VALIDATION = "validation"
BALANCED = "balanced-validation"
WORST_GROUP = "worst-group-validation"
WORST_BATCH = "worst-batch-validation"
LEAVE_ONE_OUT = "leave-one-out"
ORACLE_LAST = "oracle-last"
ORACLE_BEST = "oracle-best"

RULES = {
    VALIDATION: "training-domain validation",
    BALANCED: "training-domain validation, balanced against the estimated shortcut",
    WORST_GROUP: "training-domain validation, by the accuracy of the worst group",
    WORST_BATCH: "the lower of training-domain validation accuracy and that on training's worst batches",
    LEAVE_ONE_OUT: "leave-one-domain-out validation",
    ORACLE_LAST: "an oracle: the held-out domain picks among last checkpoints",
    ORACLE_BEST: "an oracle: the best test accuracy at any checkpoint",
}
# The rules that a run scores as it trains. It scores the first, and at most one other, which is then its own.
VALIDATION_RULES = tuple(rule for rule in RULES if rule.endswith(VALIDATION))
# The rules under which a tie goes to the latest checkpoint, and not the earliest.
_LATEST_WINS = (WORST_GROUP,)

# The share of labels that XRM's first phase has changed by its last checkpoint.
FLIPS = "flips"
# A rule goes by the first of these that the run scored. A run on a user's data may ask for the first three.
_METRICS = "balanced-accuracy", "auroc", "worst-group", FLIPS, "accuracy"


@dataclass(frozen=True)
class Choice:
    """A checkpoint of a run, with the score that a rule gave it.

    Attributes:
        record: The run.
        checkpoint: A position in the record's series.
        score: The rule's score there, or minus infinity if it had no checkpoint to choose.
    """

    record: Record
    checkpoint: int
    score: float

    @property
    def usable(self) -> bool:
        """False where the run diverged before any checkpoint that the rule could choose."""
        return self.score > -inf

    @property
    def test_accuracy(self) -> float:
        """At the chosen checkpoint, averaged over the held-out domains."""
        accuracy = held_out_accuracy(self.record)[self.checkpoint]
        assert accuracy is not None, "the loop scores every checkpoint that a rule can choose"
        return accuracy


def best_checkpoint(series: Series, rule: str = VALIDATION) -> int:
    """Position of the highest score. A tie goes to the earliest, unless the rule prefers the latest."""
    scored = {position: value for position, value in enumerate(series) if value is not None}
    return max(reversed(scored) if rule in _LATEST_WINS else scored, key=scored.__getitem__)


def validation_series(scores: Mapping[str, Series], rule: str) -> Series:
    """What a validation rule goes by: accuracy, unless the run scored a metric of its own."""
    names = (f"{rule}/{metric}" for metric in _METRICS)
    return next((scores[name] for name in names if name in scores), ())


def rules_scored(scores: Mapping[str, Series]) -> list[str]:
    """A run's validation rules, with its own last."""
    return [rule for rule in VALIDATION_RULES if f"{rule}/accuracy" in scores]


def held_out_accuracy(record: Record, split: str = "test") -> Series:
    """Accuracy at each checkpoint, averaged over the held-out domains."""
    return _mean([record.scores[f"{split}/accuracy/{name}"] for name in record.spec.held_out])


def running_accuracy(choice: Choice) -> float | None:
    """Test accuracy with batch norm's running statistics, where the protocol uses the batch's."""
    if f"running-test/accuracy/{choice.record.spec.held_out[0]}" not in choice.record.scores:
        return None
    return held_out_accuracy(choice.record, "running-test")[choice.checkpoint]


def choose_checkpoint(record: Record, rule: str, pairs: Sequence[Record] = ()) -> Choice:
    """Apply a rule within one run.

    Args:
        record: The run.
        rule: One of ``RULES``.
        pairs: For the leave-one-out rule, the runs that hold out one training domain as well.

    Returns:
        The checkpoint and its score. It is not ``usable`` if the run diverged too early.
    """
    if rule == ORACLE_LAST:
        series = held_out_accuracy(record, "test-validation")  # scored at the last checkpoint only
    elif rule == ORACLE_BEST:
        series = held_out_accuracy(record)
    elif rule == LEAVE_ONE_OUT:
        left_out = [(p, name) for p in pairs for name in p.spec.held_out if name not in record.spec.held_out]
        series = _mean([_while_finite(p, p.scores[f"test/accuracy/{name}"]) for p, name in left_out])
    else:
        series = validation_series(record.scores, rule)
    series = _while_finite(record, series)
    if all(value is None for value in series):
        return Choice(record, len(record.steps) - 1, -inf)
    checkpoint = best_checkpoint(series, rule)
    # An older record of a diverged run may have been tested at its broken checkpoint in place of this one.
    is_tested = any(f"test/accuracy/{name}" in record.scores for name in record.spec.held_out)
    if record.diverged and is_tested and held_out_accuracy(record)[checkpoint] is None:
        return Choice(record, checkpoint, -inf)
    return Choice(record, checkpoint, series[checkpoint] or 0.0)


def choose_run(choices: Sequence[Choice]) -> Choice:
    """The best of a search, given in order of draws. As in DomainBed, the last draw wins a tie."""
    return max(reversed(choices), key=lambda choice: choice.score)


def first_stage_winner(records: Sequence[Record]) -> Record:
    """The first-stage run with the best score: for DRM, the best at telling the training domains apart."""
    return choose_run([choose_checkpoint(record, VALIDATION) for record in records]).record


def _while_finite(record: Record, series: Series) -> Series:
    """A diverged run ends at its first checkpoint that is not finite. That one still has an accuracy."""
    return series[: len(record.steps) - record.diverged]


def _mean(series: Sequence[Series]) -> Series:
    # A diverged run is shorter than the others, so only the checkpoints that all reached count.
    columns = zip(*series, strict=False)
    return [None if None in column else fmean(v for v in column if v is not None) for column in columns]
