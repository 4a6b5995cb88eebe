"""The distribution-matching baselines of MatchDG's code, which train on pooled batches."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from dgrepro.methods.base import Batch, Context, Method
from dgrepro.methods.distances import coral, mmd


class PooledERM(Method):
    """A control that the papers lack: the same batches as the methods below, and no penalty."""

    sampler = "pooled"


class MMD(PooledERM):
    """Cross-entropy plus a distance between the domains' features."""

    conditional = False

    def distance(self, z: Tensor, members: Tensor) -> Tensor:
        return mmd(z, members)

    def penalty(self, z: Tensor, batch: Batch) -> Tensor:
        members = batch.members()
        if self.conditional:  # a distance for each class, summed
            members = members * (
                batch.y == torch.arange(self.context.classes, device=z.device)[:, None, None]
            )
        return self.distance(z, members).sum()

    def loss(self, batch: Batch) -> Tensor:
        z = self.featurizer(batch.x)
        return batch.risk(self.head(z)) + self.hparams["penalty_weight"] * self.penalty(z, batch)


class CORAL(MMD):
    def distance(self, z: Tensor, members: Tensor) -> Tensor:
        return coral(z, members)


class ConditionalMMD(MMD):
    conditional = True


class ConditionalCORAL(CORAL):
    conditional = True


class DANN(PooledERM):
    """A domain discriminator and the classifier take turns, a whole epoch at a time."""

    fewest_domains = 2
    conditional = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.discriminator = context.network.head(context.network.features, context.domains)
        self.embedding = nn.Embedding(context.classes, context.network.features)

    def make_optimizers(self) -> dict[str, Optimizer]:
        sides = {"main": (self.featurizer, self.head), "discriminator": (self.discriminator, self.embedding)}
        return {
            name: self.optimizer(nn.ModuleList(modules).parameters(), momentum=0.0, nesterov=False)
            for name, modules in sides.items()
        }

    def discriminator_loss(self, z: Tensor, batch: Batch) -> Tensor:
        u = z + self.embedding(batch.y) if self.conditional else z
        logits = self.discriminator(u)
        # An indexing slip in the authors' code sums each row's probabilities over the whole batch's domain
        # labels. With two domains that multiplies the intended penalty by the squared gap in their counts.
        total = (logits.softmax(1) @ batch.members().sum(1)).sum()
        (slope,) = torch.autograd.grad(total, u, create_graph=True)
        return (
            cross_entropy(logits, batch.domain) + self.hparams["grad_penalty"] * slope.square().sum(1).mean()
        )

    def update(self, batch: Batch) -> Tensor:
        z = self.featurizer(batch.x)
        confusion = self.discriminator_loss(z, batch)
        turns = self.hparams["discriminator_epochs"]
        if self.epoch % (turns + 1) < turns:
            return self.descend(confusion, "discriminator")
        return self.descend(batch.risk(self.head(z)) - self.hparams["penalty_weight"] * confusion)


class ConditionalDANN(DANN):
    conditional = True
