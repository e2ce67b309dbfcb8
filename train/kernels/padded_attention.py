"""This kernel computes attention over packed sequences as batched matrix products.

It groups sequences of similar length and pads only within a group. On sentences this is about three times faster on a
CPU than `scaled_dot_product_attention`, and it has cheap dropout.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import fused_attention
from polyhead.train.kernels.dropout import keep_mask

_PADDING_IN_GROUP = 192  # This many tokens of padding cost about as much as the calls for one more group.
_SCORES_IN_GROUP = 1 << 18  # This limit on each head's scores bounds the temporaries of long sequences.


class _Side:
    """A side converts the queries, or the keys and values, between their packed and their padded form.

    The packed form is [tokens, heads, width]. The padded one is [sequences * heads, length, width] for each group.
    """

    def __init__(self, lengths: np.ndarray, groups: list[np.ndarray], heads: int, device: torch.device) -> None:
        starts = np.cumsum(lengths) - lengths
        self.heads, self.device = heads, device
        self.shapes, self.real, tokens = [], [], []
        for members in groups:
            places = np.arange(lengths[members].max())
            self.shapes.append((len(members) * heads, len(places)))
            self.real.append(np.repeat(places < lengths[members, None], heads, 0))
            # Padding repeats the last token: any finite value will do.
            tokens.append(np.repeat(starts[members, None] + np.minimum(places, lengths[members, None] - 1), heads, 0))
        self._sizes = [rows * length for rows, length in self.shapes]
        self._token = np.concatenate([t.ravel() for t in tokens])
        self._head = np.concatenate([np.repeat(np.arange(rows) % heads, length) for rows, length in self.shapes])
        real = np.concatenate([r.ravel() for r in self.real])
        back = np.empty(int(lengths.sum()) * heads, np.int64)
        back[(self._token * heads + self._head)[real]] = np.flatnonzero(real)
        self._back = torch.from_numpy(back).to(device)
        self._padding = torch.from_numpy(np.flatnonzero(~real)).to(device)
        self._forth: dict[int, Tensor] = {}

    def pad(self, x: Tensor, *, zeros: bool = False) -> Tensor:
        """Return the padded vectors of all groups in one gather, which can read a slice of a fused projection.

        With `zeros`, the padding is zero.
        """
        width = x.shape[2]
        if x.stride()[1:] != (width, 1) or x.stride(0) % width:
            x = x.clone(memory_format=torch.contiguous_format)
        pitch = x.stride(0) // width
        if pitch not in self._forth:
            self._forth[pitch] = torch.from_numpy(self._token * pitch + self._head).to(self.device)
        vectors = x.as_strided(((len(x) - 1) * pitch + self.heads, width), (width, 1))
        padded = vectors.index_select(0, self._forth[pitch])
        return padded.index_fill_(0, self._padding, 0) if zeros else padded

    def groups(self, padded: Tensor) -> list[Tensor]:
        return [part.view(*shape, -1) for part, shape in zip(padded.split(self._sizes), self.shapes, strict=True)]

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.index_select(0, self._back).view(-1, self.heads, padded.shape[1])


@dataclass(frozen=True)
class _Plan:
    """A plan holds a batch's padding indices and each group's additive attention mask. All layers share it."""

    rows: _Side
    cols: _Side
    biases: list[Tensor]


def group_by_length(sizes: np.ndarray) -> list[np.ndarray]:
    """Return the sequences' indices in groups of similar length, longest first."""
    order = np.argsort(-sizes, kind="stable")
    groups = []
    while len(order):
        longest = int(sizes[order[0]])
        fit = int(np.cumsum(longest - sizes[order]).searchsorted(_PADDING_IN_GROUP, side="right"))
        members, order = np.split(order, [min(fit, max(1, _SCORES_IN_GROUP // longest**2))])
        groups.append(members)
    return groups


def _plan(rows: Layout, cols: Layout, causal: bool, q: Tensor) -> _Plan:
    heads = q.shape[1]
    # A layout that held itself as a key would wait for the garbage collector.
    key = ("padded", None if cols is rows else cols, causal, heads, q.dtype)
    if key not in rows.plans:
        groups = group_by_length(np.maximum(rows.lengths, cols.lengths))
        queries = _Side(rows.lengths, groups, heads, q.device)
        keys = queries if cols is rows else _Side(cols.lengths, groups, heads, q.device)
        # Under a causal mask only padded queries reach padded keys, and their outputs are never used.
        seen = [np.tri(real.shape[1], dtype=bool) if causal else real[:, None] for real in keys.real]
        rows.plans[key] = _Plan(queries, keys, [torch.from_numpy(np.where(s, 0.0, -np.inf)).to(q) for s in seen])
    return rows.plans[key]


class _Attend(torch.autograd.Function):
    """This function computes attention group by group, and saves the attention weights for its backward pass."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, plan: _Plan, dropout: float) -> Tensor:
        rows, cols = plan.rows, plan.cols
        q, k, v = rows.pad(q), cols.pad(k), cols.pad(v)
        out = v.new_empty(len(q), v.shape[1])
        saved = []
        for qs, ks, vs, outs, bias in zip(
            rows.groups(q), cols.groups(k), cols.groups(v), rows.groups(out), plan.biases, strict=True
        ):
            weights = kept = torch.baddbmm(bias, qs, ks.mT, alpha=q.shape[1] ** -0.5).softmax(2)
            if dropout > 0:
                keep, scale = keep_mask(weights, dropout)
                kept = keep.to(weights.dtype).mul_(weights).mul_(scale)
            torch.bmm(kept, vs, out=outs)
            saved += [weights, kept]
        ctx.plan = plan
        ctx.save_for_backward(q, k, v, *saved)
        return rows.unpad(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, cols = ctx.plan.rows, ctx.plan.cols
        q, k, v, *saved = ctx.saved_tensors
        grad = rows.pad(grad, zeros=True)
        dq, dk, dv = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
        by_row, by_col = map(rows.groups, (q, dq, grad)), map(cols.groups, (k, dk, v, dv))
        for qs, dqs, grads, ks, dks, vs, dvs, weights, kept in zip(
            *by_row, *by_col, saved[::2], saved[1::2], strict=True
        ):
            torch.bmm(kept.mT, grads, out=dvs)
            scores = torch.bmm(grads, vs.mT).mul_(kept)
            scores.addcmul_(weights, scores.sum(2, keepdim=True), value=-1).mul_(q.shape[1] ** -0.5)
            torch.bmm(scores, ks, out=dqs)
            torch.bmm(scores.mT, qs, out=dks)
        return rows.unpad(dq), cols.unpad(dk), cols.unpad(dv), None, None


def attend(q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, *, causal: bool, dropout: float) -> Tensor:
    if not dropout and fused_attention.pays(rows, cols):
        return fused_attention.attend(q, k, v, rows, cols, causal=causal)
    return by_products(q, k, v, rows, cols, causal=causal, dropout=dropout)


def by_products(q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, *, causal: bool, dropout: float) -> Tensor:
    """Compute attention by matrix products whatever the lengths, so that the longest sequences take the most memory."""
    return _Attend.apply(q, k, v, _plan(rows, cols, causal, q), dropout)
