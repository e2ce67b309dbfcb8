"""This kernel computes the ReLU feed-forward network, saving one hidden activation and no dropout mask."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from polyhead.train.kernels.dropout import keep_mask

# A gate takes (grad, hidden), zeroes `grad` in place wherever `hidden` is zero, and returns the sum of its rows.
Gate = Callable[[Tensor, Tensor], Tensor]


def _gate(grad: Tensor, hidden: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward.grad_input(grad, hidden, 0, grad_input=grad).sum(0)


class _FeedForward(torch.autograd.Function):
    """This function computes both linear maps, the ReLU and dropout, with a backward pass of its own.

    An inactive unit and a dropped one are both zero, so `hidden > 0` is the whole backward mask. Dropout's scale is
    folded into the matrix products.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float, gate: Gate) -> Tensor:
        hidden = torch._addmm_activation(b1, x, w1.T)  # on a GPU the ReLU is part of the product's kernel
        ctx.scale, ctx.gate = 1.0, gate
        if p > 0:
            keep, ctx.scale = keep_mask(hidden, p)
            hidden.mul_(keep)
        ctx.save_for_backward(x, w1, w2, hidden)
        return torch.addmm(b2, hidden, w2.T, alpha=ctx.scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w1, w2, hidden = ctx.saved_tensors
        grad_w2 = scaled_product(grad.T, hidden, ctx.scale)
        inner = scaled_product(grad, w2, ctx.scale)
        grad_b1 = ctx.gate(inner, hidden)
        return inner @ w1, inner.T @ x, grad_b1, grad_w2, grad.sum(0), None, None


def scaled_product(a: Tensor, b: Tensor, scale: float) -> Tensor:
    """Return `scale * (a @ b)` without a separate pass for the scale."""
    return a.new_empty(len(a), b.shape[1]).addmm_(a, b, beta=0, alpha=scale)


def feed_forward(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float, gate: Gate = _gate) -> Tensor:
    return _FeedForward.apply(x, w1, b1, w2, b2, p, gate)
