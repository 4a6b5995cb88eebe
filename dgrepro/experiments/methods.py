"""Looking up a method's card, and composing DRM with another."""

from dataclasses import replace

from dgrepro import plugins
from dgrepro.data.registry import DATASETS, OWN, OWN_REVISION
from dgrepro.errors import check_name
from dgrepro.experiments import domainbed_methods, linear_methods, robustdg_methods
from dgrepro.experiments.domainbed_methods import BLIND, DRM, EXTRACTOR, UNTRAINED
from dgrepro.experiments.robustdg_methods import MATCHDG, PHASE_1, RANDMATCH
from dgrepro.experiments.search import MethodCard
from dgrepro.spec import LOOP_REVISION, RunSpec

METHODS = {
    "domainbed": {card.name: card for card in (*domainbed_methods.CARDS, RANDMATCH, MATCHDG)},
    "robustdg": {card.name: card for card in robustdg_methods.CARDS},
}
_OWN_STAGES = [card.stage for cards in METHODS.values() for card in cards.values() if card.stage]
FIRST_STAGES = {card.name: card for card in (EXTRACTOR, UNTRAINED, *_OWN_STAGES, PHASE_1)}
# Under DomainBed's protocol only users' own data has identities, so no table of the report can ask for it.
PERFMATCH = replace(RANDMATCH, name="perfmatch", label="PerfMatch", note="it uses the true matches")
_UNLISTED = {card.name: card for card in (PERFMATCH, BLIND, *linear_methods.CARDS)}


def method_names(protocol: str) -> list[str]:
    """Every method that can be asked for, compositions such as ``drm+irm`` included."""
    cards = METHODS[protocol]
    names = [*cards, *plugins.METHODS]
    if "drm" in cards:
        composable = [name for name, card in cards.items() if card.composes and name not in ("erm", "drm")]
        names += [f"drm+{name}" for name in (*composable, *plugins.METHODS)]
    return names


def first_stage_of(card: MethodCard) -> MethodCard | None:
    """The card of the runs whose winner a method waits for, if it has a first stage."""
    if card.stage:
        return card.stage
    if card.balanced:
        return EXTRACTOR
    return PHASE_1 if card.matched else None


def method_card(protocol: str, name: str) -> MethodCard:
    """The card of a method, a first stage, a user's method or a composition such as ``drm+irm``.

    Raises:
        UsageError: If the protocol has no such method.
    """
    cards = METHODS[protocol]
    if name in FIRST_STAGES:
        return FIRST_STAGES[name]
    if name in plugins.METHODS:
        return _plugin_card(protocol, name)
    if name in _UNLISTED and name not in cards:
        return _UNLISTED[name]
    if "drm" not in cards or not name.startswith("drm+"):
        return cards[check_name(name, cards, "method")]
    other = method_card(protocol, check_name(name, method_names(protocol), "method").removeprefix("drm+"))
    return replace(
        other,
        name=name,
        label="DRM with EMA" if other.name == "ema" else f"DRM + {other.label}",
        space=lambda common: DRM.space(other.space(common)),
        revision=f"{DRM.revision}+{other.revision}",
        passes=DRM.passes * other.passes,
        balanced=True,
        fewest_domains=max(DRM.fewest_domains, other.fewest_domains),
        trains_as=other.trains_as and f"drm+{other.trains_as}".removesuffix("+erm"),
    )


def is_current(spec: RunSpec) -> bool:
    """Whether this code has the run's method and builder, and all at the revisions that it names."""
    protocol, method = spec.protocol.name, spec.method.name
    builders = {name: card.revision for name, card in DATASETS.items()} | {OWN: OWN_REVISION}
    if spec.dataset.revision != builders.get(spec.dataset.name) or protocol not in METHODS:
        return False
    known = (*FIRST_STAGES, *_UNLISTED, *method_names(protocol))
    return spec.protocol.revision == LOOP_REVISION and (
        plugins.key_in(spec.method.revision) is not None  # a user's method comes along with its task
        or (method in known and spec.method.revision == method_card(protocol, method).revision)
    )


def _plugin_card(protocol: str, name: str) -> MethodCard:
    """ERM's search and settings, with the method's own hyperparameters.

    The hash is taken now and not at registration, since a notebook may have redefined a helper since.
    """
    plugin, erm = plugins.METHODS[name], METHODS[protocol]["erm"]
    revision = plugins.keep(plugin.kind)
    return MethodCard(
        name,
        plugin.label,
        lambda s: {**erm.space(s), **plugin.hparams},
        revision,
        like=erm.name,
        fewest_domains=getattr(plugin.kind, "fewest_domains", 1),
    )
