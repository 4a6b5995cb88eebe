"""Methods that step on one domain and then look at another."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from dgrepro.methods.base import Batch, Method
from dgrepro.methods.draws import Pairs, ring

Rows = TypeVar("Rows")


class MLDG(Method):
    """A step on one domain should also help in the next, to first order (Li, Yang et al., 2018)."""

    def draw(self, batch: Batch) -> Pairs:
        return ring(batch.domains, self.rng)

    def update(self, batch: Batch) -> Tensor:
        episodes = [(batch.of_domain(i), batch.of_domain(j)) for i, j in self.draw(batch)]
        return meta_step(self, "main", self.loss, episodes, self.hparams["mldg_beta"])


def meta_step(
    method: Method,
    name: str,
    risk: Callable[[Rows], Tensor],
    episodes: Sequence[tuple[Rows, Rows]],
    beta: float,
) -> Tensor:
    """One step of the named optimizer on MLDG's objective, which is returned.

    An episode gives its first risk, plus ``beta`` times its second after a trial step on the first. The sum
    is divided by the number of domains.
    """
    weights, adam = method.trained(name), method.optimizers[name].defaults
    start = [w.detach().clone() for w in weights]
    totals, losses = [torch.zeros_like(w) for w in weights], []
    for train, test in episodes:
        before = risk(train)
        gradients = torch.autograd.grad(before, weights, materialize_grads=True)
        with torch.no_grad():
            for w, total, gradient in zip(weights, totals, gradients, strict=True):
                total.add_(gradient)
                # The first step of a fresh Adam, whose moments are the gradient and its square.
                decayed = gradient.add(w, alpha=adam["weight_decay"])
                w.addcdiv_(decayed, decayed.abs().add_(adam["eps"]), value=-adam["lr"])
        after = risk(test)
        gradients = torch.autograd.grad(after, weights, materialize_grads=True)
        with torch.no_grad():
            for w, saved, total, gradient in zip(weights, start, totals, gradients, strict=True):
                total.add_(gradient, alpha=beta)
                w.copy_(saved)
            losses.append(before + beta * after)
    method.follow([total.div_(method.context.domains) for total in totals], name)
    return torch.stack(losses).sum() / method.context.domains
