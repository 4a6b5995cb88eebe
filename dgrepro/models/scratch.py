"""The image networks that MatchDG's code trains from scratch, and a small one to stand in for them."""

from itertools import pairwise

from torch import nn

from dgrepro.models.base import Network


def lenet() -> Network:
    """For 32 px images."""

    def featurizer(channels: int) -> nn.Module:
        first = nn.Conv2d(channels, 6, 5), nn.ReLU(), nn.MaxPool2d(2)
        second = nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
        dense = nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()
        return nn.Sequential(*first, *second, nn.Flatten(), *dense)

    return Network(featurizer, 84)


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


def scratch_resnet18() -> Network:
    def featurizer(channels: int) -> nn.Module:
        from torchvision.models import resnet18  # it takes seconds, which other runs need not pay

        body = resnet18()
        body.conv1, body.fc = nn.Conv2d(channels, 64, 7, 2, 3, bias=False), nn.Identity()
        return body

    return Network(featurizer, 512)


def densenet121() -> Network:
    """It takes three channels. The ``x-ray`` scaling makes them out of one."""

    def featurizer(channels: int) -> nn.Module:
        from torchvision.models import densenet121

        body = densenet121()
        body.classifier = nn.Identity()
        return body

    return Network(featurizer, 1024)
