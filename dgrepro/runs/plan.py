"""From a study to the runs that it needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dgrepro.data import DATASETS
from dgrepro.experiments.domainbed_methods import EXTRACTOR
from dgrepro.experiments.methods import method_card
from dgrepro.experiments.search import MethodCard
from dgrepro.runs.study import Study, cards_of, check_study, own_rule, rule_of, settings_of, setup_of
from dgrepro.selection import BALANCED, LEAVE_ONE_OUT, ORACLE_BEST
from dgrepro.spec import RunSpec


@dataclass(frozen=True)
class Trial:
    """One hyperparameter draw: its run, the first stages that it waits for, and its leave-one-out runs."""

    run: RunSpec
    first_stage: tuple[RunSpec, ...]
    pairs: tuple[RunSpec, ...]


def plan(*studies: Study) -> list[RunSpec]:
    """Every run that the studies need, once each, in the order of training.

    Whole seeds come first, and within a seed whole columns, so that a sweep cut short leaves a fair table.
    """
    specs = merged(spec for study in studies for spec in _runs(study))
    return sorted(specs, key=lambda spec: spec.seed)


def trials(
    study: Study, card: MethodCard, held_out: tuple[str, ...], seed: int, most: int
) -> Iterator[Trial]:
    """The search behind one seed of one cell, with at most ``most`` draws in either stage."""
    setup, rule = setup_of(study), rule_of(study, card)
    trained = method_card(setup.protocol.name, card.trains_as or card.name)

    def spec(
        method: MethodCard, draw: int, without: tuple[str, ...], first: Iterable[RunSpec] = ()
    ) -> RunSpec:
        parts = setup.dataset, without, setup.method(method, draw, seed), setup.protocol, setup.model
        return RunSpec(*parts, seed, tuple(s.id for s in first), setup.probes(method.name, without))

    def first_stage(without: tuple[str, ...]) -> tuple[RunSpec, ...]:
        count = min(draws_of(study, EXTRACTOR), most) if card.balanced else 0
        return tuple(spec(EXTRACTOR, draw, without).with_probes("partners") for draw in range(count))

    domains = DATASETS[setup.dataset.name].domains
    pairs = [
        tuple(d for d in domains if d in held_out or d == more) for more in domains if more not in held_out
    ]
    stages = {
        without: first_stage(without) for without in [held_out, *(pairs if rule == LEAVE_ONE_OUT else [])]
    }
    probes = [s.probe for s in settings_of(study) if s.probe and s.held_out == held_out]
    probes += [card.probe] if card.probe else []
    if rule in (ORACLE_BEST, LEAVE_ONE_OUT) and setup.protocol.name == "domainbed":
        probes.append("test-curve")
    for draw in range(min(draws_of(study, card), most)):
        run, *others = (spec(trained, draw, w, first).with_probes(*probes) for w, first in stages.items())
        yield Trial(run, tuple(s for first in stages.values() for s in first), tuple(others))


def draws_of(study: Study, card: MethodCard) -> int:
    return study.draws or setup_of(study).draws_of(card.name)


def most_draws(study: Study, card: MethodCard) -> int:
    """The size of the method's larger search, where it has two stages."""
    return max(draws_of(study, stage) for stage in ([card, EXTRACTOR] if card.balanced else [card]))


def seeds_of(study: Study) -> range:
    return range(study.seeds or setup_of(study).seeds)


def why_not(study: Study, card: MethodCard) -> str | None:
    """Why no run can give this method a result in this study, if none can."""
    setup, rule = setup_of(study), rule_of(study, card)
    if rule == BALANCED and not card.balanced:
        return "balanced validation needs DRM's partners"
    if card.probe and rule != own_rule(card):
        return "it is scored under its own selection rule only"
    if rule == LEAVE_ONE_OUT and setup.protocol.name != "domainbed":
        return "leave-one-out belongs to DomainBed's protocol"
    if rule == LEAVE_ONE_OUT and card.balanced and len(DATASETS[setup.dataset.name].domains) < 4:
        return "leaving out a second domain leaves one, and DRM's stage 1 needs two"
    return setup.unavailable.get(card.name.removeprefix("drm+"))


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
    for seed in seeds_of(study):
        for held_out in dict.fromkeys(setting.held_out for setting in settings_of(study)):
            found = [
                t for card in cards for t in trials(study, card, held_out, seed, most_draws(study, card))
            ]
            yield from (spec for trial in found for spec in trial.first_stage)
            yield from (spec for trial in found for spec in (trial.run, *trial.pairs))
