"""Distances between the feature distributions of groups of rows.

A group is a vector of row weights, not a subset. So shapes stay fixed whatever the batch holds, and DRM's
weighted partners need no special case.
"""

import torch
from torch import Tensor

BANDWIDTHS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)


def mmd(z: Tensor, members: Tensor) -> Tensor:
    """The biased squared MMD under a sum of Gaussian kernels, averaged over pairs of groups.

    ``members`` is [..., group, row], and the result is [...]. It is 0 wherever a group is empty.
    """
    z = z - z.mean(0).detach()  # distances by matrix product are more precise near the origin
    products = z @ z.T
    lengths = products.diagonal()
    distances = (lengths[:, None] + lengths - 2 * products).clamp_min(1e-30)
    # exp(-50) is as good as 0, and a CPU is very slow to underflow.
    kernel = torch.stack([(-g * distances).clamp_min(-50).exp() for g in BANDWIDTHS]).sum(0)
    sizes = members.sum(-1, keepdim=True)
    gaps = _pair_gaps(members / sizes.clamp_min(1e-12))
    return _pair_mean(((gaps @ kernel) * gaps).sum(-1)) * (sizes > 0).flatten(-2).all(-1)


def coral(z: Tensor, members: Tensor) -> Tensor:
    """The mean squared gap in means plus that in covariances, averaged over pairs of groups.

    Shapes are as for ``mmd``, or ``z`` may give each group its own rows, as [group, row, feature]. The
    result is 0 wherever a group is too small to have a covariance.
    """
    weights = members[..., None]
    sizes = weights.sum(-2, keepdim=True)
    enough = sizes > 1
    sizes = torch.where(enough, sizes, 2)
    means = (weights * z).sum(-2, keepdim=True) / sizes
    covariances = (weights * (z - means)).mT @ (z - means) / (sizes - 1)
    gaps = [_pair_gaps(moment.flatten(-2)).square().mean(-1) for moment in (means, covariances)]
    return _pair_mean(gaps[0] + gaps[1]) * enough.flatten(-3).all(-1)


def _pair_gaps(values: Tensor) -> Tensor:
    """Differences between all unordered pairs, from [..., group, value] to [..., pair, value]."""
    groups = values.shape[-2]
    return torch.cat([values[..., i : i + 1, :] - values[..., i + 1 :, :] for i in range(groups)], dim=-2)


def _pair_mean(values: Tensor) -> Tensor:
    return values.sum(-1) / max(values.shape[-1], 1)  # a single group has no pairs
