"""The MatchDG report's tables."""

from dgrepro.data import dataset
from dgrepro.experiments.base import Experiment, Setting, Setup
from dgrepro.experiments.robustdg_methods import COMMON
from dgrepro.spec import Part, robustdg

SLAB_MLP = Part("slab-mlp", {"width": 100})

SLAB = Experiment(
    "matchdg/slab",
    "Slab data",
    paper="matchdg",
    table="1",
    methods=("erm", "dann", "mmd", "coral", "randmatch", "c-dann", "c-mmd", "c-coral", "perfmatch"),
    settings=(
        Setting("source 1", ("target",), probe="source-accuracy"),
        Setting("source 2", ("target",), probe="source-accuracy"),
        Setting("target", ("target",)),
    ),
    scales={
        "smoke": Setup(dataset("slab", rows=400), SLAB_MLP, robustdg(epochs=5), COMMON, seeds=2),
        "paper": Setup(dataset("slab", rows=1000), SLAB_MLP, robustdg(epochs=100), COMMON, seeds=10),
    },
)

EXPERIMENTS = (SLAB,)
