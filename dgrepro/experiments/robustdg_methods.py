"""The methods of MatchDG's code. It searches nothing; each table sets the values that differ from these."""

from dataclasses import replace

from dgrepro.experiments.search import Hyper, MethodCard, Space, plus
from dgrepro.selection import ORACLE_BEST

COMMON: Space = {"lr": Hyper(0.1), "batch_size": Hyper(128), "weight_decay": Hyper(5e-4)}

_DISTANCE = plus(penalty_weight=Hyper(0.1))


def _dann(name: str, label: str, grad_penalty: float, discriminator_epochs: int) -> MethodCard:
    space = plus(
        lr=Hyper(0.01),  # the code ignores its learning rate option for these two
        penalty_weight=Hyper(0.01),
        grad_penalty=Hyper(grad_penalty),
        discriminator_epochs=Hyper(discriminator_epochs),
    )
    return MethodCard(name, label, space, passes=2, fewest_domains=2)


_MATCH_WEIGHT = Hyper(1.0)
_CONTRASTIVE = plus(temperature=Hyper(0.05), embedding=Hyper("features"), candidates=Hyper(1))

PHASE_1 = MethodCard(
    "phase-1", "MatchDG, phase 1", _CONTRASTIVE, passes=1.2, composes=False, fewest_domains=2
)
ERM = MethodCard("erm", "ERM", plus(candidates=Hyper(1)))
CSD = MethodCard("csd", "CSD", plus(table_batches=Hyper(False, optional=True)))
RANDMATCH = MethodCard(
    "randmatch",
    "RandMatch",
    plus(candidates=Hyper(1), match_weight=_MATCH_WEIGHT, second_loss=Hyper(False, optional=True)),
    composes=False,
    fewest_domains=2,
)
MATCHDG = MethodCard(
    "matchdg",
    "MatchDG",
    plus(match_weight=_MATCH_WEIGHT, second_loss=Hyper(True, optional=True)),
    passes=1.5,
    matched=True,
    composes=False,
    fewest_domains=2,
)
_HYBRID = replace(
    MATCHDG,
    name="mdghybrid",
    label="MDGHybrid",
    space=plus(match_weight=_MATCH_WEIGHT, augmentation_weight=Hyper(0.1)),
    passes=2,
)
_TRUE = "it uses the true matches"


def _fraction(percent: int) -> MethodCard:
    space = plus(match_weight=_MATCH_WEIGHT, perfect_share=Hyper(percent / 100))
    return MethodCard(f"perfmatch-{percent}", f"{percent}% perfect", space, note=_TRUE, fewest_domains=2)


def _on_target(card: MethodCard) -> MethodCard:
    """Table 4's "(Test)" rows: the same runs, selected on the target."""
    return replace(
        card, name=f"{card.name}-test", label=f"{card.label} (Test)", rule=ORACLE_BEST, trains_as=card.name
    )


CARDS = (
    ERM,
    _dann("dann", "DANN", grad_penalty=0.1, discriminator_epochs=4),
    MethodCard("mmd", "MMD", _DISTANCE, passes=3, fewest_domains=2),
    MethodCard("coral", "CORAL", _DISTANCE, passes=2, fewest_domains=2),
    RANDMATCH,
    _dann("c-dann", "C-DANN", grad_penalty=1.0, discriminator_epochs=2),
    MethodCard("c-mmd", "C-MMD", _DISTANCE, passes=3, fewest_domains=2),
    MethodCard("c-coral", "C-CORAL", _DISTANCE, passes=2, fewest_domains=2),
    MethodCard("perfmatch", "PerfMatch", plus(match_weight=_MATCH_WEIGHT), note=_TRUE, fewest_domains=2),
    MethodCard("irm", "IRM", plus(candidates=Hyper(1), penalty_weight=Hyper(1.0), penalty_epoch=Hyper(6))),
    CSD,
    MATCHDG,
    _HYBRID,
    *map(_fraction, (25, 50, 75)),
    PHASE_1,
    replace(PHASE_1, name="phase-1-perfect", label="Phase 1, from true matches", note=_TRUE),
    *map(_on_target, (RANDMATCH, MATCHDG, _HYBRID)),
    MethodCard(
        "pooled-erm", "Pooled ERM", note="it is our control, with the batches of MMD and CORAL and no penalty"
    ),
)
