"""This Triton kernel computes the label-smoothed loss of a chunk of logits, and overwrites them with its gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from polyhead.train.kernels import loss
from polyhead.train.kernels.compile_cache import launch


# fmt: off
@triton.jit(do_not_specialize=["rows"], do_not_specialize_on_alignment=["Labels"])
def _rows(
    Logits: tl.tensor, Labels: tl.tensor, Losses: tl.tensor, rows: tl.tensor, smoothing: tl.tensor, gain: tl.tensor,
    VOCAB: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    Logits += row.to(tl.int64) * VOCAB
    label = tl.load(Labels + row)
    counted = (label >= 0).to(tl.float32)
    top, total, summed, right = float("-inf"), 0.0, 0.0, 0.0
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        z = tl.load(Logits + ids, ids < VOCAB, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(z))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(z - new_top))
        summed += tl.sum(tl.where(ids < VOCAB, z, 0.0))
        right += tl.sum(tl.where(ids == label, z, 0.0))
        top = new_top
    log_sum = top + tl.log(total)
    tl.store(Losses + row, counted * (log_sum - (1 - smoothing) * right - smoothing * summed / VOCAB))
    tl.store(Losses + rows + row, counted * (log_sum - right))
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        z = tl.load(Logits + ids, ids < VOCAB, other=0.0).to(tl.float32)
        grad = tl.exp(z - log_sum) - smoothing / VOCAB - tl.where(ids == label, 1 - smoothing, 0.0)
        tl.store(Logits + ids, (grad * (gain * counted)).to(Logits.dtype.element_ty), ids < VOCAB)
# fmt: on


def _row_loss(logits: Tensor, labels: Tensor, smoothing: float, gain: float) -> Tensor:
    rows, vocab = logits.shape
    losses = logits.new_empty(2, rows, dtype=torch.float32)
    block = min(8192, triton.next_power_of_2(vocab))
    launch(_rows[(rows,)], logits, labels, losses, rows, smoothing, gain, vocab, block, num_warps=8)
    return losses


def smoothed_loss(
    x: Tensor, weight: Tensor, labels: Tensor, smoothing: float, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return loss.smoothed_loss(x, weight, labels, smoothing, bias, _row_loss)
