"""Pretrained ResNets to fine-tune, and the MLP that follows a frozen one."""

from collections.abc import Callable
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from dgrepro.data.sources import SOURCES, locate
from dgrepro.errors import UsageError
from dgrepro.models.base import Network
from dgrepro.models.scaling import IMAGENET_MEAN, IMAGENET_STD

FEATURES = {"resnet18": 512, "resnet50": 2048}


class ResNet(nn.Module):
    """Images in [0, 1] to pooled features.

    Args:
        architecture: ``resnet18`` or ``resnet50``.
        weights: The download that holds them, or ``None`` for random ones.
        channels: Those after the third (ARM's context) start with the filters of the first three.
        dropout: On the pooled features.
        live_norm: Whether batch norm trains as usual. In DomainBed it keeps its statistics, and only its
            scale and shift learn.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: str,
        weights: str | None,
        channels: int = 3,
        dropout: float = 0,
        live_norm: bool = False,
    ) -> None:
        import timm  # it takes seconds, which runs on small images need not pay

        super().__init__()
        self.body = timm.create_model(architecture, num_classes=0)
        if weights:
            _load(self.body, weights)
        first = self.body.get_submodule("conv1")
        assert isinstance(first, nn.Conv2d)
        first.weight = nn.Parameter(first.weight.detach()[:, torch.arange(channels) % 3])
        first.in_channels = channels
        self.dropout, self.live_norm = nn.Dropout(dropout), live_norm
        for name, imagenet, other in (("mean", IMAGENET_MEAN, 0), ("std", IMAGENET_STD, 1)):
            values = torch.tensor([*imagenet, *[other] * channels][:channels])
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.body((x - self.mean) / self.std))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.body.train(mode and self.live_norm)  # batch norm is its only layer with two modes
        return self


def architecture_of(weights: str) -> str:
    """timm names weights ``architecture.recipe``."""
    return weights.partition(".")[0]


def resnet(architecture: str) -> Callable[..., Network]:
    def network(weights: str | None, dropout: float = 0, live_norm: bool = False) -> Network:
        return Network(lambda n: ResNet(architecture, weights, n, dropout, live_norm), FEATURES[architecture])

    return network


def feature_mlp(width: int = 256, dropout: float = 0) -> Network:
    """Two layers on a frozen trunk's pooled features, so that feature penalties have something to train."""

    def featurizer(columns: int) -> nn.Module:
        layers = nn.Linear(columns, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        return nn.Sequential(nn.Dropout(dropout), *layers)

    return Network(featurizer, width)


def _load(body: nn.Module, weights: str) -> None:
    (file,) = locate(weights)
    try:
        body.load_state_dict({name: t for name, t in load_file(file).items() if not name.startswith("fc.")})
    except (OSError, SafetensorError, RuntimeError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise UsageError(
            f"{file} is not {weights} ({cause}). Remove it. {SOURCES[weights].mend()}"
        ) from error
