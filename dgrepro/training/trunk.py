"""A run's data, with images replaced by a frozen pretrained trunk's features if its spec says so."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import torch

from dgrepro import data as datasets
from dgrepro.data import Array, Dataset
from dgrepro.data.base import fingerprint
from dgrepro.data.cache import cached
from dgrepro.data.images import Images
from dgrepro.data.sources import SOURCES, locate
from dgrepro.models.resnet import ResNet, architecture_of
from dgrepro.spec import Part
from dgrepro.training.device import upload

_MOST_IN_MEMORY = 2**24  # values; more are streamed like images


def load(dataset: Part, model: Part, seed: int, device: torch.device) -> Dataset:
    """Build the data. If the run uses pretrained weights, frozen or not, the fingerprint covers them too.

    It does not cover the features, whose last digits depend on the machine that computed them.
    """
    data, trunk = datasets.build(dataset, seed), dataset.options.get("trunk")
    if not (weights := trunk or model.options.get("weights")):
        return data
    with locate(weights)[0].open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    official = SOURCES[weights].files[0].checksum in (None, f"sha256:{checksum}")
    data = replace(
        data,
        fingerprint=fingerprint(np.array([data.fingerprint, checksum], "S")),
        altered="; ".join(filter(None, [data.altered, "" if official else f"unofficial {weights} weights"])),
    )
    if not trunk:
        return data
    images = data.x
    assert isinstance(images, Images)
    name = f"features-{images.key}-{checksum[:16]}"
    features = cached(name, len(data.y), lambda first: _features(images, first, trunk, device))
    small = prod(features.shape) <= _MOST_IN_MEMORY
    return replace(data, x=features[np.arange(len(data.y))] if small else features, augmented=False)


def _features(images: Images, first: int, weights: str, device: torch.device) -> Iterator[Array]:
    trunk = ResNet(architecture_of(weights), weights).eval().requires_grad_(False).to(device)
    trunk.to(memory_format=torch.channels_last)
    for chunk in images.decoded(first, 8 if device.type == "cpu" else 256):
        yield trunk((upload(chunk, device) / 255).contiguous(memory_format=torch.channels_last)).cpu().numpy()
