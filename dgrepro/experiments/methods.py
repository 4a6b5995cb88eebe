"""Looking up a method's card, and composing DRM with another."""

from dataclasses import replace

from dgrepro.data import DATASETS
from dgrepro.errors import check_name
from dgrepro.experiments import domainbed_methods, robustdg_methods
from dgrepro.experiments.domainbed_methods import DRM, EXTRACTOR, NEIGHBOURS, UNTRAINED
from dgrepro.experiments.robustdg_methods import MATCHDG, PHASE_1, RANDMATCH
from dgrepro.experiments.search import MethodCard
from dgrepro.spec import LOOP_REVISION, RunSpec

METHODS = {
    "domainbed": {card.name: card for card in (*domainbed_methods.CARDS, RANDMATCH, MATCHDG)},
    "robustdg": {card.name: card for card in robustdg_methods.CARDS},
}
FIRST_STAGES = {card.name: card for card in (EXTRACTOR, UNTRAINED, NEIGHBOURS, PHASE_1)}


def method_names(protocol: str) -> list[str]:
    """Every method that can be asked for, compositions such as ``drm+irm`` included."""
    cards = METHODS[protocol]
    others = [name for name, card in cards.items() if card.composes and name not in ("erm", "drm")]
    return [*cards, *(f"drm+{name}" for name in others if "drm" in cards)]


def first_stage_of(card: MethodCard) -> MethodCard | None:
    return card.stage or (EXTRACTOR if card.balanced else PHASE_1 if card.matched else None)


def method_card(protocol: str, name: str) -> MethodCard:
    cards = METHODS[protocol]
    if name in FIRST_STAGES:
        return FIRST_STAGES[name]
    if "drm" not in cards or not name.startswith("drm+"):
        return cards[check_name(name, cards, "method")]
    other = cards[check_name(name, method_names(protocol), "method").removeprefix("drm+")]
    return replace(
        other,
        name=name,
        label=f"DRM + {other.label}",
        space=lambda common: DRM.space(other.space(common)),
        revision=f"{DRM.revision}+{other.revision}",
        passes=DRM.passes * other.passes,
        balanced=True,
        trains_as=other.trains_as and f"drm+{other.trains_as}".removesuffix("+erm"),
    )


def is_current(spec: RunSpec) -> bool:
    """Whether this code has the run's method and builder, and all at the revisions that it names."""
    protocol, method = spec.protocol.name, spec.method.name
    if spec.dataset.name not in DATASETS or protocol not in METHODS:
        return False
    return (
        method in (*FIRST_STAGES, *method_names(protocol))
        and spec.method.revision == method_card(protocol, method).revision
        and spec.dataset.revision == DATASETS[spec.dataset.name].revision
        and spec.protocol.revision == LOOP_REVISION
    )
