"""Pretrained ResNets, as DomainBed fine-tunes them, and the MLP that follows a frozen one."""

from collections.abc import Callable
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from dgrepro.data.sources import SOURCES, locate
from dgrepro.errors import UsageError
from dgrepro.models.base import Network

FEATURES = {"resnet18": 512, "resnet50": 2048}


class ResNet(nn.Module):
    """Images in [0, 1] to pooled features. Batch norm keeps its statistics, while its scale and shift learn.

    Args:
        architecture: ``resnet18`` or ``resnet50``.
        weights: The download that holds them, or ``None`` for random ones.
        channels: Those after the third (ARM's context) start with the filters of the first three.
        dropout: On the pooled features.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: str, weights: str | None, channels: int = 3, dropout: float = 0) -> None:
        import timm  # it takes seconds, which runs on small images need not pay

        super().__init__()
        self.body = timm.create_model(architecture, num_classes=0)
        if weights:
            _load(self.body, weights)
        first = self.body.get_submodule("conv1")
        assert isinstance(first, nn.Conv2d)
        first.weight = nn.Parameter(first.weight.detach()[:, torch.arange(channels) % 3])
        first.in_channels = channels
        self.dropout = nn.Dropout(dropout)
        for name, imagenet, other in (("mean", (0.485, 0.456, 0.406), 0), ("std", (0.229, 0.224, 0.225), 1)):
            values = torch.tensor([*imagenet, *[other] * channels][:channels])
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.body((x - self.mean) / self.std))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.body.eval()  # batch norm is its only layer with two modes
        return self


def architecture_of(weights: str) -> str:
    """timm names weights ``architecture.recipe``."""
    return weights.partition(".")[0]


def resnet(architecture: str) -> Callable[..., Network]:
    def network(weights: str | None, dropout: float = 0) -> Network:
        return Network(lambda n: ResNet(architecture, weights, n, dropout), FEATURES[architecture])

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
