"""This kernel fuses the output projection with label-smoothed cross-entropy.

It works in chunks of tokens, so the logits of a whole batch are never in memory at once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE

# A row loss maps (logits, labels, smoothing, gain) to [2, rows]: the smoothed and the unsmoothed loss of each row.
# It overwrites the logits with `gain` times the smoothed loss's gradient.
RowLoss = Callable[[Tensor, Tensor, float, float], Tensor]


def chunk_rows(vocab_size: int, on_gpu: bool) -> int:
    """Return the number of tokens in a chunk.

    Each chunk is another pass over the weight and its gradient, so smaller ones save memory but cost time.
    """
    return max(512, (1 << 29 if on_gpu else 1 << 23) // vocab_size // 256 * 256)


def row_loss(logits: Tensor, labels: Tensor, smoothing: float, gain: float) -> Tensor:
    """Compute a `RowLoss` in plain torch, overwriting `logits` with their gradient."""
    z = logits.to(torch.promote_types(logits.dtype, torch.float32))
    counted = labels != IGNORE
    labels = labels.clamp(min=0)[:, None]
    right, mean, top = z.gather(1, labels)[:, 0], z.mean(1), z.amax(1)
    torch.softmax(z, 1, out=z)
    log_sum = top - z.amax(1).log()  # the top probability is at least 1 / vocabulary, so its logarithm is exact
    z.sub_(smoothing / z.shape[1]).scatter_add_(1, labels, z.new_full(labels.shape, smoothing - 1))
    if gain != 1 or z.device.type != "cpu" or not counted.all():
        z.mul_(gain * counted[:, None])
    if z is not logits:
        logits.copy_(z)
    return torch.stack([log_sum - (1 - smoothing) * right - smoothing * mean, log_sum - right]) * counted


class _ChunkedLoss(torch.autograd.Function):
    """This function computes the loss and its gradients in the forward pass, while a chunk's logits are at hand.

    The backward pass only scales those gradients.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        smoothing: float,
        per_row: RowLoss,
        needs_grad: bool,
    ) -> tuple[Tensor, Tensor]:
        # The loss scale is not known yet. In fp16, `gain` keeps small probabilities from underflowing, and `shrink`
        # keeps the weight's sum over all tokens from overflowing.
        gain, ctx.shrink = (1024.0, min(1.0, 256 / len(x))) if x.dtype == torch.float16 else (1.0, 1.0)
        grad_x, grad_weight = (torch.empty_like(x), torch.empty_like(weight)) if needs_grad else (x, weight)
        grad_bias = None if bias is None else torch.zeros_like(bias)
        rows, losses = chunk_rows(len(weight), x.is_cuda), []
        buffer = x.new_empty(min(rows, len(x)), len(weight))
        for start in range(0, len(x), rows):
            part = slice(start, start + rows)
            logits = torch.mm(x[part], weight.T, out=buffer[: len(x[part])])
            losses.append(per_row(logits if bias is None else logits.add_(bias), labels[part], smoothing, gain))
            if needs_grad:
                grad_x[part].addmm_(logits, weight, beta=0, alpha=1 / gain)
                grad_weight.addmm_(logits.T, x[part], beta=int(start > 0), alpha=ctx.shrink / gain)
                if grad_bias is not None:
                    grad_bias.addmv_(logits.T, logits.new_ones(len(logits)), alpha=ctx.shrink / gain)
        ctx.save_for_backward(grad_x, grad_weight, grad_bias)
        losses_by_row = torch.cat(losses, 1)
        smoothed, plain = losses_by_row[0].sum(), losses_by_row[1].sum()
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grad_x, *sums = ctx.saved_tensors
        grad_weight, grad_bias = (None if one is None else one.mul_(grad / ctx.shrink) for one in sums)
        return grad_x.mul_(grad), grad_weight, grad_bias, None, None, None, None


def smoothed_loss(
    x: Tensor, weight: Tensor, labels: Tensor, smoothing: float, bias: Tensor | None = None, per_row: RowLoss = row_loss
) -> tuple[Tensor, Tensor]:
    return _ChunkedLoss.apply(x, weight, bias, labels, smoothing, per_row, torch.is_grad_enabled())
