"""The fused kernels against torch's own layers in float64. Without a card, Triton's interpreter runs them."""

import os
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from torch import nn

from dgrepro.models import fused
from dgrepro.models.registry import network
from dgrepro.spec import Part
from dgrepro.training import device as devices

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda:0")
# The published sizes; and one whose groups and sides are no powers of two, with scaled inputs.
PUBLISHED, LAPTOP = ({"width": 64}, (2, 28, 28)), ({"width": 16}, (2, 14, 14))
ODD = {"width": 24, "scaling": "imagenet"}, (3, 9, 7)
TOO_LARGE = {"width": 64}, (1, 48, 48)  # in its first block only


def errors(options, shape, device, rows=2, bfloat16=False, run=fused.features):
    """The relative error of the features, and the largest of any gradient."""
    torch.manual_seed(0)
    body = network(Part("mnist-cnn", options)).featurizer(shape[0])
    for norm in (layer for layer in body.modules() if isinstance(layer, nn.GroupNorm)):
        nn.init.normal_(norm.weight, 1, 0.5), nn.init.normal_(norm.bias)
    x, slope = torch.rand(rows, *shape), torch.randn(rows, 2 * options["width"])

    def computed(run, body, x):
        with torch.autocast(x.device.type, torch.bfloat16, bfloat16 and x.is_cuda):
            z = run(body, x.requires_grad_())
        gradients = torch.autograd.grad(z, [x, *body.parameters()], slope.to(z))
        return [tensor.detach().cpu().double() for tensor in (z, *gradients)]

    exact = computed(nn.Module.__call__, deepcopy(body).double(), x.double())
    with torch.backends.cudnn.flags(True, allow_tf32=False):
        found = computed(run, body.to(device, memory_format=torch.channels_last), x.to(device))
    first, *rest = (float((a - b).norm() / b.norm()) for a, b in zip(found, exact, strict=True))
    return first, torch.tensor(rest).max().item()


def test_the_interpreted_kernels_give_torchs_features_and_gradients():
    pytest.importorskip("triton")
    code = "from tests.training.test_fused import *; print(*errors(*ODD, 'cpu'), *errors(*LAPTOP, 'cpu'))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}
    )
    assert [float(error) < 1e-4 for error in printed.split()] == [True] * 4


def test_where_triton_fails_one_line_says_so(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "dgrepro.models.kernels", None)
    assert not fused.works_on.__wrapped__(CUDA)
    assert capsys.readouterr().err.count("\n") == 1


@needs_cuda
@pytest.mark.parametrize("case", [PUBLISHED, LAPTOP, ODD, TOO_LARGE])
def test_on_cuda_they_give_torchs_features_and_gradients(case):
    features, gradients = errors(*case, CUDA, rows=5)
    assert features < 1e-5
    assert gradients < 3e-3  # rounding can put a value on the other side of a ReLU


@needs_cuda
def test_on_cuda_in_bfloat16_they_are_as_exact_as_torchs_layers():
    ours, torchs = (errors(*PUBLISHED, CUDA, 16, True, run) for run in (fused.features, nn.Module.__call__))
    assert ours[0] < 1.5 * torchs[0]
    assert ours[1] < 1.5 * torchs[1]


@needs_cuda
def test_on_cuda_a_nan_comes_through_and_hooks_can_be_had():
    featurizer = devices.tuned_network(Part("mnist-cnn", {"width": 16}), "float32", CUDA, True).featurizer(2)
    x, calls = torch.rand(2, *LAPTOP[1], device=CUDA), []
    x[0, 0, 3, 3] = torch.nan
    featurizer.to(CUDA).body[2].register_forward_hook(lambda *_: calls.append(1))
    with devices.layer_by_layer(featurizer):
        featurizer(x)
    assert featurizer(x).isnan().all(1).tolist() == [True, False]
    assert calls == [1]
