"""The methods under DomainBed's protocol, with the defaults and search ranges that were published."""

from collections.abc import Callable
from dataclasses import replace

from dgrepro.experiments.search import Hyper, MethodCard, Space, one_of, plus, power, uniform, whole_power
from dgrepro.selection import WORST_BATCH, WORST_GROUP

_MATCHING = {"unit_length": Hyper(True), "match_on": Hyper("features", optional=True)}
EXTRACTOR = MethodCard("drm-extractor", "DRM stage 1", plus(**_MATCHING))
# Stands in for stage 1 in the ablations. With a learning rate of 0, its network stays as it was drawn.
UNTRAINED = MethodCard("drm-untrained", "No stage 1", plus(**_MATCHING, lr=Hyper(0.0)))
NEIGHBOURS = MethodCard(
    "drm-neighbours",
    "Stage 1, with neighbours",
    plus(**_MATCHING, neighbours=Hyper(300), switch=Hyper(False, optional=True)),
)
DRM = MethodCard(
    "drm", "DRM", plus(match_data=Hyper(1.0, uniform(0, 1))), passes=2, balanced=True, fewest_domains=2
)
_OURS = "it is our own method, and weights validation by its estimate of P(y | z)"
WEIGHTS = MethodCard(
    "drm-weights",
    "DRM-weights",
    balanced=True,
    composes=False,
    stage=NEIGHBOURS,
    changes={"first": {"match_on": "output"}},  # this and the 300 won in extensions/balancing-design
    note=_OURS,
    fewest_domains=2,
)
OFFSET = replace(WEIGHTS, name="drm-offset", label="DRM-offset")
_AVERAGED = plus(ema_decay=Hyper(0.99))
PLUS = replace(
    OFFSET,
    name="drm-plus",
    label="DRM-plus",
    space=_AVERAGED,
    changes={"first": {"match_on": "output", "switch": True}},
)

TOLD_THE_SHORTCUT = "it is a reference that is told the shortcut, or the domain where there is no shortcut"
_ETA = plus(groupdro_eta=Hyper(0.01, power(10, -3, -1)))
PREDICTORS = MethodCard("pi-predictors", "PI's predictors")
TWINS = MethodCard("xrm-twins", "XRM's twins", passes=2)
_RIVALS = (
    MethodCard("pi", "PI", passes=1.3, composes=False, rule=WORST_BATCH, stage=PREDICTORS, fewest_domains=2),
    MethodCard("xrm", "XRM", _ETA, composes=False, rule=WORST_GROUP, stage=TWINS),
    MethodCard(
        "rwg",
        "Group balancing",
        composes=False,
        rule=WORST_GROUP,
        note=TOLD_THE_SHORTCUT,
    ),
)
BLIND = MethodCard(
    "blind",
    "Blind to the shortcut",
    plus(hidden=Hyper("colour")),
    composes=False,
    note="it is ERM on images from which the shortcut is removed, and shows the best that can be expected",
)


def _annealed(prefix: str, weight: float) -> Callable[[Space], Space]:
    own = {
        f"{prefix}_lambda": Hyper(weight, power(10, -1, 5)),
        f"{prefix}_penalty_anneal_iters": Hyper(500, whole_power(10, 0, 4), in_steps=True),
    }
    return plus(**own)


def _adversarial(common: Space) -> Space:
    """Each side has a rate and a decay of its own, in place of the common ones."""
    return {
        **{name: hyper for name, hyper in common.items() if name not in ("lr", "weight_decay")},
        "lr_g": common["lr"],
        "lr_d": common["lr"],
        "weight_decay_g": common["weight_decay"],
        "weight_decay_d": Hyper(0.0, power(10, -6, -2)),
        "lambda": Hyper(1.0, power(10, -2, 2)),
        "d_steps_per_g_step": Hyper(1, whole_power(2, 0, 3)),
        "grad_penalty": Hyper(0.0),  # the published sweep drew one, which had no effect
        "beta1": Hyper(0.5, one_of(0.0, 0.5)),
        "mlp_width": Hyper(256, whole_power(2, 6, 10)),
        "mlp_depth": Hyper(3, one_of(3, 4, 5)),
        "mlp_dropout": Hyper(0.0, one_of(0.0, 0.1, 0.5)),
    }


