"""This Triton kernel computes variable-length flash attention, with tiles the size of sentences.

torch's own kernel works in tiles of 128 tokens, which a sentence mostly leaves empty, and it has no dropout.
A program handles one head of one sequence, and every `num_programs(1)`-th tile of it, so any grid is correct.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels.columns import empty_side_by_side
from polyhead.train.kernels.compile_cache import launch
from polyhead.train.kernels.triton_random import draw_seed

FORWARD, BACKWARD = (32, 2), (32, 2)  # each pass's tile size and number of warps


@triton.jit
def _load(
    base: tl.tensor,
    stride: tl.tensor,
    tokens: tl.tensor,
    length: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    lanes = tl.arange(0, BLOCK)
    inside = (tokens[:, None] < length) & (lanes[None, :] < WIDTH)
    return tl.load(base + tokens[:, None] * stride + lanes[None, :], inside, other=0.0)


@triton.jit
def _store(
    base: tl.tensor,
    stride: tl.tensor,
    tokens: tl.tensor,
    length: tl.tensor,
    x: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    lanes = tl.arange(0, BLOCK)
    inside = (tokens[:, None] < length) & (lanes[None, :] < WIDTH)
    tl.store(base + tokens[:, None] * stride + lanes[None, :], x.to(base.dtype.element_ty), inside)


@triton.jit
def _scores(
    q: tl.tensor,
    k: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    keys: tl.tensor,
    scale: tl.tensor,
    CAUSAL: tl.constexpr,
) -> tl.tensor:
    seen = cols[None, :] < keys
    if CAUSAL:
        seen = seen & (cols[None, :] <= rows[:, None])
    return tl.where(seen, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf"))


@triton.jit
def _drop(
    x: tl.tensor,
    Seed: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    keys: tl.tensor,
    P: tl.constexpr,
) -> tl.tensor:
    """Apply dropout. The mask is a function of the seed and the position, so the backward pass draws it again."""
    if P > 0:
        noise = tl.rand(tl.load(Seed) + tl.program_id(0), rows[:, None] * keys + cols[None, :])
        x = tl.where(noise >= P, x / (1 - P), 0.0)
    return x


@triton.jit
def _sequence(Offsets: tl.tensor, HEADS: tl.constexpr) -> tuple:
    start = tl.load(Offsets + tl.program_id(0) // HEADS)
    return start.to(tl.int64), tl.load(Offsets + tl.program_id(0) // HEADS + 1) - start


# fmt: off
@triton.jit
def _locate(
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, Out: tl.tensor, LogSum: tl.tensor, q_start: tl.tensor, k_start: tl.tensor,
    q_stride: tl.tensor, k_stride: tl.tensor, v_stride: tl.tensor,
    HEADS: tl.constexpr, DK: tl.constexpr, DV: tl.constexpr,
) -> tuple:
    """Advance the pointers that both passes share to this program's sequence and head."""
    head = tl.program_id(0) % HEADS
    return (
        Q + (q_start * q_stride + head * DK),
        K + (k_start * k_stride + head * DK),
        V + (k_start * v_stride + head * DV),
        Out + (q_start * HEADS + head) * DV,
        LogSum + (q_start * HEADS + head),
    )


