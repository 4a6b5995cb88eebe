"""MatchDG's objectives against outputs of the authors' code, in float64."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from dgrepro.methods import Batch, Context, objective
from dgrepro.methods.matches import match_penalty, ramp
from dgrepro.models import Network

pytestmark = pytest.mark.reference

# With this network a method's inputs are its features and its logits.
PASS_THROUGH = Network(lambda channels: nn.Identity(), 0, lambda inputs, outputs: nn.Identity())


def cases(name):
    file = json.loads((Path(__file__).parents[1] / "reference" / f"robustdg_{name}.json").read_text())
    return [pytest.param(c, file["tolerance"], id=f"{name}-{i}") for i, c in enumerate(file["cases"])]


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def check(actual, expected, tolerance):
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.float64), atol=tolerance, rtol=0)


def matched_batch(logits, y):
    matches, domains, _ = logits.shape
    rows = matches * domains
    x, domain = logits.transpose(0, 1).flatten(0, 1), torch.arange(rows) // matches
    return Batch(x, torch.tensor(y).repeat(domains), domain, x.new_ones(rows), rows, domains)


@pytest.mark.parametrize(
    ("name", "case", "tolerance"),
    [pytest.param(name, *case.values, id=case.id) for name in ("mmd", "coral") for case in cases(name)],
)
def test_distribution_penalties(name, case, tolerance):
    z = leaf(case["inputs"]["features"])
    y, domain = (torch.tensor(case["inputs"][key]) for key in ("y", "domain"))
    domains = int(domain.max()) + 1
    kind = objective("robustdg", f"c-{name}" if case["hparams"]["conditional"] else name)
    method = kind(Context(PASS_THROUGH, z.shape[1], int(y.max()) + 1, domains, {}))

    penalty = method.penalty(z, Batch(z, y, domain, z.new_ones(len(z)), len(z), domains))

    check(penalty, case["expected"]["penalty"], tolerance)
    check(torch.autograd.grad(penalty, z)[0], case["expected"]["grad"]["features"], tolerance)


@pytest.mark.parametrize(("case", "tolerance"), cases("match_penalty"))
def test_match_objective(case, tolerance):
    hparams, expected, logits = case["hparams"], case["expected"], leaf(case["inputs"]["logits"])
    batch = matched_batch(logits, case["inputs"]["y"])
    penalty = match_penalty(batch.by_domain(batch.x), hparams["pos_metric"])
    check(penalty, expected["penalty"], tolerance)
    check(batch.risk(batch.x), expected["cross_entropy"], tolerance)

    for epoch, wanted in enumerate(expected["loss_by_epoch"]):
        restarted = hparams["match_flag"] and epoch >= hparams["match_interrupt"]
        start = hparams["penalty_s"] + restarted * hparams["match_interrupt"]
        loss = batch.risk(batch.x) + hparams["penalty_ws"] * ramp(epoch, hparams["epochs"], start) * penalty
        check(loss, wanted, tolerance)
        if (hparams["pos_metric"], start) == ("l2", -1):  # the setting that every table uses
            for name in ("randmatch", "perfmatch"):
                own = {"match_weight": hparams["penalty_ws"]}
                context = Context(PASS_THROUGH, 0, 0, batch.domains, own, "robustdg", hparams["epochs"])
                method = objective("robustdg", name)(context)
                method.epoch = epoch
                check(method.loss(batch), wanted, tolerance)
    check(torch.autograd.grad(loss, logits)[0], expected["grad"]["logits"], tolerance)
