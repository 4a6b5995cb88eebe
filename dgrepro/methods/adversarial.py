"""Methods whose features must fool a domain discriminator."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from dgrepro.methods.base import Batch, Context, Method


class DANN(Method):
    """The discriminator and the classifier take turns, a step at a time (Ganin et al., 2016)."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        hidden = [self.hparams["mlp_width"]] * (self.hparams["mlp_depth"] - 1)
        widths = [context.network.features, *hidden, context.domains]
        self.discriminator = mlp(widths, self.hparams["mlp_dropout"])

    def make_optimizers(self) -> dict[str, Optimizer]:
        classifier = [*self.featurizer.parameters(), *self.head.parameters()]
        known = set(classifier)
        sides = {"g": classifier, "d": [p for p in self.parameters() if p not in known]}
        return {
            side: self.optimizer(
                weights,
                lr=self.hparams[f"lr_{side}"],
                weight_decay=self.hparams[f"weight_decay_{side}"],
                betas=(float(self.hparams["beta1"]), 0.9),
            )
            for side, weights in sides.items()
        }

    def shown(self, z: Tensor, batch: Batch) -> Tensor:
        """What the discriminator sees."""
        return z

    def average(self, losses: Tensor, batch: Batch) -> Tensor:
        return batch.mean(losses)

    def discriminator_loss(self, z: Tensor, batch: Batch) -> Tensor:
        u = self.shown(z, batch)
        if self.hparams["grad_penalty"]:
            u.requires_grad_()
        losses = cross_entropy(self.discriminator(u), batch.domain, reduction="none")
        loss = self.average(losses, batch)
        if not self.hparams["grad_penalty"]:
            return loss
        (slope,) = torch.autograd.grad(losses.sum(), u, create_graph=True)
        return loss + self.hparams["grad_penalty"] * batch.mean(slope.square().sum(1))

    def update(self, batch: Batch) -> Tensor:
        turns = self.hparams["d_steps_per_g_step"]
        if (self.step + 1) % (turns + 1) < turns:
            with torch.no_grad():
                z = self.featurizer(batch.x)
            return self.descend(self.discriminator_loss(z, batch), "d")
        z = self.featurizer(batch.x)
        confusion = self.discriminator_loss(z, batch)
        return self.descend(batch.risk(self.head(z)) - self.hparams["lambda"] * confusion, "g")


class CDANN(DANN):
    """The discriminator is also told the class, and all classes count equally (Li, Tian et al., 2018)."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.embedding = nn.Embedding(context.classes, context.network.features)

    def shown(self, z: Tensor, batch: Batch) -> Tensor:
        return z + self.embedding(batch.y)

    def average(self, losses: Tensor, batch: Batch) -> Tensor:
        counts = ((batch.y[:, None] == batch.y) * batch.weight).sum(1)
        # The published code counts classes up to the largest label in the batch.
        classes = (batch.y * (batch.weight > 0)).max() + 1
        return (losses * batch.weight / counts.clamp_min(1e-12)).sum() / classes


def mlp(widths: list[int], dropout: float = 0.0) -> nn.Sequential:
    """Linear layers from each width to the next, with dropout and ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.Dropout(dropout), nn.ReLU()]
    return nn.Sequential(*layers[:-2])
