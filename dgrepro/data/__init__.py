"""Data builders. Importing this package does not load torch."""

from dgrepro.data import colored, slab
from dgrepro.data.base import Array, DataCard, Dataset, Domain
from dgrepro.data.stand_in import stand_in
from dgrepro.errors import check_name
from dgrepro.spec import Part

__all__ = ["DATASETS", "Array", "DataCard", "Dataset", "Domain", "build", "dataset", "source_of"]

DATASETS = {card.name: card for family in (colored, slab) for card in family.CARDS}


def dataset(name: str, **options: object) -> Part:
    """The part of a spec that names a builder. ``stand_in=True`` swaps in generated images."""
    return Part(name, options, DATASETS[check_name(name, DATASETS, "data set")].revision)


def build(part: Part, seed: int) -> Dataset:
    card, options = DATASETS[part.name], dict(part.options)
    return stand_in(card, seed, **options) if options.pop("stand_in", False) else card.build(seed, **options)


def source_of(part: Part) -> str | None:
    """The download that a run on ``part`` needs, if any."""
    return None if part.options.get("stand_in") else DATASETS[part.name].source
