"""This module wraps `loss.c`, which fuses the output projection with label-smoothed cross-entropy."""

from ctypes import Structure, c_double, c_long, c_void_p
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE
from polyhead.train.kernels import loss
from polyhead.train.kernels.cpu.library import address, call, takes


class _Job(Structure):
    """This mirrors the C structure that describes one call."""

    _fields_ = [
        *(("tokens", c_long), ("width", c_long), ("vocabulary", c_long), ("smoothing", c_double)),
        *(
            (name, c_void_p)
            for name in ("x", "weight", "bias", "labels", "losses", "dx", "dweight", "dbias", "scratch")
        ),
    ]


class _Loss(torch.autograd.Function):
    """This function computes the gradients in the forward pass, and only scales them in the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float, needs_grad: bool
    ) -> tuple[Tensor, Tensor]:
        inputs = [None if one is None else one.contiguous() for one in (x, weight, bias, labels)]
        grads = [torch.empty_like(one) if needs_grad and one is not None else None for one in inputs[:3]]
        losses = x.new_empty(2, len(x))
        job = _Job(*x.shape, len(weight), smoothing, *map(address, (*inputs, losses, *grads)))
        scratch = x.new_empty(call("loss_scratch", job))
        job.scratch = address(scratch)
        call("smoothed_loss", job)
        ctx.save_for_backward(*grads)
        smoothed, plain = losses[0].sum(), losses[1].sum()
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if one is None else one.mul_(grad) for one in ctx.saved_tensors), None, None, None


def smoothed_loss(
    x: Tensor, weight: Tensor, labels: Tensor, smoothing: float, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    agree = x.shape == (len(labels), weight.shape[1]) and labels.dtype == torch.int64
    agree &= bias is None or (bias.shape == weight.shape[:1] and bias.dtype == x.dtype)
    if takes(x, weight) and agree and ((labels == IGNORE) | (labels >= 0) & (labels < len(weight))).all():
        return _Loss.apply(x, weight, bias, labels, smoothing, torch.is_grad_enabled())
    return loss.smoothed_loss(x, weight, labels, smoothing, bias)
