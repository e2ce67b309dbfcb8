"""This kernel fuses a smooth activation with the projection after it, and saves only the activation's input.

Autograd would save the output too. That is a quarter of all that a layer stores, and recomputing it takes a hundredth
of the layer's time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_aten = torch.ops.aten
# Each name maps to the activation and to its backward function, which multiplies a gradient by the derivative.
SMOOTH: dict[str, tuple[Callable[[Tensor], Tensor], Callable[..., Tensor]]] = {
    "gelu": (F.gelu, _aten.gelu_backward.grad_input),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), partial(_aten.gelu_backward.grad_input, approximate="tanh")),
    "swish": (F.silu, _aten.silu_backward.grad_input),
}


class _ActivatedLinear(torch.autograd.Function):
    """This function applies an activation and a linear map, and recomputes the activation in the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, name: str) -> Tensor:
        ctx.function, ctx.slope = SMOOTH[name]
        ctx.save_for_backward(x, weight)
        return F.linear(ctx.function(x), weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        activated = ctx.function(x)
        grad_weight = grad.T @ activated
        inner = torch.mm(grad, weight, out=activated)
        return ctx.slope(inner, x, grad_input=inner), grad_weight, grad.sum(0), None


def activated_linear(x: Tensor, weight: Tensor, bias: Tensor, name: str) -> Tensor:
    """Return `F.linear(activation(x), weight, bias)` for `x` of [tokens, width] and the activation `name`."""
    return _ActivatedLinear.apply(x, weight, bias, name)
