"""This Triton kernel computes the ReLU's backward pass, in place, and the first bias's gradient in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from polyhead.train.kernels import feed_forward as portable
from polyhead.train.kernels.compile_cache import launch

_ROWS, _COLUMNS, _PROGRAMS = 16, 256, 128  # a tile's shape, and how many programs share a column's rows


# fmt: off
@triton.jit(do_not_specialize=["rows"])
def _gate(
    Grad: tl.tensor, Hidden: tl.tensor, Partial: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    lanes = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        row = first + tl.arange(0, ROWS)
        at, inside = row.to(tl.int64)[:, None] * WIDTH + lanes, (row[:, None] < rows) & (lanes < WIDTH)
        grad = tl.load(Grad + at, inside, other=0.0).to(tl.float32)
        grad = tl.where(tl.load(Hidden + at, inside, other=0.0) > 0, grad, 0.0)
        tl.store(Grad + at, grad.to(Grad.dtype.element_ty), inside)
        total += grad
    tl.store(Partial + tl.program_id(1) * WIDTH + lanes, tl.sum(total, 0), lanes < WIDTH)
# fmt: on


def gate(grad: Tensor, hidden: Tensor) -> Tensor:
    """Zero `grad` in place wherever `hidden` is zero, and return the sum of its rows."""
    rows, width = grad.shape
    partial = grad.new_empty(_PROGRAMS, width, dtype=torch.float32)
    launch(_gate[triton.cdiv(width, _COLUMNS), _PROGRAMS], grad, hidden, partial, rows, width, _ROWS, _COLUMNS)
    return partial.sum(0).to(grad.dtype)


def feed_forward(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float) -> Tensor:
    return portable.feed_forward(x, w1, b1, w2, b2, p, gate)
