"""The image networks that MatchDG's code trains from scratch, and a small one to stand in for them."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, max_pool2d

from dgrepro.models.base import Network


def lenet() -> Network:
    """For 32 px images. Pooling comes before each ReLU, which gives the same values for less work."""

    def featurizer(channels: int) -> nn.Module:
        first = nn.Conv2d(channels, 6, 5), _MaxPool(), nn.ReLU()
        second = nn.Conv2d(6, 16, 5), _MaxPool(), nn.ReLU()
        dense = nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()
        return nn.Sequential(*first, *second, nn.Flatten(), *dense)

    return Network(featurizer, 84)


class _MaxPool(nn.Module):
    """``MaxPool2d(2)``, bit for bit. A CPU pools many channels at once, so every plane becomes a channel."""

    def forward(self, x: Tensor) -> Tensor:
        planes = x.detach().flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
        places = max_pool2d(planes, 2, return_indices=True)[1][0].unflatten(0, x.shape[:2])
        return x.flatten(2).gather(2, places.flatten(2)).view(places.shape)


def small_cnn(width: int = 16) -> Network:
    """Four convolutions, three of which halve the image. It has batch norm, as a ResNet does."""

    def featurizer(channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        widths = pairwise((channels, width, 2 * width, 4 * width, 4 * width))
        for (inputs, outputs), stride in zip(widths, (2, 2, 2, 1), strict=True):
            convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    return Network(featurizer, 4 * width)


def scratch_resnet18(trimmed: bool = False) -> Network:
    """On images of 17 to 32 px the last stage has one pixel, and most of its weights meet only padding.

    A ``trimmed`` network, for those sizes alone, leaves them out. It computes and learns the same function
    in half the time.
    """

    def featurizer(channels: int) -> nn.Module:
        from torchvision.models import resnet18  # it takes seconds, which other runs need not pay

        body = resnet18()
        body.conv1, body.fc = nn.Conv2d(channels, 64, 7, 2, 3, bias=False), nn.Identity()
        if trimmed:
            first, second = body.layer4
            first.conv1, first.conv2 = _OnePixel(first.conv1, 2), _OnePixel(first.conv2, 1)
            second.conv1, second.conv2 = _OnePixel(second.conv1, 1), _OnePixel(second.conv2, 1)
        return body

    return Network(featurizer, 512)


class _OnePixel(nn.Module):
    """A padded 3 x 3 convolution that makes one pixel out of an input of this ``side``."""

    def __init__(self, convolution: nn.Conv2d, side: int) -> None:
        super().__init__()
        used = convolution.weight.detach()[..., 1 : 1 + side, 1 : 1 + side]
        self.weight = nn.Parameter(used.flatten(1).clone())

    def forward(self, x: Tensor) -> Tensor:
        return linear(x.flatten(1), self.weight)[..., None, None]


def densenet121() -> Network:
    """It takes three channels. The ``x-ray`` scaling makes them out of one."""

    def featurizer(channels: int) -> nn.Module:
        from torchvision.models import densenet121

        body = densenet121()
        body.classifier = nn.Identity()
        return body

    return Network(featurizer, 1024)
