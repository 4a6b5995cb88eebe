"""The choices of ``compare`` and ``fit``, checked and completed: network, inputs, schedule and metric."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgrepro.custom.readers import Collection, channels_last, some
from dgrepro.data.base import Array
from dgrepro.data.sources import SOURCES
from dgrepro.errors import UsageError, check_count, check_flag
from dgrepro.metrics import ACCURACY, METRICS, WORST_GROUP, default_metric, metric_of
from dgrepro.spec import Part

# The kinds of input and of backbone. Saved models and run ids hold these names.
IMAGES, FEATURES, ARRAYS = "images", "features", "arrays"
SMALL_CNN, OWN, TIMM, POOLED = "small-cnn", "own", "timm", "pooled"
RESNET_WEIGHTS = [name for name in SOURCES if name.startswith("resnet")]
RESNETS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
MLP = "feature-mlp"
CNN = Part(SMALL_CNN, {"width": 16})
STEPS, MOST_STEPS, MOST_LR = 800, 10**7, 10
SMALLEST_SIDE, LARGEST_SIDE = 16, 2048
# Up to this many rows, and columns times classes, a narrow MLP with half the steps is as accurate and far
# quicker. Well beyond them it lost 6 points. tests/benchmarks/own_data.py measures the two.
SMALL_TABLE_ROWS, SMALL_TABLE_COLUMNS_TIMES_CLASSES = 10_000, 200


@dataclass(frozen=True)
class TrainConfig:
    """The network that is trained on a user's data, what it is fed, and for how long.

    Attributes:
        inputs: ``images`` are resized, ``features`` preprocessed, and ``arrays`` passed on as they are.
        shape: The shape of one input, once it is resized.
        backbone: One of ``RESNET_WEIGHTS``, ``small-cnn``, ``own``, ``timm``, ``pooled`` for inputs that are
            averaged down, or ``None`` for features.
        frozen: Whether the backbone only computes features, once, on which an MLP is trained.
        steps: The number of updates in a run.
        lr: The default learning rate.
        is_small_table: Whether the data is a table that gets a narrow MLP and a short schedule.
        own: The backbone itself, where it is not one of the report's.
        augmentation: The user's augmentation.
        timm: The name of timm's network.
        framing: How that network's images are resized and cropped. Other networks' are squeezed.
    """

    inputs: str
    shape: tuple[int, ...]
    backbone: str | None
    frozen: bool = False
    steps: int = STEPS
    lr: float = 0.0
    is_small_table: bool = False
    own: Any = None
    augmentation: Any = None
    timm: str | None = None
    framing: Mapping[str, Any] | None = None

    @property
    def weights(self) -> str | None:
        """The name of the ResNet's pretrained weights, if the backbone is one of our two."""
        return self.backbone if self.backbone in RESNET_WEIGHTS else None

    @property
    def whole_images(self) -> bool:
        """Whether the trained network sees the images themselves, which can then be augmented."""
        return self.inputs == IMAGES and not self.frozen

    @property
    def features(self) -> str:
        """In words, what a baseline or the MLP is fed."""
        if self.backbone is None:
            return "standardised features"
        if self.backbone == POOLED:
            return "the inputs, averaged down to at most 1,024 values"
        return f"the features of {self._backbone_label}, frozen"

    def linear(self) -> "TrainConfig":
        """The baselines' inputs: a table's columns, a pretrained backbone's features, or else pixels."""
        plain = replace(self, augmentation=None)
        if self.frozen or self.inputs == FEATURES:
            return plain
        if self.weights or self.timm:
            return replace(plain, frozen=True)
        if len(self.shape) == 1:
            return replace(plain, inputs=FEATURES, backbone=None, own=None)
        from dgrepro.models.backbones import own_backbone, pooling

        pooled = own_backbone(pooling(self.inputs == IMAGES, self.shape), self.shape)
        return replace(plain, backbone=POOLED, frozen=True, own=pooled)

    def __str__(self) -> str:
        is_mlp = self.frozen or self.backbone is None
        parts = [f"an MLP on {self.features}" if is_mlp else self._backbone_label]
        if self.inputs == IMAGES:
            parts.append(f"images of {self.shape[-1]} px")
        if self.augmentation:
            parts.append("your augmentation")
        else:
            parts.append("DomainBed's augmentation" if self.whole_images else "no augmentation")
        return "; ".join([*parts, f"{self.steps:,} steps"])

    @property
    def _backbone_label(self) -> str:
        return "your backbone" if self.backbone == OWN else str(self.timm or self.backbone)


