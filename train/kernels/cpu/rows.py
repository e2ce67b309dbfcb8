"""This module wraps `rows.c`: dropout, layer normalisation and rotary positions."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from polyhead.train.kernels import dropout, reference
from polyhead.train.kernels.cpu.attention import with_adjacent_heads
from polyhead.train.kernels.cpu.library import call, takes


def random_bits(count: int) -> Tensor:
    """Return 16 random bits for each of `count` elements: those from which the portable kernel would make its mask."""
    state = torch.from_numpy(dropout.generator().state["state"]["state"])
    call("draw", len(bits := torch.empty(-(-count // 4), dtype=torch.int64)), state, bits)
    return bits


class _DropoutAdd(torch.autograd.Function):
    """This function computes `residual + dropout(branch)`, with the same mask as the portable kernel."""

    @staticmethod
    def forward(ctx: Any, branch: Tensor, residual: Tensor | None, p: float) -> Tensor:
        bits, ctx.level = random_bits(branch.numel()), dropout.threshold(p)[0]
        ctx.save_for_backward(bits)
        return _dropped(branch, bits, ctx.level, None if residual is None else residual.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _dropped(grad, ctx.saved_tensors[0], ctx.level, None), grad if ctx.needs_input_grad[1] else None, None


def _dropped(x: Tensor, bits: Tensor | None, level: int, plus: Tensor | None, gate: Tensor | None = None) -> Tensor:
    out = x.new_empty(x.shape)
    call("drop", x.numel(), x.contiguous(), bits, level, gate, plus, out, x.dtype == torch.bfloat16)
    return out


class ReluDropout(torch.autograd.Function):
    """This function overwrites a contiguous `x` with `dropout(relu(x))`, whose zeros are the backward pass's mask."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float) -> Tensor:
        bits, ctx.level = random_bits(x.numel()) if p else None, dropout.threshold(p)[0]
        call("drop", x.numel(), x, bits, ctx.level, x, None, x, x.dtype == torch.bfloat16)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _dropped(grad, None, ctx.level, None, *ctx.saved_tensors), None


def dropout_add(branch: Tensor, residual: Tensor | None, p: float) -> Tensor:
    agree = residual is None or (residual.shape, residual.dtype) == (branch.shape, branch.dtype)
    if p and agree and takes(branch, also=torch.bfloat16):
        return _DropoutAdd.apply(branch, residual, p)
    return dropout.dropout_add(branch, residual, p)


class _Norm(torch.autograd.Function):
    """This function computes layer normalisation, and saves each row's mean and deviation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        x, weight, rows = x.contiguous(), weight.float().contiguous(), x.numel() // len(weight)
        out, moments, bf16 = torch.empty_like(x), weight.new_empty(rows, 2), x.dtype == torch.bfloat16
        call("norm", rows, len(weight), x, weight, bias.float().contiguous(), float(epsilon), out, moments, bf16)
        ctx.save_for_backward(x, weight, moments)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, moments = ctx.saved_tensors
        width, dx, bf16 = x.shape[-1], torch.empty_like(x), x.dtype == torch.bfloat16
        sums, shares = weight.new_empty(2, width), weight.new_empty(torch.get_num_threads(), 2, width)
        call("norm_backward", len(moments), width, grad.contiguous(), x, weight, moments, dx, sums, shares, bf16)
        return dx, *sums.to(x.dtype).unbind(), None


def norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = reference.NORM_EPSILON) -> Tensor:
    if takes(x, weight, bias, also=torch.bfloat16) and x.shape[-1:] == weight.shape == bias.shape:
        return _Norm.apply(x, weight, bias, epsilon)
    return reference.norm(x, weight, bias, epsilon)


def dropout_add_norm(
    branch: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, p: float, epsilon: float = reference.NORM_EPSILON
) -> Tensor:
    return norm(dropout_add(branch, residual, p), weight, bias, epsilon)


@cache
def _table(length: int, width: int, base: float) -> Tensor:
    """Return the cosines and signed sines of the first `length` positions, as `rotate` in rows.c reads them."""
    with torch.inference_mode(False):
        angles = reference.rotary_angles(torch.arange(length), width, base, torch.float32)
        pairs = (angles.cos(), angles.cos()), (-angles.sin(), angles.sin())
        return torch.stack([torch.stack(pair, 2).flatten(1) for pair in pairs], 1)


class _Rotate(torch.autograd.Function):
    """This function applies rotary positions. Its backward pass rotates the gradient the other way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        ctx.places = positions, table
        return _rotated(x, positions, table, 1.0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        positions, table = ctx.places
        return _rotated(grad, positions, table, -1.0), None, None


def _rotated(x: Tensor, positions: Tensor, table: Tensor, sign: float) -> Tensor:
    x, out = with_adjacent_heads(x), x.new_empty(x.shape)
    call("rotate", *x.shape, x, x.stride(0), positions, table, sign, out)
    return out


def rotate(x: Tensor, positions: Tensor, base: float) -> Tensor:
    if takes(x) and positions.dtype == torch.int32 and positions.shape == x.shape[:1]:
        places = positions.numpy()
        if places.min() >= 0:
            return _Rotate.apply(
                x, positions.contiguous(), _table(1 << int(places.max()).bit_length(), x.shape[2], base)
            )
    return reference.rotate(x, positions, base)
