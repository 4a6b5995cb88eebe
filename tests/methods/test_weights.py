"""DRM's weighted partners, under every objective."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dgrepro.experiments.methods import method_names

COMPOSED = [name for name in method_names("domainbed") if name.startswith("drm+") and name != "drm+t3a"]
# Settings under which every term of every objective is at work within four steps.
BUSY = {"lr": 0.05, "lr_g": 0.05, "lr_d": 0.05, "grad_penalty": 0.5, "penalty_anneal_iters": 1}


def train(method, batches):
    """Every loss, and the weights at the end."""
    losses = []
    for method.step, batch in enumerate(batches):
        losses.append(method.update(batch))
    return torch.stack(losses), dict(method.named_parameters())


def rows_of(batch, positions, anchors):
    """The same positions of each domain's block, all with weight 1."""
    picked = {n: batch.by_domain(getattr(batch, n))[:, positions].flatten(0, 1) for n in ("x", "y", "domain")}
    return replace(batch, **picked, weight=batch.weight.new_ones(len(picked["y"])), anchors=anchors)


@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in COMPOSED), ("drm+mtl", {"mtl_noise": False})]
)
def test_only_partners_with_weight_have_an_effect(name, changes, make_method, make_batch):
    weights = [[1] * 5 + [0.7, 0, 0.7, 0, 0.7], [1] * 5 + [0, 0, 0.7, 0.7, 0.7]]

    def trained(scrambled_weight):
        batches = []
        for seed in range(4):
            batch, other = make_batch(weights, 5, seed), make_batch(weights, 5, seed + 100)
            rows = batch.weight == scrambled_weight
            batch.x[rows], batch.y[rows] = other.x[rows], other.y[rows]
            batches.append(batch)
        return train(make_method(name, **BUSY, **changes), batches)

    untouched = trained(None)
    torch.testing.assert_close(trained(0), untouched, atol=1e-9, rtol=0)
    assert (trained(0.7)[0] - untouched[0]).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["irm", "vrex", "coral", "cdann", "mmd", "dann", "groupdro", "arm", "rsc"])
def test_without_any_partner_it_is_the_plain_method(name, make_method, make_batch):
    padded = [make_batch([[1] * 5 + [0] * 5] * 2, 5, seed) for seed in range(4)]
    plain = [rows_of(batch, range(5), batch.anchors) for batch in padded]

    composed = train(make_method(f"drm+{name}", **BUSY), padded)

    torch.testing.assert_close(composed, train(make_method(name, **BUSY), plain), atol=1e-9, rtol=0)


@pytest.mark.parametrize(("name", "factor"), [("irm", 4), ("vrex", 4), ("coral", 1), ("cdann", 1)])
def test_partners_of_weight_one_count_as_ordinary_rows(name, factor, make_method, make_batch):
    """Risks are divided by the anchors alone, so they double, and a penalty that squares them is fourfold."""
    batch, method = make_batch(np.ones((2, 12)), anchors=6), make_method(f"drm+{name}")
    plain = rows_of(batch, range(12), anchors=24)
    z = method.featurizer(batch.x)

    def penalty(rows):
        return (
            method.discriminator_loss(z, rows) if name == "cdann" else method.penalty(z, method.head(z), rows)
        )

    torch.testing.assert_close(batch.risk(method.head(z)), 2 * plain.risk(method.head(z)))
    torch.testing.assert_close(penalty(batch), factor * penalty(plain), atol=1e-12, rtol=0)
    assert penalty(plain).abs() > 1e-6


def test_irm_keeps_a_partner_in_its_anchors_half(make_method, make_batch):
    """With an odd number of anchors, the two would otherwise fall into different halves."""
    batch, method = make_batch([[1, 1, 1, 1, 0, 0]], anchors=3), make_method("drm+irm", domains=1)
    batch.y[:] = 0
    logits = torch.tensor([[np.log(3), 0.0]]).double().expand(6, -1)
    slope = (3 / 4 - 1) * np.log(3)

    # Even: two anchors and the partner, over two anchors. Odd: one anchor.
    assert method.penalty(None, logits, batch).item() == pytest.approx(3 / 2 * slope * slope)
