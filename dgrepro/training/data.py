"""A run's data: built from its spec, with images replaced by a frozen backbone's features if it says so."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from dgrepro.data import registry as datasets
from dgrepro.data.base import Array, Domain, Indexed, MultiDomainData, fingerprint
from dgrepro.data.cache import Chunks, cached
from dgrepro.data.images import Images
from dgrepro.data.sources import SOURCES
from dgrepro.errors import UsageError, check_name
from dgrepro.methods.base import upload
from dgrepro.methods.examples import Examples, Sources
from dgrepro.models.backbones import checksum_of, pretrained_resnet
from dgrepro.spec import Part
from dgrepro.streams import seed_hash
from dgrepro.training.augment import Copies, augment, with_copies
from dgrepro.training.linear import LabelledRows
from dgrepro.training.preprocess import fit_preprocessor

MOST_IN_MEMORY = 2**24  # values; more are streamed from the cache


def load(dataset: Part, model: Part, seed: int, device: torch.device) -> MultiDomainData:
    """Build the data. If the run uses pretrained weights, frozen or not, the fingerprint covers them too.

    It does not cover the features, whose last digits depend on the machine that computed them.
    """
    data, frozen_weights = datasets.build(dataset, seed), dataset.options.get("trunk")
    if not (weights := frozen_weights or model.options.get("weights")):
        return with_copies(data, seed, device)
    checksum = checksum_of(weights)
    official = SOURCES[weights].files[0].checksum in (None, f"sha256:{checksum}")
    data = replace(
        data,
        fingerprint=fingerprint(np.array([data.fingerprint, checksum], "S")),
        without_weights=data.fingerprint,
        altered="; ".join(filter(None, [data.altered, "" if official else f"unofficial {weights} weights"])),
    )
    if not frozen_weights:
        return with_copies(data, seed, device)
    images = data.x
    assert isinstance(images, Images)

    def backbone() -> nn.Module:
        return pretrained_resnet(frozen_weights).to(memory_format=torch.channels_last)

    def features(suffix: str, copies: Copies | None) -> Indexed:
        batches = partial(_image_batches, images, copies, device)
        key = f"{images.key}-{checksum[:16]}{suffix}"
        return frozen_features(key, len(data.y), backbone=backbone, batches=batches, device=lambda: device)

    if data.frozen:  # the backbone is slow, so all seeds share seed 0's augmented copies
        copies = Copies(images, data.frozen, 0, device)
        data = replace(data, copies=features(f"-copies-{seed_hash(data.frozen)}", copies))
    return replace(data, x=features("", None), augmented=False)


def preprocessed(data: MultiDomainData, held_out: Sequence[str]) -> MultiDomainData:
    """A raw table as a network's inputs, by what the training domains' training rows teach."""
    if data.categorical is None:
        return data
    x = data.x[np.arange(len(data.y))]
    rows = np.concatenate([domain.train for domain in training_domains(data, held_out)])
    preprocessor = fit_preprocessor(x[rows], categorical=data.categorical, order=range(x.shape[1]))
    return replace(data, x=preprocessor(x))


def training_domains(data: MultiDomainData, held_out: Sequence[str]) -> list[Domain]:
    """Every domain but those ``held_out``."""
    for name in held_out:
        check_name(name, (domain.name for domain in data.domains), "domain")
    domains = [domain for domain in data.domains if domain.name not in held_out]
    if not domains:
        raise UsageError("Every domain is held out, which leaves nothing to train on.")
    return domains


def sources_of(data: MultiDomainData, held_out: Sequence[str], device: torch.device) -> Sources:
    """The training and validation splits of every domain but those ``held_out``."""
    domains = training_domains(data, held_out)

    def splits(x: Indexed) -> tuple[Examples, Examples]:
        inputs = replace(data, x=x, augmentation=data.augmentation or augment)
        return Examples(inputs, domains, "train", device), Examples(inputs, domains, "validation", device)

    if data.copies is None or data.frozen is None:
        return Sources(*splits(data.x), data.classes)
    return Sources(*splits(data.x), data.classes, *splits(data.copies), data.frozen.trained_on)


def held_out_of(data: MultiDomainData, held_out: Sequence[str], split: str, device: torch.device) -> Examples:
    """One split of the domains ``held_out``."""
    return Examples(data, [domain for domain in data.domains if domain.name in held_out], split, device)


def labelled_rows(data: MultiDomainData, domains: Sequence[Domain], split: str) -> LabelledRows:
    """One split of some domains, with each input flattened, as a linear model takes it."""
    members = [getattr(domain, split) for domain in domains]
    rows = np.concatenate(members)
    return LabelledRows(
        x=data.x[rows].reshape(len(rows), -1).astype(np.float32, copy=False),
        y=data.y[rows],
        domain=np.repeat(np.arange(len(members)), [len(part) for part in members]),
        shortcut=data.factors["spurious"][rows] if "spurious" in data.factors else None,
    )


def frozen_features(
    key: str,
    rows: int,
    *,
    backbone: Callable[[], nn.Module],
    batches: Callable[[int], Iterable[Tensor]],
    device: Callable[[], torch.device],
    private: bool = False,
) -> Indexed:
    """A frozen backbone's features of every row, computed once and cached on disk.

    The three functions are called only if the features are not in the cache yet.

    Args:
        key: Names all that decides the features: the inputs, their preparation and the weights.
        rows: How many inputs there are.
        backbone: Makes the network.
        batches: Yields its inputs from a given row on, so that an interrupted pass can continue.
        device: Says where to compute.
        private: Whether the inputs are a user's own, whose features must stay out of the shared cache.

    Returns:
        The features as [row, feature]: an array, or if they are many, rows that are read on demand.
    """

    def chunks(first: int) -> Iterator[Array]:
        target = device()
        network = backbone().eval().requires_grad_(False).to(target)
        for batch in batches(first):
            yield network(batch.to(target)).float().cpu().numpy()

    return cached_rows(f"features-{key}", rows, chunks, private=private)


def cached_rows(name: str, rows: int, chunks: Chunks, *, private: bool) -> Indexed:
    """The array that ``chunks`` yields, through the cache. A small one is then held in memory."""
    stored = cached(name, rows, chunks, private=private)
    return stored[np.arange(rows)] if prod(stored.shape) <= MOST_IN_MEMORY else stored


def _image_batches(
    images: Images, copies: Copies | None, device: torch.device, first: int
) -> Iterator[Tensor]:
    for chunk in images.decoded(first, 8 if device.type == "cpu" else 256):
        x = copies.of(chunk, np.arange(first, first + len(chunk))) if copies else upload(chunk, device)
        first += len(chunk)
        yield (x / 255).contiguous(memory_format=torch.channels_last)
