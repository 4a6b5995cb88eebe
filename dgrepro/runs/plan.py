"""From a study to the runs that it needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dgrepro.data.registry import DATASETS
from dgrepro.experiments import TableColumn
from dgrepro.experiments.domainbed_methods import EXTRACTOR, UNTRAINED
from dgrepro.experiments.methods import METHODS, first_stage_of, method_card
from dgrepro.experiments.search import MethodCard
from dgrepro.runs.study import Study, cards_of, check_study, columns_of, config_of, own_rule, rule_of
from dgrepro.selection import BALANCED, LEAVE_ONE_OUT, ORACLE_BEST, VALIDATION, VALIDATION_RULES, WORST_GROUP
from dgrepro.spec import RunSpec, protocol_of


@dataclass(frozen=True)
class Trial:
    """One hyperparameter draw: its run, the first stages that it waits for, and its leave-one-out runs."""

    run: RunSpec
    first_stage: tuple[RunSpec, ...]
    pairs: tuple[RunSpec, ...]


def plan(*studies: Study) -> list[RunSpec]:
    """List every run that the studies need, once each, in the order of training.

    Whole seeds come first, and within a seed whole columns, so that a sweep cut short leaves a fair table.

    Args:
        studies: What to plan.

    Returns:
        A spec for each run, recorded or not. Its ``id`` is the key of its record.

    Raises:
        UsageError: If an argument is not a :class:`Study`.

    Example:
        >>> specs = plan(Study("drm/colored-mnist", methods="drm", held_out="-90%", seeds=[7], draws=1))
        >>> [(spec.method.name, spec.seed) for spec in specs]
        [('drm-extractor', 7), ('drm', 7)]
    """
    specs = merged(spec for study in studies for spec in _runs(study))
    return sorted(specs, key=lambda spec: spec.seed)


def trials(study: Study, card: MethodCard, column: TableColumn, seed: int, most: int) -> Iterator[Trial]:
    """The search behind one seed of one cell, with at most ``most`` draws in either stage."""
    config, rule, held_out = config_of(study).at(column), rule_of(study, card), column.held_out
    trained = method_card(config.protocol.name, card.trains_as or card.name)

    def spec(
        method: MethodCard, draw: int, without: tuple[str, ...], first_stage: Iterable[RunSpec] = ()
    ) -> RunSpec:
        changes = card.changes.get("own" if method is trained else "first", {})
        protocol, model = config.training(method.name)
        # A variant's run is its own, and need not measure what other tables ask of the plain method.
        is_variant = method is trained and card.trains_as and (card.changes or card.stage)
        return RunSpec(
            dataset=config.dataset,
            held_out=without,
            method=config.method(method, draw, seed, **changes),
            protocol=protocol,
            model=model,
            seed=seed,
            first_stage=tuple(first.id for first in first_stage),
            probes=config.probes(card.name if is_variant else method.name, without),
        )

    def first_stage_search(without: tuple[str, ...]) -> tuple[RunSpec, ...]:
        if (stage := first_stage_of(card)) is None:
            return ()
        specs = [spec(stage, draw, without) for draw in range(min(draws_of(study, stage), most))]
        if stage in (EXTRACTOR, UNTRAINED):
            specs = [each.with_probes("partners") for each in specs]
        return tuple(specs)

    held_out_sets = [held_out]
    if rule == LEAVE_ONE_OUT:  # each training domain in turn is held out as well
        domains = DATASETS[config.dataset.name].domains
        for extra in domains:
            if extra not in held_out:
                held_out_sets.append(tuple(name for name in domains if name in (*held_out, extra)))
    stages = {without: first_stage_search(without) for without in held_out_sets}
    probes = [other.probe for other in columns_of(study) if other.probe and other.split == column.split]
    if card.probe:
        probes.append(card.probe)
    if rule in (ORACLE_BEST, LEAVE_ONE_OUT) and not protocol_of(config.protocol).tests_every_checkpoint:
        probes.append("test-curve")
    first_stages = tuple(first for search in stages.values() for first in search)
    for draw in range(min(draws_of(study, card), most)):
        run, *pairs = (
            spec(trained, draw, without, search).with_probes(*probes) for without, search in stages.items()
        )
        yield Trial(run, first_stages, tuple(pairs))


def draws_of(study: Study, card: MethodCard) -> int:
    """Return the number of hyperparameter configurations that each seed of this method tries."""
    return study.draws or config_of(study).draws_of(card.name)


def most_draws(study: Study, card: MethodCard) -> int:
    """The size of the method's larger search, where it has two stages."""
    return max(draws_of(study, stage) for stage in (card, first_stage_of(card)) if stage)


def seeds_of(study: Study, card: MethodCard) -> Sequence[int]:
    """Return the seeds of a row."""
    if isinstance(study.seeds, Sequence):
        return study.seeds
    config = config_of(study)
    return range(study.seeds or config.seeds_by_method.get(card.name, config.seeds))


def why_not(study: Study, card: MethodCard) -> str | None:
    """Why no run can give this method a result in this study, if none can."""
    config, rule = config_of(study), rule_of(study, card)
    if rule == BALANCED and not (card.balanced or card.rule == BALANCED):
        return "balanced validation needs DRM's partners"
    if rule in VALIDATION_RULES and rule not in (VALIDATION, BALANCED, own_rule(card)):
        owners = [other.label for other in METHODS[config.protocol.name].values() if own_rule(other) == rule]
        return f"that rule belongs to {' and '.join(owners) or 'the methods of another protocol'}"
    if (card.probe or (card.rule and card.trains_as)) and rule != own_rule(card):
        return "it is scored under its own selection rule only"
    reads_accuracy = not all(column.probe for column in columns_of(study))
    if card.name.startswith("phase-1") and (rule != VALIDATION or reads_accuracy):
        return "phase 1 finds matches and predicts no classes"
    if rule == LEAVE_ONE_OUT and not protocol_of(config.protocol).has_leave_one_out:
        return "leave-one-out belongs to DomainBed's protocol"
    if (
        rule == LEAVE_ONE_OUT
        and (card.balanced or not card.composes)
        and card.rule != WORST_GROUP  # those pool the domains
        and len(DATASETS[config.dataset.name].domains) < 4
    ):
        stage = card.label if card.rule else "matching"
        if card.balanced:
            stage = "DRM's stage 1"
        return f"leaving out a second domain leaves one, and {stage} needs two"
    return config.unavailable.get(card.name) or config.unavailable.get(card.name.removeprefix("drm+"))


def merged(specs: Iterable[RunSpec]) -> list[RunSpec]:
    """One spec for each id, in order of first mention, with every probe that was asked of it."""
    unique: dict[str, RunSpec] = {}
    for spec in specs:
        known = unique.setdefault(spec.id, spec)
        if not set(spec.probes) <= set(known.probes):
            unique[spec.id] = known.with_probes(*spec.probes)
    return list(unique.values())


def _runs(study: Study) -> Iterator[RunSpec]:
    check_study(study)
    cards = [card for card in cards_of(study) if why_not(study, card) is None]
    for seed in sorted({seed for card in cards for seed in seeds_of(study, card)}):
        rows = [card for card in cards if seed in seeds_of(study, card)]
        for column in {column.split: column for column in columns_of(study)}.values():
            searches = [
                trial for card in rows for trial in trials(study, card, column, seed, most_draws(study, card))
            ]
            yield from (spec for trial in searches for spec in trial.first_stage)
            yield from (spec for trial in searches for spec in (trial.run, *trial.pairs))