@dataclass(frozen=True)
class Metric:
    """The metric that selects models and judges them. As text, it is a sentence that says which it is.

    Attributes:
        name: A key of ``METRICS``.
        is_default: Whether it follows from the data, since the user named none.
        has_shortcut: Whether the data names a shortcut, which makes the groups of ``worst-group`` finer.
    """

    name: str
    is_default: bool
    has_shortcut: bool

    @property
    def even_classes(self) -> bool:
        """Every metric but accuracy weighs the classes alike, so training does too."""
        return self.name != ACCURACY

    @property
    def options(self) -> dict[str, object]:
        """What it adds to the protocol in a run's spec."""
        return {"metric": self.name, "even_classes": True} if self.even_classes else {}

    def __str__(self) -> str:
        if self.name == ACCURACY:
            return "The metric is accuracy."
        described = METRICS[self.name]
        if self.name == WORST_GROUP:
            described = f"the accuracy of the worst class{' × shortcut group' if self.has_shortcut else ''}"
        elif self.is_default:
            return f"The classes are unequal, so the metric is {described}, with class-balanced training."
        return f"The metric is {described}, with class-balanced training."


def choose_metric(requested: object, data: Collection, training_rows: Iterable[Array]) -> Metric:
    """The user's metric, or else the default, which looks at no held-out label.

    Args:
        requested: The name that the user gave, or ``None``.
        data: The user's examples.
        training_rows: For each run that the metric is to serve, a mask of its training domains' rows.

    Returns:
        By default the worst group if there is a shortcut, balanced accuracy if the classes are unequal among
        any of ``training_rows``, and otherwise accuracy.
    """
    has_shortcut = data.shortcut is not None
    if requested is not None:
        name = metric_of(requested)
    else:
        name = default_metric(map(data.counts, training_rows), has_shortcut=has_shortcut)
    return Metric(name, is_default=requested is None, has_shortcut=has_shortcut)


