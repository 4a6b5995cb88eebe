"""The DRM paper's tables."""

from dgrepro.data import DATASETS, dataset
from dgrepro.experiments.base import Experiment, Setup, each_held_out
from dgrepro.experiments.search import PUBLISHED_STEPS, SMALL_IMAGES, Hyper, Space
from dgrepro.spec import Part, domainbed

QUARTER_WIDTH = Part("mnist-cnn", {"width": 16})


def fixed_batch(space: Space, size: int) -> Space:
    """``size`` rows from each training domain. A drawn batch size would make the cost a matter of luck."""
    return {**space, "batch_size": Hyper(size)}


def smoke(name: str) -> Setup:
    return Setup(
        dataset(name, stand_in=True, rows=100, size=8),
        Part("mnist-cnn", {"width": 8}),
        domainbed(steps=11, checkpoint_every=5),
        fixed_batch(SMALL_IMAGES, 8),
        seeds=2,
        probes=_curves,
    )


def _curves(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
    return ("test-curve",) if method in ("erm", "drm") and held_out == ("-90%",) else ()


COLORED_MNIST = Experiment(
    "drm/colored-mnist",
    "Colored MNIST",
    paper="drm",
    table="3",
    methods=("erm", "drm"),
    settings=each_held_out(DATASETS["colored-mnist"].domains),
    average=True,
    scales={
        "smoke": smoke("colored-mnist"),
        "laptop": Setup(
            dataset("colored-mnist", size=14),
            QUARTER_WIDTH,
            domainbed(steps=801, checkpoint_every=40),
            fixed_batch(SMALL_IMAGES, 64),
            draws=2,
            probes=_curves,
        ),
        "paper": Setup(
            dataset("colored-mnist", size=28),
            Part("mnist-cnn", {"width": 64}),
            domainbed(PUBLISHED_STEPS, checkpoint_every=100),
            SMALL_IMAGES,
            draws=20,
            draws_by_method={"drm": 8},
        ),
    },
)

EXPERIMENTS = (COLORED_MNIST,)
