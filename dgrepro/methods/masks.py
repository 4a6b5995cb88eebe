"""Methods that move a weight only where the domains' gradients agree in sign."""

import torch
from torch import Tensor

from dgrepro.methods.base import Batch, Method


class ANDMask(Method):
    """Keeps the entries whose agreement reaches ``tau`` (Parascandolo et al., 2021)."""

    def mask(self, agreement: Tensor, gradients: Tensor) -> Tensor:
        return (agreement >= self.hparams["tau"]).to(gradients.dtype)

    def combine(self, gradients: Tensor) -> Tensor:
        """One tensor's masked gradient, from [domain, ...]."""
        mask = self.mask(gradients.sign().mean(0).abs(), gradients)
        return mask * gradients.mean(0) / (1e-10 + mask.mean())

    def update(self, batch: Batch) -> Tensor:
        risks, gradients = [], []
        for domain in range(batch.domains):
            risks.append(self.loss(batch.of_domain(domain)))
            gradients.append(torch.autograd.grad(risks[-1], self.trained(), materialize_grads=True))
        self.follow([self.combine(torch.stack(each)) for each in zip(*gradients, strict=True)])
        return torch.stack(risks).detach().mean()


class SANDMask(ANDMask):
    """A smooth mask, which also asks that the gradients agree in size (Shahtalebi et al., 2021)."""

    def mask(self, agreement: Tensor, gradients: Tensor) -> Tensor:
        # Written out, since a CPU is slow at `var` over a short first axis. One domain gives 0 / 0.
        variance = (gradients - gradients.mean(0)).square().sum(0) / (len(gradients) - 1)
        steepness = self.hparams["k"] / variance.nan_to_num(1e-17)
        return (steepness * (agreement - self.hparams["tau"])).tanh().clamp_min(0).nan_to_num(1e-17)