def train_config(
    data: Collection,
    *,
    backbone: Any,
    image_size: int | None,
    frozen: bool | None,
    augment: Callable[[Any], Any] | None,
    steps: int | None,
    lr: float | None,
    device: str,
) -> TrainConfig:
    """Check the arguments that ``compare`` documents against the data, and fill in their defaults.

    Raises:
        UsageError: For a wrong value, or one that does not suit this kind of data.
    """
    _check_values(image_size=image_size, frozen=frozen, steps=steps, lr=lr)
    config = _inputs_and_backbone(data, backbone, image_size)
    if frozen is None:
        is_resnet_on_cpu = config.weights is not None and augment is None and _on_cpu(device)
        frozen = is_resnet_on_cpu or (config.backbone == TIMM and augment is None)
    elif frozen and augment is not None:
        raise UsageError(
            "The backbone cannot be frozen here: its features are computed once, so nothing is augmented. "
            "Leave out frozen."
        )
    elif frozen and config.backbone in (None, SMALL_CNN):
        raise UsageError("The backbone cannot be frozen here: it is not pretrained. Leave out frozen.")
    config = replace(config, frozen=frozen)
    if config.inputs == FEATURES and _is_small_table(data):
        config = replace(config, is_small_table=True, steps=steps or STEPS // 2, lr=lr or 2e-3)
    else:
        config = replace(config, steps=steps or STEPS, lr=lr or _default_lr(config))
    if config.backbone not in (OWN, TIMM) and augment is None:
        return config
    from dgrepro.models.backbones import own_backbone, timm_backbone
    from dgrepro.training.augment import own_augmentation

    if config.timm:
        config = replace(config, own=timm_backbone(config.timm, config.shape[-1]))
    elif config.backbone == OWN:
        config = replace(config, own=own_backbone(backbone, config.shape))
    if augment is not None:
        if config.inputs == FEATURES:
            _check_all_numbers(data, "augment")
        config = replace(config, augmentation=own_augmentation(augment, config.shape))
    return config


def _check_values(*, image_size: object, frozen: object, steps: object, lr: object) -> None:
    check_count(steps, "steps", MOST_STEPS)
    if frozen is not None:
        check_flag(frozen, "frozen")
    is_rate = isinstance(lr, int | float) and not isinstance(lr, bool) and 0 < lr <= MOST_LR
    if lr is not None and not is_rate:
        raise UsageError(f"lr must be a number above 0 and at most {MOST_LR}, such as 0.001, not {lr!r}.")
    is_side = type(image_size) is int and SMALLEST_SIDE <= image_size <= LARGEST_SIDE
    if image_size is not None and not is_side:
        sides = f"{SMALLEST_SIDE} to {LARGEST_SIDE}"
        raise UsageError(f"image_size must be a whole number from {sides}, not {image_size!r}.")


def _inputs_and_backbone(data: Collection, backbone: Any, image_size: int | None) -> TrainConfig:
    x, is_module = data.x, not (backbone is None or isinstance(backbone, str))
    if not isinstance(x, list):
        if x.ndim == 2 and (isinstance(backbone, str) or image_size):
            raise UsageError(
                "This data is a table of features, so it takes no image_size and no image backbone."
            )
        if is_module and not image_size:
            _check_all_numbers(data, "Your backbone")
            return TrainConfig(ARRAYS, x.shape[1:], OWN)
        if x.ndim == 2:
            return TrainConfig(FEATURES, x.shape[1:], None)
        channels_last(x)  # refuses what cannot be images
    name = OWN if is_module else RESNETS.get(backbone or "resnet18", backbone)
    if is_module or name in (SMALL_CNN, *RESNET_WEIGHTS):
        side = image_size or (64 if name == SMALL_CNN else 224)
        return TrainConfig(IMAGES, (3, side, side), name)
    from dgrepro.models import backbones

    full_name = backbones.full_name(name)
    if full_name is None:
        closest = SMALL_CNN if "cnn" in name.lower() else backbones.nearest_name(name.lower())
        hint = f" Did you mean {closest!r}?" if closest else ""
        choices = f"{', '.join(RESNETS)}, {SMALL_CNN}, or any of timm.list_pretrained()"
        raise UsageError(f"Unknown backbone {name!r}.{hint} Choose {choices}.")
    side = image_size or backbones.usual_side(full_name)
    return TrainConfig(IMAGES, (3, side, side), TIMM, timm=full_name, framing=backbones.framing_of(full_name))


def _is_small_table(data: Collection) -> bool:
    rows, columns = np.shape(data.x)
    return rows <= SMALL_TABLE_ROWS and columns * len(data.classes) <= SMALL_TABLE_COLUMNS_TIMES_CLASSES


def _default_lr(config: TrainConfig) -> float:
    if config.backbone is None:
        return 3e-4
    if config.frozen or config.backbone == SMALL_CNN:
        return 1e-3
    return 1e-4 if config.backbone == OWN else 5e-5


def _check_all_numbers(data: Collection, taker: str) -> None:
    """A user's code expects one number a column."""
    if categorical := [column.name for column in data.columns if not column.numeric]:
        raise UsageError(
            f"{taker} takes numbers, and these columns are categories: {some(categorical)}. Encode them."
        )
    if not isinstance(data.x, list) and data.x.dtype.kind == "f" and np.isnan(data.x).any():
        raise UsageError(f"{taker} takes numbers, and the table has missing values. Fill them in.")


def _on_cpu(device: str) -> bool:
    from dgrepro.training.device import find_devices

    return find_devices(device) == ["cpu"]
