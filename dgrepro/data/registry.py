"""The data sets, by the name that a spec gives them."""

from dgrepro.data import (
    chars74k,
    colored,
    correlated,
    heart,
    photos,
    real_shortcuts,
    rotated,
    synthetic,
    two_hospitals,
    xrays,
)
from dgrepro.data.base import MultiDomainData
from dgrepro.errors import check_name
from dgrepro.spec import Part, RunSpec

_FAMILIES = (
    colored,
    correlated,
    rotated,
    photos,
    synthetic,
    xrays,
    two_hospitals,
    chars74k,
    real_shortcuts,
    heart,
)
DATASETS = {card.name: card for family in _FAMILIES for card in family.CARDS}
# The name in specs of any user's own data, which has no card. Its options say what a card would.
OWN = "own-data"
OWN_REVISION = 2  # raise it when the preprocessing or the split of users' data changes


def dataset(name: str, **options: object) -> Part:
    """The part of a spec that names a builder.

    ``stand_in=True`` swaps in generated images. ``trunk`` names pretrained weights, whose features of the
    images a run is given in their place.
    """
    return Part(name, options, DATASETS[check_name(name, DATASETS, "data set")].revision)


def build(part: Part, seed: int) -> MultiDomainData:
    """Build the data that a spec names. A frozen backbone's features are computed later, by training."""
    card = DATASETS[part.name]
    options = {name: value for name, value in part.options.items() if name != "trunk"}
    if options.pop("stand_in", False):
        return synthetic.stand_in(card, seed, **options)
    return card.build(seed, **options)


def input_shape(part: Part) -> tuple[int, ...]:
    """Return the shape of one input to the network that a run trains, without loading the data."""
    options = part.options
    if part.name == OWN:
        return options["shape"]
    if "trunk" in options:  # the networks know this too, but they need torch
        return (2048 if options["trunk"].startswith("resnet50") else 512,)
    shape = DATASETS[part.name].shape
    return (shape[0], options["size"], options["size"]) if "size" in options else shape


def downloads_of(spec: RunSpec) -> list[str]:
    """The downloads that a run needs: data and pretrained weights."""
    options = spec.dataset.options
    data = None if options.get("stand_in") or spec.dataset.name == OWN else DATASETS[spec.dataset.name].source
    return [name for name in (data, options.get("trunk"), spec.model.options.get("weights")) if name]
