"""This module implements multi-head self-attention and cross attention.

A mixer is a sub-layer that mixes information between tokens, as attention does. It takes packed tokens, [tokens,
width], and their `Layout`. Given a `State` instead, it takes the newest token of each hypothesis, and the state is its
KV cache.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import PORTABLE, Kernels, columns, tiles
from polyhead.train.kernels.reference import pad
from polyhead.train.nn.cache import State, positions_of
from polyhead.train.nn.scoring import Scoring
from polyhead.train.nn.variant import Site

_DOT_PRODUCTS = Scoring()


class Linear(nn.Linear):
    """This linear layer computes with a run's kernels."""

    kernels = PORTABLE

    def forward(self, x: Tensor) -> Tensor:
        return self.kernels.linear(x, self.weight, x.new_zeros(self.out_features) if self.bias is None else self.bias)


def linear(inputs: int, outputs: int, kernels: Kernels = PORTABLE, *, bias: bool = True) -> nn.Linear:
    """Return a linear layer with Xavier-uniform weights and a zero bias."""
    layer = Linear(inputs, outputs, bias)
    layer.kernels = kernels
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def _projection(site: Site, inputs: int, outputs: int) -> nn.Linear:
    return linear(inputs, outputs, site.kernels, bias=site.config.biases)


class Attention(nn.Module):
    """This base class holds what self-attention and cross attention share. Subclasses add the projections.

    `queries`, `keys`, `values` and `outputs` are widths, each summed over the heads.
    """

    output: nn.Module

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.kind, self.dropout, self.kernels = site.kind, site.config.attention_dropout, site.kernels
        self.heads, self.head_widths = site.heads, site.config.head_widths
        self.key_value_heads: int = site.part("key_value_heads", self.heads)
        self.keys, self.values = (self.key_value_heads * width for width in self.head_widths)
        self.queries, self.outputs = (self.heads * width for width in self.head_widths)
        self.window: int | None = site.part("window")
        self.scoring: Scoring | None = site.part("scoring")
        self.on_queries, self.on_keys = (
            nn.ModuleList(parts) if parts else () for parts in (site.parts("on_queries"), site.parts("on_keys"))
        )
        # If set, this is called with one sequence's attention weights, [heads, queries, keys].
        self.record: Callable[[Tensor], None] | None = None

    def _placed(self, x: Tensor, place: Layout | State, changes: Iterable[nn.Module]) -> Tensor:
        """Split queries or keys into heads, and apply the variants' `changes`, such as rotary positions."""
        x = x.unflatten(1, (-1, self.head_widths[0]))
        for change in changes:
            x = change(x, positions_of(place, x))
        return x

    def _by_head(self, v: Tensor) -> Tensor:
        return v.unflatten(1, (-1, self.head_widths[1]))

    def _repeat_kv(self, x: Tensor) -> Tensor:
        """Repeat grouped keys or values so that each query head has its own."""
        return x if x.shape[1] == self.heads else x.repeat_interleave(self.heads // x.shape[1], 1)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, own: Scoring | None) -> Tensor:
        k, v, causal = self._repeat_kv(k), self._repeat_kv(v), self.kind == "decoder"
        window = self.window if self.window is not None and self.window < rows.longest - 1 else None
        dropout, scoring = self.dropout if self.training else 0.0, own or _DOT_PRODUCTS
        if self.record:
            tile = tiles.whole(len(q), len(k), causal, window, q.device)
            self.record(scoring.weights(q.transpose(0, 1)[None], k.transpose(0, 1)[None], tile)[0])
        if own is None and window is None:
            return self.output(self.kernels.attend(q, k, v, rows, cols, causal=causal, dropout=dropout).flatten(1))
        return self.output(scoring(q, k, v, tiles.tiling(rows, cols, causal, window), dropout).flatten(1))

    def _attend_cached(
        self, q: Tensor, k: Tensor, v: Tensor, own: Scoring | None, bias: Tensor | None = None
    ) -> Tensor:
        """Attend from each hypothesis's newest token to the KV cache.

        `q` is [hypotheses, heads, width], and `k` and `v` are [rows, heads, length, width]. Each row serves an equal
        number of consecutive hypotheses.
        """
        q = q.unflatten(0, (len(k), -1)).transpose(1, 2)
        if own is None:
            scores = (q * q.shape[3] ** -0.5).reshape(*k.shape[:2], -1, q.shape[3]) @ k.mT
            out = ((scores if bias is None else scores + bias).softmax(-1) @ v).view(*q.shape[:3], -1)
        else:
            distances = torch.arange(1 - k.shape[2], 1, device=q.device).expand(q.shape[2], -1)
            tile = tiles.Tile(None if bias is None else bias < 0, distances)
            out = own(q, self._repeat_kv(k), self._repeat_kv(v), tile)
        return self.output(out.transpose(1, 2).flatten(0, 1).flatten(1))


class SelfAttention(Attention):
    """Self-attention lets each token attend to its own sequence, causally in a decoder."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.query_key_value = _projection(site, site.config.width, self.queries + self.keys + self.values)
        self.output = _projection(site, self.outputs, site.config.width)

    def forward(self, x: Tensor, place: Layout | State, scoring: Scoring | None = None) -> Tensor:
        """Attend, by `scoring` if the block gives one in place of this module's own."""
        q, k, v = columns.split(self.query_key_value(x), (self.queries, self.keys, self.values))
        q, k, v = self._placed(q, place, self.on_queries), self._placed(k, place, self.on_keys), self._by_head(v)
        if isinstance(place, Layout):
            return self._attend(q, k, v, place, place, scoring or self.scoring)
        k, v = place.append("keys", k, self.window), place.append("values", v, self.window)
        return self._attend_cached(q, k, v, scoring or self.scoring)


class CrossAttention(Attention):
    """Cross attention lets the decoder's tokens attend to `memory`, the encoder's output."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.query = _projection(site, site.config.width, self.queries)
        self.key_value = _projection(site, site.config.width, self.keys + self.values)
        self.output = _projection(site, self.outputs, site.config.width)

    def forward(self, x: Tensor, place: Layout | State, memory: Tensor, memory_layout: Layout) -> Tensor:
        q = self._placed(self.query(x), place, self.on_queries)
        if isinstance(place, Layout):
            return self._attend(q, *self._keys_and_values(memory, memory_layout), place, memory_layout, self.scoring)
        source = place.by_sentence  # All of a sentence's hypotheses share one copy.
        if not source:
            (k, real), (v, _) = (pad(part, memory_layout) for part in self._keys_and_values(memory, memory_layout))
            source["keys"], source["values"] = k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous()
            source["bias"] = torch.where(real, 0.0, -torch.inf).to(k.dtype)[:, None, None]
        return self._attend_cached(q, source["keys"], source["values"], self.scoring, source["bias"])

    def _keys_and_values(self, memory: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        k, v = columns.split(self.key_value(memory), (self.keys, self.values))
        return self._placed(k, layout, self.on_keys), self._by_head(v)


class Headless(nn.Module):
    """This module replaces an attention whose heads have all been pruned. Only its output bias remains."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(site.config.width))

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return torch.add(self.bias, x, alpha=0)  # `x` takes part since ZeRO expects a gradient for the norm before.


def attention(site: Site) -> nn.Module:
    """Build the attention for this site, or a variant's replacement for self-attention."""
    plain = Headless if site.heads == 0 else CrossAttention if site.kind == "cross" else SelfAttention
    return plain(site) if site.kind == "cross" else site.part("self_attention", plain)
