"""A fitted model: an ordinary module, saved as a folder of JSON and safetensors. No pickle is read."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from dgrepro.custom.config import ARRAYS, FEATURES, IMAGES, MLP, OWN, POOLED, SMALL_CNN, TIMM
from dgrepro.custom.description import FORMAT, checksum, read_description
from dgrepro.custom.provider import batches
from dgrepro.custom.readers import (
    RawData,
    ValidationReport,
    first_lines,
    in_rows,
    name_of,
    read_for_model,
)
from dgrepro.data.base import Array
from dgrepro.errors import UsageError
from dgrepro.files import atomic_write
from dgrepro.models.backbones import RESNET_FEATURES, Pretrained, ResNet, full_name, own_backbone, pooling
from dgrepro.models.registry import network
from dgrepro.spec import Part
from dgrepro.training.preprocess import Layout

DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
_FAR = 20  # standard deviations


class Model(nn.Module):
    """A fitted classifier: an ordinary ``torch.nn.Module`` from a batch of inputs to logits.

    :func:`~dgrepro.fit` and :func:`~dgrepro.load` return one, in evaluation mode. :meth:`predict` takes
    files and DataFrames. Called directly, it takes images as [row, 3, side, side] in [0, 1], and a table's
    raw values as [row, column]. There a missing value is NaN, and a category is its position in the column's
    list under ``description["inputs"]["categories"]``. Categories that are all numbers stay as they are.

    Attributes:
        classes: The class of each output.
        columns: The name of each input column, if they have names.
        description: What ``model.json`` holds.
        trunk: The frozen backbone, or else the identity.
        featurizer: The trained network below the head; for logistic regression, the identity.
        head: The linear layer that gives the logits.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, description: dict[str, Any], backbone: nn.Module | None = None) -> None:
        super().__init__()
        inputs, architecture = description["inputs"], description["network"]
        self.description, self.classes = description, tuple(description["classes"])
        self.columns = tuple(inputs["columns"])
        self._kind, self._shape = inputs["kind"], tuple(inputs["shape"])
        with torch.random.fork_rng([]):  # weights that will be replaced must not use up the caller's draws
            body, width = _backbone(architecture, self._kind, self._shape, backbone)
            if self._kind == FEATURES:
                self.register_buffer("mean", torch.zeros(self._shape, dtype=torch.float64))
                self.register_buffer("scale", torch.ones(self._shape, dtype=torch.float64))
                self._layout = Layout(inputs.get("numbers", range(width)), inputs.get("flags", ()))
                width = self._layout.width
            self.trunk = body if architecture["frozen"] else nn.Identity()
            if architecture["width"] is None:  # logistic regression
                body = nn.Identity()
            elif architecture["frozen"] or architecture["backbone"] is None:
                mlp = network(Part(MLP, {"width": architecture["width"]}))
                body, width = mlp.featurizer(width), mlp.features
            self.featurizer, self.head = body, nn.Linear(width, len(self.classes))
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        """The logits of a batch, as [row, class]."""
        if self._kind == FEATURES:
            x = self._layout.apply(x, self.mean, self.scale).to(self.head.weight.dtype)
        return self.head(self.featurizer(self.trunk(x)))

    @torch.no_grad()
    def predict(
        self, inputs: Any, *, missing: Any = None, decimal: str | None = None, pixel_range: Any = None
    ) -> pd.DataFrame:
        """The probability of each class for new inputs. Warnings about them go to standard error.

        Args:
            inputs: A folder of images, an image file or a list of them, a table's file, a DataFrame, an array
                or a torch ``Dataset``. They are checked and preprocessed as the training data was.
            missing: More codes that stand for a missing value, beside those of the training data.
            decimal: The decimal mark, if this table does not show it and it is not the training data's.
            pixel_range: The values that are black and white in scans of more than 8 bits, if they are not
                the training data's.

        Returns:
            A row for each input, indexed by its path, its ``id`` or its row, and a column for each class.
            Class names are text, even if the labels were numbers. The probabilities are at the training
            data's class shares, and :meth:`decide` turns them into a class.

        Raises:
            UsageError: For inputs of another kind or shape, a missing column, or a value that cannot be read.

        Example:
            >>> import dgrepro
            >>> table = pd.DataFrame({"dose": np.linspace(0, 1, 40), "label": ["low"] * 20 + ["high"] * 20})
            >>> dgrepro.fit(table, "logistic").predict(pd.DataFrame({"dose": [0.0, 1.0]})).round(1)
               high  low
            0   0.0  1.0
            1   1.0  0.0
        """
        report, framing = ValidationReport(), self.description["inputs"].get("framing")
        rows = read_for_model(
            inputs,
            self.description["inputs"],
            report,
            missing=missing,
            decimal=decimal,
            pixel_range=pixel_range,
        )
        if self._kind != IMAGES and len(self._shape) == 1:
            self._check_missing_values(rows, report)
        if self._kind == FEATURES:
            self._check_extreme_values(np.asarray(rows.x), report)
        sys.stderr.writelines(f"{name_of(warning)}\n" for warning in first_lines(report.warnings))
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            parts = (x.to(self.head.weight.device) for x in batches(rows.x, self._kind, self._shape, framing))
            probabilities = torch.cat([self(x).cpu().double().softmax(1) for x in parts])
        finally:
            for module, mode in modes:
                module.training = mode
        return pd.DataFrame(probabilities.numpy(), pd.Index(list(rows.keys)), list(self.classes))

    def decide(self, probabilities: pd.DataFrame) -> "pd.Series[str]":
        """The class that the model predicts for each input, by the rule that validation scored.

        That is the likeliest class, unless training balanced unequal classes or domains. Then those weigh
        alike, or a rare class would hardly ever be named. ``probabilities.idxmax(axis=1)`` always gives the
        likeliest.

        Args:
            probabilities: What :meth:`predict` returned.

        Returns:
            The name of a class for each row.

        Example:
            >>> import dgrepro
            >>> dose = np.linspace(0, 1, 100)
            >>> model = dgrepro.fit(pd.DataFrame({"dose": dose, "label": dose > 0.9}), "logistic")
            >>> model.decide(model.predict(pd.DataFrame({"dose": [0.2, 0.95]}))).tolist()
            ['False', 'True']
        """
        offsets = np.array(self.description["network"].get("class_offsets", 0.0))
        return (probabilities[list(self.classes)] * np.exp(offsets.min() - offsets)).idxmax(axis=1)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``model.json`` and ``model.safetensors``, which :func:`~dgrepro.load` opens.

        Args:
            folder: Where to put them. It is created if it is missing.

        Raises:
            UsageError: If the folder holds a model already, which is never replaced, or cannot be written to.
        """
        folder = vacant_folder(folder)
        state = self.state_dict()
        weights = save({name: state[name].detach().to("cpu", copy=True).contiguous() for name in state})
        description = self.description | {"format": FORMAT, "checksum": checksum(self.description, weights)}
        text = json.dumps(description, indent=2, ensure_ascii=False) + "\n"
        try:
            with atomic_write(folder / WEIGHTS) as partial:
                partial.write_bytes(weights)
            with atomic_write(folder / DESCRIPTION) as partial:
                partial.write_text(text, "utf-8")
        except OSError as error:
            with suppress(OSError):  # half a model would stand in the way of another try
                (folder / WEIGHTS).unlink()
            raise UsageError(f"Cannot write the model to {folder}: {error.strerror}.") from error
        self.description = description

    def _check_missing_values(self, rows: RawData, report: ValidationReport) -> None:
        missing = np.isnan(rows.x)
        if not missing.any():
            return
        if self._kind == ARRAYS:
            raise UsageError(
                f"{in_rows(rows.numbers[missing.any(1)])}: your backbone cannot take a missing value."
            )
        flagged = {column for column, code in self._layout.flags if code is None}
        new = [self._column_name(i) for i in np.flatnonzero(missing.any(0)).tolist() if i not in flagged]
        report.warn("Missing values where training had none, which were imputed: {}.", *new)
        report.warn(
            "Every feature is missing, so the prediction is a guess: row {}.", *rows.numbers[missing.all(1)]
        )

    def _check_extreme_values(self, x: Array, report: ValidationReport) -> None:
        """A new code for a missing value, or another unit, would make a prediction certain and wrong."""
        mean, scale = self.mean.cpu().numpy(), self.scale.cpu().numpy()
        for i in self._layout.numbers:
            values = x[x[:, i] != 1, i]  # in a column of zeros, a rare 1 is far out too
            if len(far := values[np.abs(values - mean[i]) > _FAR * scale[i]]):
                report.warn(
                    f"Over {_FAR} standard deviations from the training data's mean: {{}}. "
                    "Check the unit, or name it with --missing.",
                    f"{far[0]:g} in {self._column_name(i)}",
                )

    def _column_name(self, position: int) -> str:
        return self.columns[position] if self.columns else f"column {position}"


def vacant_folder(folder: str | os.PathLike[str]) -> Path:
    """The folder's path, if a model can be saved there.

    Raises:
        UsageError: If it holds a model already, or cannot be written to.
    """
    path = Path(folder).expanduser()
    if (path / DESCRIPTION).exists() or (path / WEIGHTS).exists():
        raise UsageError(f"{path} holds a model already. Remove it, or choose another folder.")
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"Cannot save a model in {path}: {nearest} is no folder that you can write to.")
    return path


def load_model(folder: Path, backbone: nn.Module | None) -> Model:
    """What :func:`~dgrepro.load` documents."""
    description, file = read_description(folder / DESCRIPTION), folder / WEIGHTS
    has_own_backbone = description["network"]["backbone"] == OWN
    if has_own_backbone and backbone is None:
        raise UsageError(
            f"The model in {folder} has your own backbone, whose code is not saved. "
            "Open it in Python, with a module of the same layers: dgrepro.load(folder, backbone=module)"
        )
    if backbone is not None and not has_own_backbone:
        raise UsageError(f"The model in {folder} needs no backbone, so leave that out.")
    try:
        weights = file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    if "checksum" in description and description["checksum"] != checksum(description, weights):
        raise UsageError(
            f"{file} is damaged, or {DESCRIPTION} was changed: their checksum is not the one that was saved. "
            "Copy the model again, or fit it again."
        )
    model = Model(description, backbone)
    try:
        tensors = load(weights)
        model.load_state_dict(tensors)
    except (SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"{file} is damaged, or belongs to another network ({cause}).") from error
    if "checksum" not in description and not _look_intact(tensors):
        raise UsageError(f"{file} is damaged: its weights are wiped, or not finite. Copy the model again.")
    return model


def _look_intact(tensors: dict[str, Tensor]) -> bool:
    """All that can be told of format 1, which has no checksum."""
    finite = all(
        tensor.isfinite().all()
        for name, tensor in tensors.items()
        if name.startswith(("featurizer.", "head.", "mean", "scale"))
    )
    return bool(finite and tensors["head.weight"].any() and tensors.get("scale", torch.ones(1)).all())


def _backbone(
    architecture: dict[str, Any], kind: str, shape: tuple[int, ...], own: nn.Module | None
) -> tuple[nn.Module, int]:
    """The backbone with weights that are yet to be replaced, and the width of its output."""
    name, module = architecture["backbone"], own
    if name is None:
        return nn.Identity(), shape[0]
    if name == SMALL_CNN:
        small = network(Part(SMALL_CNN, {"width": architecture["width"]}))
        return small.featurizer(3), small.features
    if name in RESNET_FEATURES:
        return ResNet(name, None), RESNET_FEATURES[name]
    if name == POOLED:
        module = pooling(kind == IMAGES, shape)
    elif name == TIMM:
        if not full_name(architecture["name"]):
            raise UsageError(
                f"The model's backbone is {architecture['name']!r}, which this timm lacks. Upgrade timm."
            )
        module = Pretrained(architecture["name"], shape[-1], trained=False)
    backbone = own_backbone(module, shape)
    return backbone.module, backbone.features
