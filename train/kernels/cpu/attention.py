"""This module wraps `attention.c`, which attends within packed sequences and stores no weights."""

from ctypes import Structure, c_long, c_void_p
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import columns, padded_attention
from polyhead.train.kernels.cpu.library import call, takes
from polyhead.train.kernels.dropout import threshold

_BLOCK = 64  # as in attention.c


class _Packed(Structure):
    """This mirrors the C structure that says where a tensor lies."""

    _fields_ = [("data", c_void_p), ("row", c_long)]


class _Job(Structure):
    """This mirrors the C structure that describes one call."""

    _fields_ = [
        *((name, c_long) for name in ("sequences", "heads", "key_width", "value_width", "causal", "bf16")),
        *(("rows", c_void_p), ("cols", c_void_p), ("level", c_long), ("seed", c_long)),
        *(("scratch", c_void_p), ("scratch_pitch", c_long)),
        *((name, _Packed) for name in ("q", "k", "v", "out", "dq", "dk", "dv")),
    ]


def with_adjacent_heads(x: Tensor) -> Tensor:
    """Return [tokens, heads, width] with a token's heads side by side. A projection's slice has them so."""
    return x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous()


def _run(settings: tuple[Layout, Layout, bool, int, int], *tensors: Tensor) -> None:
    """Call the kernel on q, k, v and the output, or on those with the output's gradient and room for theirs."""
    rows, cols, causal, level, seed = settings
    q, _, v, *_ = tensors
    widest, bf16 = max(q.shape[2], v.shape[2]), q.dtype == torch.bfloat16
    pitch = _BLOCK * (widest + 3 * cols.longest) + bf16 * len(tensors) * widest * max(rows.longest, cols.longest)
    scratch = q.new_empty(torch.get_num_threads(), pitch, dtype=torch.float32)
    shape = len(rows.lengths), q.shape[1], q.shape[2], v.shape[2], causal, bf16
    places = rows.offsets.data_ptr(), cols.offsets.data_ptr(), level, seed, scratch.data_ptr(), scratch.shape[1]
    call("attend", _Job(*shape, *places, *(_Packed(x.data_ptr(), x.stride(0)) for x in tensors)))


class _Attend(torch.autograd.Function):
    """This function saves only its inputs, and the seed of the dropout mask. It computes bf16 in fp32."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, causal: bool, p: float
    ) -> Tensor:
        ctx.settings = rows, cols, causal, threshold(p)[0], int(torch.randint(1 << 62, ())) if p else 0
        ctx.save_for_backward(q, k, v)
        _run(ctx.settings, *map(with_adjacent_heads, (q, k, v)), out := q.new_empty(len(q), *v.shape[1:]))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [with_adjacent_heads(x) for x in ctx.saved_tensors]
        is_self = ctx.settings[0] is ctx.settings[1]
        _run(ctx.settings, *inputs, with_adjacent_heads(grad), *(grads := _room(is_self, *inputs)))
        return *grads, None, None, None, None


def _room(is_self: bool, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    """Allocate the gradients, side by side where one projection has made their tensors."""
    return columns.empty_side_by_side(q, k, v) if is_self else [q.new_empty(q.shape), *columns.empty_side_by_side(k, v)]


def _fits(layout: Layout, *tensors: Tensor) -> bool:
    """Return whether the layout describes these tensors. C would read past their ends otherwise."""
    return layout.lengths.min() > 0 and all(len(x) == len(layout.positions) for x in tensors)


def attend(q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, *, causal: bool, dropout: float) -> Tensor:
    agree = len(rows.lengths) == len(cols.lengths) and q.shape[1:] == k.shape[1:] and q.shape[1] == v.shape[1]
    if (
        takes(q, k, v, also=torch.bfloat16)
        and q.dtype == k.dtype == v.dtype
        and agree
        and _fits(rows, q)
        and _fits(cols, k, v)
        and (rows is cols or not causal)
    ):
        return _Attend.apply(q, k, v, rows, cols, causal, dropout)
    return padded_attention.attend(q, k, v, rows, cols, causal=causal, dropout=dropout)
