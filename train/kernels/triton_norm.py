"""These Triton kernels fuse dropout, the residual sum and layer normalisation into one pass over memory each way."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from polyhead.train.kernels.compile_cache import launch
from polyhead.train.kernels.dropout import threshold
from polyhead.train.kernels.reference import NORM_EPSILON
from polyhead.train.kernels.triton_random import draw_seed

# Each program of the backward pass sums the weight's and the bias's gradients over its share of the rows.
PROGRAMS = 1024
WARPS = 4


@triton.jit
def _halves(bits: tl.tensor) -> tl.tensor:
    return tl.interleave(bits & 0xFFFF, (bits >> 16) & 0xFFFF)


@triton.jit
def _drop(
    x: tl.tensor,
    Seed: tl.tensor,
    row: tl.tensor,
    scale: tl.tensor,
    LEVEL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Apply dropout, with one Philox call for eight elements.

    The mask is a function of the seed and the position, so it is never stored.
    """
    if LEVEL > 0:
        a, b, c, d = tl.randint4x(tl.load(Seed), row * (BLOCK // 8) + tl.arange(0, BLOCK // 8))
        x = tl.where(_halves(tl.interleave(tl.interleave(a, b), tl.interleave(c, d))) >= LEVEL, x * scale, 0.0)
    return x


# fmt: off
@triton.jit
def _forward(
    Branch: tl.tensor, Residual: tl.tensor, Weight: tl.tensor, Bias: tl.tensor, Sum: tl.tensor, Out: tl.tensor,
    Seed: tl.tensor, scale: tl.tensor, epsilon: tl.tensor, LEVEL: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    at, inside = row.to(tl.int64) * WIDTH + lanes, lanes < WIDTH
    x = _drop(tl.load(Branch + at, inside, other=0.0).to(tl.float32), Seed, row, scale, LEVEL, BLOCK)
    x += tl.load(Residual + at, inside, other=0.0).to(tl.float32)
    tl.store(Sum + at, x.to(Sum.dtype.element_ty), inside)
    x = tl.where(inside, x - tl.sum(x) / WIDTH, 0.0)
    x *= tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon)
    out = x * tl.load(Weight + lanes, inside).to(tl.float32) + tl.load(Bias + lanes, inside).to(tl.float32)
    tl.store(Out + at, out.to(Out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["rows"])
def _backward(
    Grad: tl.tensor, Sum: tl.tensor, Weight: tl.tensor, DBranch: tl.tensor, DResidual: tl.tensor, Partial: tl.tensor,
    Seed: tl.tensor, rows: tl.tensor, scale: tl.tensor, epsilon: tl.tensor, LEVEL: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    lanes = tl.arange(0, BLOCK)
    inside = lanes < WIDTH
    weight = tl.load(Weight + lanes, inside, other=0.0).to(tl.float32)
    d_weight = tl.zeros([BLOCK], tl.float32)
    d_bias = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * WIDTH + lanes
        x = tl.load(Sum + at, inside, other=0.0).to(tl.float32)
        grad = tl.load(Grad + at, inside, other=0.0).to(tl.float32)
        x = tl.where(inside, x - tl.sum(x) / WIDTH, 0.0)
        inverse = tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon)
        x *= inverse
        d_weight += grad * x
        d_bias += grad
        grad *= weight
        dx = (grad - tl.sum(grad) / WIDTH - x * (tl.sum(grad * x) / WIDTH)) * inverse
        tl.store(DResidual + at, dx.to(DResidual.dtype.element_ty), inside)
        tl.store(DBranch + at, _drop(dx, Seed, row, scale, LEVEL, BLOCK).to(DBranch.dtype.element_ty), inside)
    tl.store(Partial + tl.program_id(0) * 2 * WIDTH + lanes, d_weight, inside)
    tl.store(Partial + (tl.program_id(0) * 2 + 1) * WIDTH + lanes, d_bias, inside)
# fmt: on


def _constants(width: int, p: float, epsilon: float) -> tuple[float, float, int, int, int]:
    level, scale = threshold(p)
    return scale, epsilon, level, width, max(16, triton.next_power_of_2(width))


class _DropoutAddNorm(torch.autograd.Function):
    """This function computes `layer_norm(residual + dropout(branch))`, and saves the sum but no mask."""

    @staticmethod
    def forward(
        ctx: Any, branch: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, p: float, epsilon: float
    ) -> Tensor:
        branch, residual = branch.contiguous(), residual.contiguous()
        total, out = torch.empty_like(branch), torch.empty_like(branch)
        ctx.seed, ctx.constants = draw_seed(branch.device, p), _constants(len(weight), p, epsilon)
        tensors = branch, residual, weight, bias, total, out, ctx.seed
        launch(_forward[(len(branch),)], *tensors, *ctx.constants, num_warps=WARPS)
        ctx.save_for_backward(total, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        total, weight = ctx.saved_tensors
        d_branch, d_residual = torch.empty_like(total), torch.empty_like(total)
        partial = total.new_empty(min(PROGRAMS, len(total)), 2, len(weight), dtype=torch.float32)
        tensors = grad.contiguous(), total, weight, d_branch, d_residual, partial, ctx.seed
        launch(_backward[(len(partial),)], *tensors, len(total), *ctx.constants, num_warps=WARPS)
        return d_branch, d_residual, *partial.sum(0).to(weight.dtype), None, None


def dropout_add_norm(
    branch: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, p: float, epsilon: float = NORM_EPSILON
) -> Tensor:
    return _DropoutAddNorm.apply(branch, residual, weight, bias, p, epsilon)
