"""Objectives, by protocol and name. The two papers' methods of one name are different things."""

from dgrepro.errors import check_name
from dgrepro.methods import matches, pooled
from dgrepro.methods.base import Batch, Context, Method
from dgrepro.methods.extractor import Extractor

__all__ = ["Batch", "Context", "Method", "objective"]

OBJECTIVES: dict[str, dict[str, type[Method]]] = {
    "domainbed": {
        "erm": Method,
        "drm": Method,
        "drm-extractor": Extractor,
    },
    "robustdg": {
        "erm": matches.TableERM,
        "randmatch": matches.RandMatch,
        "perfmatch": matches.PerfMatch,
        "mmd": pooled.MMD,
        "c-mmd": pooled.ConditionalMMD,
        "coral": pooled.CORAL,
        "c-coral": pooled.ConditionalCORAL,
        "dann": pooled.DANN,
        "c-dann": pooled.ConditionalDANN,
    },
}


def objective(protocol: str, name: str) -> type[Method]:
    """The class behind a method. DRM changes only the batches, so ``drm+irm`` has IRM's."""
    known = OBJECTIVES[protocol]
    return known[check_name(name.removeprefix("drm+"), known, "method")]
