"""The methods of MatchDG's code. It searches nothing; defaults are those of its slab table."""

from dgrepro.experiments.search import Hyper, MethodCard, Space, plus

COMMON: Space = {"lr": Hyper(0.1), "batch_size": Hyper(128), "weight_decay": Hyper(5e-4)}

_DISTANCE = plus(penalty_weight=Hyper(0.1))


def _dann(name: str, label: str, grad_penalty: float, discriminator_epochs: int) -> MethodCard:
    space = plus(
        lr=Hyper(0.01),  # the code ignores its learning rate option for these two
        penalty_weight=Hyper(0.01),
        grad_penalty=Hyper(grad_penalty),
        discriminator_epochs=Hyper(discriminator_epochs),
    )
    return MethodCard(name, label, space, passes=2)


CARDS = (
    MethodCard("erm", "ERM", plus(candidates=Hyper(1))),
    _dann("dann", "DANN", grad_penalty=0.1, discriminator_epochs=4),
    MethodCard("mmd", "MMD", _DISTANCE, passes=3),
    MethodCard("coral", "CORAL", _DISTANCE, passes=2),
    MethodCard("randmatch", "RandMatch", plus(candidates=Hyper(1), match_weight=Hyper(1.0))),
    _dann("c-dann", "C-DANN", grad_penalty=1.0, discriminator_epochs=2),
    MethodCard("c-mmd", "C-MMD", _DISTANCE, passes=3),
    MethodCard("c-coral", "C-CORAL", _DISTANCE, passes=2),
    MethodCard("perfmatch", "PerfMatch", plus(match_weight=Hyper(1.0)), note="uses the true matches"),
    MethodCard(
        "pooled-erm", "Pooled ERM", note="our control, with the batches of MMD and CORAL and no penalty"
    ),
)
