"""A test of DRM-linear, and of the other methods that must find a shortcut, on eight problems of real data.

``find_shortcut`` was frozen before it saw these problems. They were fixed here before any row was scored on
them, and so were the goals by which ``notebooks/real-shortcuts.ipynb`` judges the result:

- A method's share of a problem's gap is its mean held-out accuracy less logistic regression's, divided by
  group-weighted logistic regression's less logistic regression's. Shares are not clipped. Their average gives
  each problem of ``WITH_SHORTCUT`` the same weight, and leaves out any whose gap is under 2 points.
- DRM-linear's average share must reach 80%, and be larger than XRM's. XRM's share of the networks'
  own gap, from ERM to group balancing, is shown beside that.
- In every column of ``WITHOUT_SHORTCUT`` and ``EVERY_DOMAIN``, DRM-linear's mean accuracy must be no more
  than 1 point below logistic regression's.
"""

from dataclasses import replace

from dgrepro.data.registry import DATASETS, dataset
from dgrepro.experiments import drm
from dgrepro.experiments.base import Experiment, ScaleConfig, each_held_out
from dgrepro.experiments.domainbed_methods import PLUS, TWINS
from dgrepro.experiments.extensions import extension
from dgrepro.experiments.linear_methods import (
    CARDS,
    DRM_LINEAR,
    LINEAR_MODEL,
    LOGISTIC,
    ONE_FIT,
    WEIGHTED_LOGISTIC,
)
from dgrepro.experiments.search import SMALL_IMAGES, Hyper, power
from dgrepro.spec import Part, domainbed

_SEEDS, _STEPS, _BATCH, _SIDE = 10, 401, 128, 128
_XRM_DRAWS = 6  # in each of its two phases, for every seed
# XRM's own ranges for Colored MNIST. The first draw has the other networks' values.
_XRM_SPACE = {"lr": Hyper(1e-3, power(10, -5, -3)), "weight_decay": Hyper(0.0, power(10, -6, -3))}
_ROWS = LOGISTIC, DRM_LINEAR, WEIGHTED_LOGISTIC, "erm", "drm", PLUS.name, "pi", "xrm", "rwg"

_FEATURES_NOTE = f"Every row is trained on a frozen ResNet-18's features of images at {_SIDE} px."
_NETWORKS_NOTE = (
    f"The networks are MLPs that take {_STEPS} steps. Only XRM has a search, of {_XRM_DRAWS} configurations "
    "in each phase for every seed, where its authors try 10 at one seed."
)


def _probes(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
    return ("correction",) if method == PLUS.name else ()


def _scales(name: str, *notes: str) -> dict[str, ScaleConfig]:
    card, linear = DATASETS[name], [row.name for row in CARDS]
    if len(card.shape) == 3:
        data, notes = dataset(name, size=_SIDE, trunk=drm.FROZEN_BACKBONE), (_FEATURES_NOTE, *notes)
    else:
        data = dataset(name)
    laptop = ScaleConfig(
        data,
        Part("feature-mlp", {"width": 256}),
        domainbed(_STEPS, checkpoint_every=40),
        drm.fixed_batch(SMALL_IMAGES, round(_BATCH / (len(card.domains) - 1))),
        seeds=_SEEDS,
        draws_by_method={"xrm": _XRM_DRAWS, TWINS.name: _XRM_DRAWS},
        space_by_method={"xrm": _XRM_SPACE, TWINS.name: _XRM_SPACE},
        model_by_method=dict.fromkeys(linear, LINEAR_MODEL),
        # XRM's first phase has no early stopping, so checkpoints on the way would serve nothing.
        protocol_by_method={**dict.fromkeys(linear, ONE_FIT), TWINS.name: domainbed(_STEPS, _STEPS)},
        probes=_probes,
        note=" ".join(notes),
    )
    smoke = replace(
        drm.smoke(name),
        model_by_method=laptop.model_by_method,
        protocol_by_method=dict.fromkeys(linear, ONE_FIT),
        probes=_probes,
    )
    return {"smoke": smoke, "laptop": laptop}


def _problem(key: str, name: str, held_out: str) -> Experiment:
    title = f"{DATASETS[name].title}, with methods that must find any shortcut"
    return extension(f"real-{key}", title, _ROWS, each_held_out((held_out,)), _scales(name, _NETWORKS_NOTE))


def _every_domain(key: str, name: str) -> Experiment:
    """The networks can afford one held-out domain. A false alarm could come with any, so these try all."""
    card = DATASETS[name]
    title = f"{card.title}, DRM-linear with each domain held out"
    rows = LOGISTIC, DRM_LINEAR
    return extension(f"real-{key}-every-domain", title, rows, each_held_out(card.domains), _scales(name))


# A shortcut is reversed, or no better than chance, in the held-out domain. PACS and the heart data hold out
# their first domain.
WITH_SHORTCUT = (
    _problem("celeba-hb", "celeba-hb-pool", "-90%"),
    _problem("celeba-ns", "celeba-ns-pool", "-90%"),
    _problem("celeba-sm", "celeba-sm", "-90%"),
    _problem("xrays", "xrays-by-hospital", "-90%"),
    _problem("pacs-stamped", "pacs-stamped", "A"),
)
WITHOUT_SHORTCUT = (
    _problem("heart", "heart-disease", "Cleveland"),
    _problem("pacs", "pacs", "A"),
    _problem("celeba-random", "celeba-random", "third"),
)
EVERY_DOMAIN = _every_domain("heart", "heart-disease"), _every_domain("pacs", "pacs")
EXPERIMENTS = *WITH_SHORTCUT, *WITHOUT_SHORTCUT, *EVERY_DOMAIN
