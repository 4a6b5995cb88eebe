"""DRM's stage 1. Stage 2 is any other method, fed by the balanced sampler."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgrepro.methods.base import Batch, Context, Method


class Extractor(Method):
    """Learns to tell the domain from the input and its class, which only the spurious factor allows.

    The class selects one of several linear heads. A single linear layer on features and class could not
    work, since the domain shows in whether the two agree.
    """

    fewest_domains = 2
    is_first_stage = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.head = nn.Linear(context.network.features, context.classes * context.domains)

    def predict(self, batch: Batch) -> tuple[Tensor, Tensor]:
        heads = self(batch.x).unflatten(1, (self.context.classes, self.context.domains))
        return heads.take_along_dim(batch.y[:, None, None], dim=1)[:, 0], batch.domain

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(*self.predict(batch))
