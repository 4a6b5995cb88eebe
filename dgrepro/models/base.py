"""A network, as the two factories that a method assembles."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Network:
    """A featurizer and a head.

    Attributes:
        featurizer: Makes a fresh featurizer for inputs with the given number of channels (or columns).
        features: The width of its output.
        head: Makes a head from its input and output widths.
    """

    featurizer: Callable[[int], nn.Module]
    features: int
    head: Callable[[int, int], nn.Module] = nn.Linear
