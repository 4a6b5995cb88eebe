"""Batch norm as MatchDG's code scores it: by the statistics of the batch at hand, not the running ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

TEST_BATCH = 512


def has_live_norm(module: nn.Module) -> bool:
    """Whether training normalises by the batch. DomainBed's pretrained networks do not."""
    return any(layer.training for layer in _layers(module.train()))


@contextmanager
def batch_statistics(module: nn.Module, wanted: bool) -> Iterator[None]:
    """Unlike that code, leave the running statistics alone, so that scoring cannot change the model."""
    layers = _layers(module) if wanted else []
    for layer in layers:
        layer.training, layer.track_running_stats = True, False
    try:
        yield
    finally:
        for layer in layers:
            layer.training, layer.track_running_stats = False, True


def _layers(module: nn.Module) -> list[nn.BatchNorm2d]:
    return [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
