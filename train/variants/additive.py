"""In additive attention (Bahdanau, Cho and Bengio, 2015), a head scores a query and a key as v · tanh(q + k)."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.scoring import Scoring
from polyhead.train.nn.variant import Site, Variant

_ELEMENTS = {"cpu": 1 << 20, "cuda": 1 << 27}  # About this many elements of the hidden layer exist at once.


def _hidden(q: Tensor, k: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield a slice of the queries at a time, with its tanh(q + k) as [count, heads, queries, keys, width]."""
    rows = max(1, _ELEMENTS["cpu" if q.is_cpu else "cuda"] // k.numel())
    for start in range(0, q.shape[2], rows):
        yield slice(start, start + rows), (q[:, :, start : start + rows, None] + k[:, :, None]).tanh_()


class _Scores(torch.autograd.Function):
    """This function computes additive scores, and recomputes the hidden layer in the backward pass.

    Storing that layer would take a head's width times as much memory as the scores.
    """

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, vectors: Tensor) -> Tensor:
        q, k = q.contiguous(), k.contiguous()
        ctx.save_for_backward(q, k, vectors)
        return torch.cat([hidden.mul_(vectors[:, None, None]).sum(4) for _, hidden in _hidden(q, k)], 2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, vectors = ctx.saved_tensors
        exact = torch.promote_types(q.dtype, torch.float32)
        dq, dk, dv = torch.empty_like(q), torch.zeros_like(k, dtype=exact), torch.zeros_like(vectors, dtype=exact)
        for rows, hidden in _hidden(q, k):
            dv += (grad[:, :, rows].flatten(2)[:, :, None] @ hidden.flatten(2, 3)).sum((0, 2), dtype=exact)
            inner = torch.ops.aten.tanh_backward(grad[:, :, rows, :, None], hidden)
            dq[:, :, rows] = inner.sum(3)
            dk += inner.sum(2)
        return dq * vectors[:, None], dk.to(k.dtype) * vectors[:, None], dv.to(vectors.dtype)


class AdditiveScoring(Scoring):
    """This scoring replaces the dot product by v · tanh(q + k), with a learned v for each head."""

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(heads * width) * width**-0.5)

    def scores(self, q: Tensor, k: Tensor, distances: Tensor) -> Tensor:
        return _Scores.apply(q, k, self.vectors.view(q.shape[1], -1))


class Additive(Variant):
    """This variant uses additive scoring in every attention."""

    def check(self, config: ModelConfig) -> None:
        for name in ("rotary", "unscaled", "relative_positions"):
            if name in config.variants:
                raise ValueError(f"it has no dot products, and {name} is defined on those")

    def scoring(self, site: Site) -> Scoring:
        return AdditiveScoring(site.heads, site.config.head_widths[0])


VARIANT = Additive
