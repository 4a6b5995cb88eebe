"""Running DomainBed's small network on a card with our own kernels, where Triton can build them."""

import sys
from functools import cache

import torch
from torch import Tensor, nn


def features(body: nn.Module, x: Tensor) -> Tensor:
    """``body(x)``, for the featurizer of ``mnist-cnn``. It calls no hooks, and has no second derivative."""
    from dgrepro.models.kernels import block

    *layers, _pool, _flatten = (layer for layer in body.modules() if not isinstance(layer, nn.Sequential))
    if not isinstance(layers[0], nn.Conv2d):  # the inputs' scaling
        x = layers.pop(0)(x)
    for convolution, norm in zip(layers[::3], layers[2::3], strict=True):
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(norm, nn.GroupNorm)
        x = block(x, convolution, norm, pooled=norm is layers[-1])
    return x


@cache
def works_on(device: torch.device) -> bool:
    """Triton comes with torch on Linux alone, and needs a C compiler and a recent card."""
    try:
        from dgrepro.models.kernels import block

        with torch.random.fork_rng([device]):  # whether this is the first call must not change a run
            layers = nn.Conv2d(1, 8, 1, device=device), nn.GroupNorm(8, 8, device=device)
        block(torch.ones(1, 1, 2, 2, device=device), *layers, pooled=True).sum().item()
    except (torch.OutOfMemoryError, torch.AcceleratorError):
        raise  # no fault of Triton's, and it may pass
    except Exception as error:  # which kind depends on what is missing
        why = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        print(f"Triton does not work here ({why}). Using torch's slower group norm.", file=sys.stderr)
        return False
    return True