def _arm(common: Space) -> Space:
    """Its batch is 8 on 224 px images, whose space alone has ``resnet_dropout``."""
    return {**common, "batch_size": Hyper(8)} if "resnet_dropout" in common else common


_DISTANCE = plus(mmd_gamma=Hyper(1.0, power(10, -1, 1)))
_MUTED = Hyper(1 / 3, uniform(0, 0.5))
_FISHR = plus(
    **{"lambda": Hyper(1000.0, power(10, 1, 4))},
    penalty_anneal_iters=Hyper(1500, lambda rng: int(rng.uniform(0, 5000)), in_steps=True),
    ema=Hyper(0.95, uniform(0.9, 0.99)),
)

CARDS = (
    MethodCard("erm", "ERM"),
    MethodCard("irm", "IRM", _annealed("irm", 100.0)),
    MethodCard("groupdro", "GroupDRO", _ETA, fewest_domains=2),
    # The published range is a single point.
    MethodCard("mixup", "Mixup", plus(mixup_alpha=Hyper(0.2, one_of(0.1))), fewest_domains=2),
    MethodCard("mldg", "MLDG", plus(mldg_beta=Hyper(1.0, power(10, -1, 1))), passes=2, fewest_domains=2),
    MethodCard("coral", "CORAL", _DISTANCE, fewest_domains=2),
    MethodCard("mmd", "MMD", _DISTANCE, fewest_domains=2),
    MethodCard("dann", "DANN", _adversarial, passes=0.7, fewest_domains=2),
    MethodCard("cdann", "CDANN", _adversarial, passes=0.7, fewest_domains=2),
    MethodCard("mtl", "MTL", plus(mtl_ema=Hyper(0.99, one_of(0.5, 0.9, 0.99, 1.0)), mtl_noise=Hyper(True))),
    MethodCard("sagnet", "SagNet", plus(sag_w_adv=Hyper(0.1, power(10, -2, 1))), passes=2),
    MethodCard(
        "arm",
        "ARM",
        _arm,
        passes=1.6,
        note="it looks at test inputs, and its context network narrows with the main one",
    ),
    MethodCard("vrex", "VREx", _annealed("vrex", 10.0), fewest_domains=2),
    MethodCard("rsc", "RSC", plus(rsc_f_drop_factor=_MUTED, rsc_b_drop_factor=_MUTED)),
    MethodCard("fish", "Fish", plus(meta_lr=Hyper(0.5, one_of(0.05, 0.1, 0.5))), fewest_domains=2),
    MethodCard("fishr", "Fishr", _FISHR, fewest_domains=2),
    MethodCard("and-mask", "AND-mask", plus(tau=Hyper(1.0, uniform(0.5, 1))), passes=1.1, fewest_domains=2),
    MethodCard(
        "sand-mask",
        "SAND-mask",
        plus(tau=Hyper(0.393432, uniform(0, 1)), k=Hyper(10.0, power(10, -3, 5))),
        passes=1.1,
        note="its default tau is the first draw of the range, since the published 1 cannot learn",
        fewest_domains=2,
    ),
    MethodCard("selfreg", "SelfReg", passes=1.1),
    MethodCard("causirl-coral", "CausIRL (CORAL)", _DISTANCE),
    MethodCard("causirl-mmd", "CausIRL (MMD)", _DISTANCE),
    MethodCard("mdsdi", "mDSDI", passes=4.5, own_protocol=True, fewest_domains=2),
    MethodCard(
        "swad",
        "SWAD",
        plus(n_converge=Hyper(3), n_tolerance=Hyper(6), tolerance_ratio=Hyper(0.3)),
        probe="swad",
        own_protocol=True,
    ),
    MethodCard("t3a", "T3A", probe="t3a", trains_as="erm", note="it looks at test inputs"),
    MethodCard("ema", "ERM with EMA", _AVERAGED),
    DRM,
    WEIGHTS,
    OFFSET,
    PLUS,
    *_RIVALS,
)