@triton.jit
def _forward(
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, Out: tl.tensor, LogSum: tl.tensor, Rows: tl.tensor, Cols: tl.tensor,
    Seed: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor, v_stride: tl.tensor, scale: tl.tensor,
    HEADS: tl.constexpr, DK: tl.constexpr, DV: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr, TILE: tl.constexpr,
    CAUSAL: tl.constexpr, P: tl.constexpr,
) -> None:
    q_start, queries = _sequence(Rows, HEADS)
    k_start, keys = _sequence(Cols, HEADS)
    Q, K, V, Out, LogSum = _locate(Q, K, V, Out, LogSum, q_start, k_start, q_stride, k_stride, v_stride, HEADS, DK, DV)
    for first_row in range(tl.program_id(1) * TILE, queries, tl.num_programs(1) * TILE):
        rows = first_row + tl.arange(0, TILE)
        q = _load(Q, q_stride, rows, queries, DK, BK)
        top = tl.full([TILE], float("-inf"), tl.float32)
        total = tl.zeros([TILE], tl.float32)
        out = tl.zeros([TILE, BV], tl.float32)
        for first_col in range(0, first_row + 1 if CAUSAL else keys, TILE):
            cols = first_col + tl.arange(0, TILE)
            k = _load(K, k_stride, cols, keys, DK, BK)
            v = _load(V, v_stride, cols, keys, DV, BV)
            scores = _scores(q, k, rows, cols, keys, scale, CAUSAL)
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights = tl.exp(scores - new_top[:, None])
            rescale = tl.exp(top - new_top)
            total = total * rescale + tl.sum(weights, 1)
            kept = _drop(weights, Seed, rows, cols, keys, P).to(v.dtype)
            out = tl.dot(kept, v, out * rescale[:, None], input_precision="ieee")
            top = new_top
        total = tl.maximum(total, 1.0)  # only a sequence without keys has less
        _store(Out, HEADS * DV, rows, queries, out / total[:, None], DV, BV)
        tl.store(LogSum + rows * HEADS, top + tl.log(total), rows < queries)


@triton.jit
def _backward(
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, Out: tl.tensor, LogSum: tl.tensor, Grad: tl.tensor, DQ: tl.tensor,
    DKey: tl.tensor, DValue: tl.tensor, dq_stride: tl.tensor, dkv_stride: tl.tensor, Rows: tl.tensor, Cols: tl.tensor,
    Seed: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor, v_stride: tl.tensor, scale: tl.tensor,
    HEADS: tl.constexpr, DK: tl.constexpr, DV: tl.constexpr,
    BK: tl.constexpr, BV: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr, P: tl.constexpr,
) -> None:
    """Compute the gradients in two sweeps, so that each has one writer: it needs no atomics and is deterministic."""
    head = tl.program_id(0) % HEADS
    q_start, queries = _sequence(Rows, HEADS)
    k_start, keys = _sequence(Cols, HEADS)
    Q, K, V, Out, LogSum = _locate(Q, K, V, Out, LogSum, q_start, k_start, q_stride, k_stride, v_stride, HEADS, DK, DV)
    Grad += (q_start * HEADS + head) * DV
    DQ += q_start * dq_stride + head * DK
    DKey += k_start * dkv_stride + head * DK
    DValue += k_start * dkv_stride + head * DV
    for first_col in range(tl.program_id(1) * TILE, keys, tl.num_programs(1) * TILE):
        cols = first_col + tl.arange(0, TILE)
        k = _load(K, k_stride, cols, keys, DK, BK)
        v = _load(V, v_stride, cols, keys, DV, BV)
        dk = tl.zeros([TILE, BK], tl.float32)
        dv = tl.zeros([TILE, BV], tl.float32)
        for first_row in range(first_col if CAUSAL else 0, queries, TILE):
            rows = first_row + tl.arange(0, TILE)
            q = _load(Q, q_stride, rows, queries, DK, BK)
            grad = _load(Grad, HEADS * DV, rows, queries, DV, BV)
            mean = tl.sum(grad.to(tl.float32) * _load(Out, HEADS * DV, rows, queries, DV, BV).to(tl.float32), 1)
            log_sum = tl.load(LogSum + rows * HEADS, rows < queries, other=0.0)
            weights = tl.exp(_scores(q, k, rows, cols, keys, scale, CAUSAL) - log_sum[:, None])
            kept = _drop(weights, Seed, rows, cols, keys, P)
            d_scores = (kept * tl.dot(grad, tl.trans(v), input_precision="ieee") - weights * mean[:, None]).to(q.dtype)
            dv = tl.dot(tl.trans(kept.to(v.dtype)), grad, dv, input_precision="ieee")
            dk = tl.dot(tl.trans(d_scores), q, dk, input_precision="ieee")
            if keys <= TILE:  # this tile holds all the keys, so the second sweep has nothing to add
                _store(DQ, dq_stride, rows, queries, tl.dot(d_scores, k, input_precision="ieee") * scale, DK, BK)
        _store(DKey, dkv_stride, cols, keys, dk * scale, DK, BK)
        _store(DValue, dkv_stride, cols, keys, dv, DV, BV)
    if (keys > TILE) | (keys == 0):
        for first_row in range(tl.program_id(1) * TILE, queries, tl.num_programs(1) * TILE):
            rows = first_row + tl.arange(0, TILE)
            q = _load(Q, q_stride, rows, queries, DK, BK)
            grad = _load(Grad, HEADS * DV, rows, queries, DV, BV)
            mean = tl.sum(grad.to(tl.float32) * _load(Out, HEADS * DV, rows, queries, DV, BV).to(tl.float32), 1)
            log_sum = tl.load(LogSum + rows * HEADS, rows < queries, other=0.0)
            dq = tl.zeros([TILE, BK], tl.float32)
            for first_col in range(0, first_row + 1 if CAUSAL else keys, TILE):
                cols = first_col + tl.arange(0, TILE)
                k = _load(K, k_stride, cols, keys, DK, BK)
                v = _load(V, v_stride, cols, keys, DV, BV)
                weights = tl.exp(_scores(q, k, rows, cols, keys, scale, CAUSAL) - log_sum[:, None])
                kept = _drop(weights, Seed, rows, cols, keys, P)
                d_scores = kept * tl.dot(grad, tl.trans(v), input_precision="ieee") - weights * mean[:, None]
                dq = tl.dot(d_scores.to(k.dtype), k, dq, input_precision="ieee")
            _store(DQ, dq_stride, rows, queries, dq * scale, DK, BK)
