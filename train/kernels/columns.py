"""This module splits a fused projection into queries, keys and values, without a copy in either pass."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor


class _Split(torch.autograd.Function):
    """This function splits columns, and joins their gradients without a copy if they are adjacent in memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, widths: Sequence[int]) -> tuple[Tensor, ...]:
        return x.split(widths, 1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        first = grads[0]
        *starts, width = accumulate((grad.shape[1] for grad in grads), initial=0)
        side_by_side = all(
            grad.stride() == (width, 1)
            and grad.storage_offset() == first.storage_offset() + start
            and grad.untyped_storage().data_ptr() == first.untyped_storage().data_ptr()
            for grad, start in zip(grads, starts, strict=True)
        )
        return first.as_strided((len(first), width), (width, 1)) if side_by_side else torch.cat(grads, 1), None


def split(x: Tensor, widths: Sequence[int]) -> tuple[Tensor, ...]:
    """Return `x.split(widths, 1)`. Gradients that were written into `empty_side_by_side` need no concatenation."""
    return _Split.apply(x, widths) if x.requires_grad else x.split(widths, 1)


def empty_side_by_side(*parts: Tensor) -> list[Tensor]:
    """Allocate a tensor like each of the [tokens, heads, width] `parts`, as adjacent columns of one matrix."""
    widths = [part.shape[1] * part.shape[2] for part in parts]
    columns = parts[0].new_empty(len(parts[0]), sum(widths)).split(widths, 1)
    return [column.view(part.shape) for column, part in zip(columns, parts, strict=True)]
