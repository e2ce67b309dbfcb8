"""This module wraps `linear.c`, for linear layers, the ReLU feed-forward network and Muon's products."""

from ctypes import Structure, c_float, c_long, c_void_p
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from polyhead.train.kernels import dropout, reference
from polyhead.train.kernels import feed_forward as portable
from polyhead.train.kernels.cpu.library import address, call, takes
from polyhead.train.kernels.cpu.rows import ReluDropout, random_bits

# torch's BLAS is Intel's. It is tuned for large matrices on Intel's CPUs, and uses no AVX-512 on others.
_LARGEST_ON_INTEL = 1 << 18


class _Job(Structure):
    """This mirrors the C structure that describes one product."""

    _fields_ = [
        *((name, c_long) for name in ("count", "m", "n", "k", "a_transposed", "b_transposed", "relu", "level")),
        *((name, c_void_p) for name in ("a", "b", "c", "bias", "bits", "gate", "sums", "plus")),
        *((name, c_float) for name in ("alpha", "beta")),
    ]


def _forward(x: Tensor, weight: Tensor, bias: Tensor, relu: bool = False, p: float = 0.0) -> Tensor:
    out = x.new_empty(len(x), len(weight))
    bits = random_bits(out.numel()) if p else None
    places = map(address, (x, weight, out, bias, bits))
    call("multiply", _Job(1, *out.shape, x.shape[1], False, True, relu, dropout.threshold(p)[0], *places))
    return out


def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, gate: Tensor | None = None, p: float = 0.0, *, trains: bool
) -> tuple[Tensor, Any, Any]:
    """Return the gradient of the input, and if the layer `trains` those of the weight and the bias.

    `gate` is what a ReLU and dropout of `p` put out.
    """
    grad, dx = grad.contiguous(), torch.empty_like(x)
    places = map(address, (grad, weight, dx, None, None, gate))
    call("multiply", _Job(1, *x.shape, len(weight), False, False, False, dropout.threshold(p)[0], *places))
    if not trains:
        return dx, None, None
    dweight, dbias = torch.empty_like(weight), x.new_empty(len(weight))
    places = map(address, (grad, x, dweight, None, None, None, dbias))
    call("multiply", _Job(1, *weight.shape, len(x), True, False, False, 0, *places))
    return dx, dweight, dbias


class _Linear(torch.autograd.Function):
    """This function computes a linear layer."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _forward(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return _backward(grad, *ctx.saved_tensors, trains=any(ctx.needs_input_grad[1:]))


class _FeedForward(torch.autograd.Function):
    """This function computes the ReLU feed-forward network, with the same dropout mask as the portable kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float) -> Tensor:
        hidden, ctx.p = _forward(x, w1, b1, True, p), p
        ctx.save_for_backward(x, w1, w2, hidden)
        return _forward(hidden, w2, b2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w1, w2, hidden = ctx.saved_tensors
        inner, *second = _backward(grad, hidden, w2, hidden, ctx.p, trains=any(ctx.needs_input_grad[3:]))
        return *_backward(inner, x, w1, trains=any(ctx.needs_input_grad[1:3])), *second, None


@cache
def _pays(elements: int) -> bool:
    """Return whether the C code is to multiply by a matrix of this size, in place of torch."""
    return elements <= _LARGEST_ON_INTEL or not call("is_intel")


def _fits(inputs: int, weight: Tensor, bias: Tensor) -> bool:
    """Return whether the C code can take this layer. It would read past the end of tensors that disagree."""
    agree = takes(weight, bias) and bias.dim() == 1 and weight.shape == (len(bias), inputs)
    return agree and weight.is_contiguous() and bias.is_contiguous() and _pays(weight.numel())


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if x.dim() == 2 and takes(x) and _fits(x.shape[1], weight, bias):
        return _Linear.apply(x.contiguous(), weight, bias)
    return F.linear(x, weight, bias)


def feed_forward(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float) -> Tensor:
    if x.dim() == 2 and takes(x) and _fits(x.shape[1], w1, b1) and _fits(len(w1), w2, b2):
        return _FeedForward.apply(x.contiguous(), w1, b1, w2, b2, p)
    if x.dim() == 2 and x.dtype == torch.bfloat16 and takes(b1, also=x.dtype):
        return F.linear(ReluDropout.apply(F.linear(x, w1, b1), p), w2, b2)  # torch's products are the faster in bf16
    return portable.feed_forward(x, w1, b1, w2, b2, p)


def products(a: Tensor, b: Tensor, plus: Tensor | None = None, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    shape = len(a), a.shape[1], b.shape[2]
    fits = takes(a, a.mT, b) and (len(a), a.shape[2]) == b.shape[:2] and not (a.requires_grad or b.requires_grad)
    if fits and (plus is None or (takes(plus) and plus.shape == shape)) and _pays(b[0].numel()):
        transposed = [not x.is_contiguous() for x in (a, b)]
        left, right = (x.mT.contiguous() if is_turned else x for x, is_turned in zip((a, b), transposed, strict=True))
        out, plus = a.new_empty(shape), None if plus is None else plus.contiguous()
        places = map(address, (left, right, out, None, None, None, None, plus))
        call("multiply", _Job(*shape, a.shape[2], *transposed, False, 0, *places, alpha, beta))
        return out
    return reference.products(a, b, plus, alpha=alpha, beta=beta)
