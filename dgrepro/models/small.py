"""Networks trained from scratch on small inputs."""

from torch import nn

from dgrepro.models.base import Network


def mnist_cnn(width: int = 64) -> Network:
    """DomainBed's network for 28 px images, at its published ``width`` of 64 or narrower."""

    def featurizer(channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        for outputs, stride in ((width, 1), (2 * width, 2), (2 * width, 1), (2 * width, 1)):
            convolution = nn.Conv2d(channels, outputs, 3, stride, padding=1)
            layers += [convolution, nn.ReLU(inplace=True), nn.GroupNorm(8, outputs)]
            channels = outputs
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    return Network(featurizer, 2 * width)


def slab_mlp(width: int = 100) -> Network:
    """MatchDG's slab network. As in its code, nothing separates the two linear layers of the head."""
    return Network(
        featurizer=lambda columns: nn.Sequential(nn.Linear(columns, width), nn.ReLU()),
        features=width,
        head=lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, width), nn.Linear(width, outputs)),
    )
