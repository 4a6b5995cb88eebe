"""Networks trained from scratch on small inputs."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dgrepro.models.base import Network
from dgrepro.models.winograd import WinogradConv2d

_WIDE = 128  # channels; with few, slicing and Winograd's transforms cost more than they save


def mnist_cnn(width: int = 64) -> Network:
    """DomainBed's network for 28 px images, at its published ``width`` of 64 or narrower."""

    def featurizer(channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        for outputs, stride in ((width, 1), (2 * width, 2), (2 * width, 1), (2 * width, 1)):
            layers += [
                _convolution(channels, outputs, stride),
                nn.ReLU(inplace=True),
                nn.GroupNorm(8, outputs),
            ]
            channels = outputs
        sequence = _InSlices if channels >= _WIDE else nn.Sequential
        return sequence(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    return Network(featurizer, 2 * width)


class _InSlices(nn.Sequential):
    """Layers that treat each image alone. A CPU takes a few at a time, which keeps its temporaries small."""

    def forward(self, x: Tensor) -> Tensor:
        whole = super().forward
        if x.device.type != "cpu":
            return whole(x)
        parts = x.split(64)
        # The search draws batches of thousands. Past 256 images, activations are computed again, not kept.
        kept = 4 if torch.is_grad_enabled() else len(parts)
        again = [checkpoint(whole, part, use_reentrant=False) for part in parts[kept:]]
        # The kept ones are computed last, so that the backward pass frees them first.
        return torch.cat([*map(whole, parts[:kept]), *again])


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Conv2d:
    if stride == 1 and min(inputs, outputs) >= _WIDE:
        return WinogradConv2d(inputs, outputs)
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def slab_mlp(width: int = 100) -> Network:
    """MatchDG's slab network. As in its code, nothing separates the two linear layers of the head."""
    return Network(
        featurizer=lambda columns: nn.Sequential(nn.Linear(columns, width), nn.ReLU()),
        features=width,
        head=lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, width), nn.Linear(width, outputs)),
    )
