# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""A convolution's bias, ReLU and group norm as one GPU kernel, with a second for their gradients.

torch's group norm takes neither bfloat16 under autocast nor the channels last, so each block would cross the
card's memory about ten times. Here a program holds one group of one image in its registers, in float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_MOST = 2**14  # values of a group, with padding; more would not stay in registers


def block(x: Tensor, convolution: nn.Conv2d, norm: nn.GroupNorm, pooled: bool) -> Tensor:
    """``norm(relu(convolution(x)))``. If ``pooled``, its mean over the pixels, as [image, channel]."""
    y = torch.conv2d(x, convolution.weight, None, convolution.stride, convolution.padding)
    pixels, channels = y.shape[2] * y.shape[3], y.shape[1]
    width = channels // norm.num_groups
    rows, columns = triton.next_power_of_2(pixels), triton.next_power_of_2(width)
    if rows * columns > _MOST:
        y = norm(convolution(x).relu())
        return y.mean((2, 3)) if pooled else y
    shape = pixels, channels, width, rows, columns, norm.eps, pooled
    launch = (len(y) * norm.num_groups,), shape, max(1, rows * columns // 1024)
    y = y.contiguous(memory_format=torch.channels_last)
    return _Block.apply(y, convolution.bias, norm.weight, norm.bias, launch)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, scale: Tensor, shift: Tensor, launch: Any) -> Tensor:
        grid, shape, warps = ctx.launch = launch
        ctx.save_for_backward(x, bias, scale)
        y = bias.new_empty(x.shape[:2]) if shape[-1] else torch.empty_like(x)
        _forward[grid](x, bias, scale, shift, y, *shape, num_warps=warps)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, bias, scale), (grid, shape, warps) = ctx.saved_tensors, ctx.launch
        dy = dy.contiguous() if shape[-1] else dy.contiguous(memory_format=torch.channels_last)
        # Each image has its own sums, since adding them up atomically would not be repeatable.
        dx, sums = torch.empty_like(x), bias.new_empty(len(x), 3, len(bias))
        _backward[grid](x, bias, scale, dy, dx, sums, *shape, num_warps=warps)
        return dx, *sums.sum(0), None


@triton.jit
def _group(X, Bias, pixels, channels, width, rows: tl.constexpr, columns: tl.constexpr, eps):
    """This program's values as [pixel, channel], after the ReLU and standardised, and where they lie."""
    image = (tl.program_id(0) // (channels // width)).to(tl.int64)
    channel = tl.program_id(0) % (channels // width) * width + tl.arange(0, columns)
    real = tl.arange(0, columns) < width
    inside = (tl.arange(0, rows) < pixels)[:, None] & real[None, :]
    at = image * pixels * channels + (tl.arange(0, rows)[:, None] * channels + channel[None, :])
    x = tl.load(X + at, inside, 0).to(tl.float32) + tl.load(Bias + channel, real, 0)[None, :]
    off = (x <= 0) | ~inside  # a NaN stays, so that a run is seen to diverge
    x = tl.where(off, 0, x)
    centred = tl.where(inside, x - tl.sum(x) / (pixels * width), 0)
    inverse = tl.rsqrt(tl.sum(centred * centred) / (pixels * width) + eps)
    return centred * inverse, inverse, off, image, channel, real, at, inside


@triton.jit
def _forward(
    X, Bias, Scale, Shift, Y,
    pixels: tl.constexpr, channels: tl.constexpr, width: tl.constexpr,
    rows: tl.constexpr, columns: tl.constexpr, eps: tl.constexpr, pooled: tl.constexpr,
):  # fmt: skip
    z, _, _, image, channel, real, at, inside = _group(X, Bias, pixels, channels, width, rows, columns, eps)
    scale, shift = tl.load(Scale + channel, real, 0), tl.load(Shift + channel, real, 0)
    if pooled:
        tl.store(Y + image * channels + channel, tl.sum(z, 0) / pixels * scale + shift, real)
    else:
        tl.store(Y + at, z * scale[None, :] + shift[None, :], inside)


@triton.jit
def _backward(
    X, Bias, Scale, Dy, Dx, Sums,
    pixels: tl.constexpr, channels: tl.constexpr, width: tl.constexpr,
    rows: tl.constexpr, columns: tl.constexpr, eps: tl.constexpr, pooled: tl.constexpr,
):  # fmt: skip
    z, inverse, off, image, channel, real, at, inside = _group(
        X, Bias, pixels, channels, width, rows, columns, eps
    )
    if pooled:
        dy = tl.where(inside, tl.load(Dy + image * channels + channel, real, 0)[None, :] / pixels, 0)
    else:
        dy = tl.load(Dy + at, inside, 0).to(tl.float32)
    scale, dscale, dshift = tl.load(Scale + channel, real, 0), tl.sum(dy * z, 0), tl.sum(dy, 0)
    mean, along = tl.sum(dshift * scale) / (pixels * width), tl.sum(dscale * scale) / (pixels * width)
    dx = tl.where(off, 0, (dy * scale[None, :] - mean - z * along) * inverse)
    tl.store(Dx + at, dx, inside)
    sums = Sums + image * 3 * channels + channel
    tl.store(sums, tl.sum(dx, 0), real)
    tl.store(sums + channels, dscale, real)
    tl.store(sums + 2 * channels, dshift, real)