# fmt: on


def _launch(
    kernel: Any, tile: int, warps: int, tensors: tuple[Any, ...], rows: Layout, cols: Layout, *rest: Any
) -> None:
    (q, k, v, *_), (seed, causal, dropout) = tensors, rest
    _, heads, key_width = q.shape
    sequences, value_width = len(rows.lengths), v.shape[2]
    blocks = [max(16, triton.next_power_of_2(width)) for width in (key_width, value_width)]
    # Each sequence gets as many programs as one of mean length has tiles, so few are idle and long ones spread out.
    launch(
        kernel[sequences * heads, max(1, len(q) // (sequences * tile))],
        *tensors,
        *(rows.offsets, cols.offsets, seed, q.stride(0), k.stride(0), v.stride(0), key_width**-0.5),
        *(heads, key_width, value_width, *blocks, tile, causal, dropout),
        num_warps=warps,
        num_stages=1,
    )


class _Attend(torch.autograd.Function):
    """This function launches the kernels, and saves each query's log-sum-exp instead of its attention weights."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, causal: bool, dropout: float
    ) -> Tensor:
        q, k, v = (x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous() for x in (q, k, v))
        out = q.new_empty(*q.shape[:2], v.shape[2])
        log_sum = q.new_empty(q.shape[:2], dtype=torch.float32)
        ctx.rest = rows, cols, draw_seed(q.device, dropout), causal, dropout
        _launch(_forward, *FORWARD, (q, k, v, out, log_sum), *ctx.rest)
        ctx.save_for_backward(q, k, v, out, log_sum)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        (q, k, v, *_), (rows, cols, *_) = saved, ctx.rest
        grads = empty_side_by_side(q, k, v) if rows is cols else [q.new_empty(q.shape), *empty_side_by_side(k, v)]
        tensors = (*saved, grad.contiguous(), *grads, grads[0].stride(0), grads[1].stride(0))
        _launch(_backward, *BACKWARD, tensors, *ctx.rest)
        return *grads, None, None, None, None


def attend(q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, *, causal: bool, dropout: float) -> Tensor:
    return _Attend.apply(q, k, v, rows, cols, causal, dropout)
