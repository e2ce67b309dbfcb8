"""This dropout draws 16 random bits for each element, in bulk.

torch draws its CPU masks one number at a time, at ten times the cost.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from polyhead.train.kernels.reference import NORM_EPSILON

LEVELS = 1 << 16


def threshold(p: float) -> tuple[int, float]:
    """Return the 16-bit level below which an element is dropped, and the scale that keeps the mean unchanged.

    The scale matches the probability that the level stands for, which is `p` rounded to 16 bits.
    """
    level = min(round(p * LEVELS), LEVELS - 1)
    return level, LEVELS / (LEVELS - level)


def generator() -> np.random.SFC64:
    """Return the generator of one mask. Its seed comes from torch, so `manual_seed` and checkpointing work as usual."""
    return np.random.SFC64(int(torch.randint(1 << 62, ())))


def keep_mask(like: Tensor, p: float) -> tuple[Tensor, float]:
    """Return a uint8 mask of the elements to keep, and their scale."""
    level, scale = threshold(p)
    if like.device.type != "cpu":
        return torch.empty_like(like, dtype=torch.uint8).bernoulli_(1 / scale), scale
    keep = generator().random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()] >= level
    # torch converts uint8 to float four times faster than it does bool.
    return torch.from_numpy(keep.view(np.uint8)).view(like.shape), scale


class _DropoutAdd(torch.autograd.Function):
    """This function computes `residual + dropout(branch)`, and saves only a mask of one byte for each element."""

    @staticmethod
    def forward(ctx: Any, branch: Tensor, residual: Tensor | None, p: float) -> Tensor:
        keep, ctx.scale = keep_mask(branch, p)
        ctx.save_for_backward(keep)
        return _masked(branch, keep, ctx.scale, residual)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _masked(grad, ctx.saved_tensors[0], ctx.scale, None), grad if ctx.needs_input_grad[1] else None, None


def _masked(x: Tensor, keep: Tensor, scale: float, plus: Tensor | None) -> Tensor:
    out = keep.to(x.dtype)
    return torch.addcmul(x.new_zeros(()) if plus is None else plus, x, out, value=scale, out=out)


def dropout_add(branch: Tensor, residual: Tensor | None, p: float) -> Tensor:
    if p == 0:
        return branch if residual is None else residual + branch
    return _DropoutAdd.apply(branch, residual, p)


def dropout_add_norm(
    branch: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, p: float, epsilon: float = NORM_EPSILON
) -> Tensor:
    return F.layer_norm(dropout_add(branch, residual, p), weight.shape, weight, bias, epsilon)
