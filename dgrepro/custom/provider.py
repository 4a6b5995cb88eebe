"""A user's data as the trainer takes it. The driver prepares it once, and sends it with each task."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgrepro import plugins
from dgrepro.custom.config import FEATURES, IMAGES, TrainConfig
from dgrepro.custom.readers import Collection, Feature, Inputs, at_size, column_order
from dgrepro.custom.split import Split, Splitter
from dgrepro.data.base import Array, Domain, Indexed, MultiDomainData
from dgrepro.data.cache import Stored
from dgrepro.data.domains import as_float
from dgrepro.data.images import resized
from dgrepro.errors import UsageError
from dgrepro.models.backbones import framer, pretrained_resnet
from dgrepro.spec import RunSpec
from dgrepro.streams import seed_hash
from dgrepro.training.data import MOST_IN_MEMORY, cached_rows, frozen_features
from dgrepro.training.device import find_devices
from dgrepro.training.preprocess import Preprocessor, fit_preprocessor

_IMAGES_A_BATCH = 16
_VALUES_A_BATCH = 2**18


@dataclass(frozen=True, kw_only=True)
class DataProvider:
    """Called with a run's spec, it gives that run's data.

    Attributes:
        x: Resized images, a frozen backbone's features, or a table's raw values.
        y: Each row's class.
        domain: Each row's position in ``domains``.
        domains: The names of the domains.
        classes: The number of classes.
        factors: Each row's ``identity`` and ``spurious`` factor, where known.
        splitter: Which rows train, validate and test.
        columns: What a table's columns are, or ``None`` if ``x`` needs no preprocessing.
        augmented: Whether training applies DomainBed's augmentation.
    """

    x: Indexed
    y: Array
    domain: Array
    domains: tuple[str, ...]
    classes: int
    factors: Mapping[str, Array]
    splitter: Splitter
    columns: tuple[Feature, ...] | None
    augmented: bool

    def __call__(self, spec: RunSpec) -> MultiDomainData:
        split, options, x = self._split(spec), spec.dataset.options, self.x
        if isinstance(x, Stored) and not x.path.exists():
            raise UsageError(f"This worker cannot see {x.path}. Put DGREPRO_HOME on a disk that all share.")
        if self.columns is not None:
            x = _Preprocessed(x, self.preprocessor(spec))
            if prod(x.shape) <= 4 * MOST_IN_MEMORY:
                x = x[np.arange(len(self.y))]
        masks, domains = (split.train, split.validation | split.test_validation, split.test), []
        for position, name in enumerate(self.domains):
            rows = np.flatnonzero(self.domain == position)
            domains.append(Domain(name, *(rows[mask[rows]] for mask in masks)))
        augmentation = plugins.kept(options["augment"]) if "augment" in options else None
        return MultiDomainData(
            x=x,
            y=self.y,
            classes=self.classes,
            domains=tuple(domains),
            fingerprint=options["content"],
            factors=self.factors,
            augmented=self.augmented or augmentation is not None,
            augmentation=augmentation,
        )

    def preprocessor(self, spec: RunSpec) -> Preprocessor:
        """A table's preprocessing, fitted on this run's training rows alone."""
        columns = self.columns or ()
        if "augment" in spec.dataset.options:  # the user's function was promised one number a column
            columns = tuple(Feature(column.name) for column in columns)
        return table_preprocessor(self.x[np.flatnonzero(self._split(spec).train)], columns)

    def _split(self, spec: RunSpec) -> Split:
        return self.splitter.split(spec.seed, next(iter(spec.held_out), None))


def table_preprocessor(x: Array, columns: tuple[Feature, ...]) -> Preprocessor:
    """The preprocessing that these rows teach. Without ``columns``, every column is a number."""
    categorical = {i for i, column in enumerate(columns) if column.categories is not None}
    return fit_preprocessor(x, categorical=categorical, order=column_order(columns, x.shape[1]))


@dataclass(frozen=True)
class _Preprocessed:
    """A table's rows, preprocessed as they are asked for. Categories can make it many times as wide."""

    raw: Indexed
    preprocessor: Preprocessor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape[0], self.preprocessor.layout.width

    def __getitem__(self, rows: Array) -> Array:
        inputs, size = np.empty((len(rows), self.shape[1]), np.float32), max(1, 2**22 // self.shape[1])
        for start in range(0, len(rows), size):
            inputs[start : start + size] = self.preprocessor(self.raw[rows[start : start + size]])
        return inputs


def make_provider(
    data: Collection, config: TrainConfig, splitter: Splitter, *, backbone_hash: str, device: str
) -> DataProvider:
    """Decode the images or compute a frozen backbone's features, unless the cache has them already."""
    x: Indexed
    settings = seed_hash(
        config.inputs, config.shape, config.framing, [column.name for column in data.columns]
    )
    cache_key, rows = f"{data.inputs_hash}-{settings}", len(data.y)
    if config.frozen:
        x = frozen_features(
            f"{cache_key}-{backbone_hash}",
            rows,
            backbone=partial(frozen_backbone, config),
            batches=partial(batches, data.x, config.inputs, config.shape, config.framing),
            device=lambda: torch.device(find_devices(device)[0]),
            private=True,
        )
        torch.cuda.empty_cache()  # for the workers; without a GPU it does nothing
    elif config.inputs == IMAGES:
        pixels = partial(_pixels, data.x, config.shape[-1], config.framing)
        x = cached_rows(f"pixels-{cache_key}", rows, pixels, private=True)
    else:
        assert not isinstance(data.x, list)
        x = data.x if config.inputs == FEATURES else _as_given(data.x)
    factors = {"identity": data.identity, "spurious": data.shortcut}
    return DataProvider(
        x=x,
        y=data.y,
        domain=data.domain,
        domains=data.domains,
        classes=len(data.classes),
        factors={name: values for name, values in factors.items() if values is not None},
        splitter=splitter,
        columns=data.columns if config.inputs == FEATURES else None,
        augmented=config.whole_images,
    )


def frozen_backbone(config: TrainConfig) -> nn.Module:
    """The module that computes the features, with its pretrained weights."""
    if config.weights:
        return pretrained_resnet(config.weights)
    return config.own.network().featurizer(config.shape[0])


def batches(
    x: Inputs, kind: str, shape: tuple[int, ...], framing: Mapping[str, Any] | None, first: int = 0
) -> Iterator[Tensor]:
    """The inputs from ``first`` on as a model takes them, a few at a time."""
    if kind == IMAGES:
        yield from (torch.as_tensor(chunk) / 255 for chunk in _pixels(x, shape[-1], framing, first))
        return
    assert not isinstance(x, list)
    rows = max(_IMAGES_A_BATCH, _VALUES_A_BATCH // prod(shape))
    for start in range(first, len(x), rows):
        chunk = x[start : start + rows]
        yield as_float(torch.as_tensor(chunk.astype(float) if kind == FEATURES else _as_given(chunk)))


def _pixels(x: Inputs, side: int, framing: Mapping[str, Any] | None, first: int) -> Iterator[Array]:
    resize = partial(resized, size=side) if framing is None else framer(side, framing)
    return at_size(x, resize, first, _IMAGES_A_BATCH)


def _as_given(x: Array) -> Array:
    """Bytes stay bytes, which the trainer scales to [0, 1], unless they are the columns of a table."""
    return x.astype(np.uint8 if x.dtype == np.uint8 and x.ndim > 2 else np.float32, order="C")
