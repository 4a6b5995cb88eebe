"""Methods that penalise a distance between distributions of features."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgrepro.methods.base import Batch, Penalised
from dgrepro.methods.distances import coral, mmd
from dgrepro.methods.draws import beside


class Aligned(Penalised):
    def strength(self) -> float:
        return self.hparams["mmd_gamma"]


class CORAL(Aligned):
    """Matches the domains' means and covariances (Sun and Saenko, 2016)."""

    def penalty(self, z: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        return coral(batch.by_domain(z), batch.by_domain(batch.weight))


class MMD(Aligned):
    """Matches the domains under Gaussian kernels (Li, Pan, Wang and Kot, 2018)."""

    def penalty(self, z: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        return mmd(z, batch.members())


class CausIRL(Aligned):
    """Matches two random mixtures of the domains, not the domains themselves (Chevalley et al., 2022)."""

    def draw(self, batch: Batch) -> ArrayLike:
        """How many of each domain's anchors go to the first pool."""
        return self.rng.randint(batch.anchors // batch.domains, size=batch.domains)

    def pools(self, batch: Batch) -> Tensor:
        """Each row's weight in each pool, as [pool, row]. A partner goes with its anchor."""
        position = torch.arange(len(batch.y), device=batch.y.device) % (batch.anchors // batch.domains)
        first = position < beside(self.draw(batch), batch.y)[batch.domain]
        return torch.stack([first, ~first]) * batch.weight


class CausIRLCORAL(CausIRL):
    def penalty(self, z: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        return coral(z, self.pools(batch))


class CausIRLMMD(CausIRL):
    def penalty(self, z: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        pools = self.pools(batch)
        return mmd(z, pools) * (pools.sum(1) > 1).all()  # as in CORAL, a single row is too few
