"""Methods that penalise a distance between distributions of features."""

from torch import Tensor

from dgrepro.methods.base import Batch, Penalised
from dgrepro.methods.distances import coral, mmd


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
