"""Multi-head attention.

A mixer takes packed tokens [tokens, width] and their layout. Given a `State` instead, it takes the newest token of
each hypothesis, and the state holds what came before.
"""

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import Kernels, columns
from polyhead.train.kernels.reference import pad
from polyhead.train.nn.cache import State
from polyhead.train.nn.config import ModelConfig


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class _Attention(nn.Module):
    def __init__(self, config: ModelConfig, heads: int, kernels: Kernels) -> None:
        super().__init__()
        self.heads, self.dropout, self.kernels = heads, config.attention_dropout, kernels
        self.keys, self.values = (heads * width for width in config.head_widths)

    def _split(self, x: Tensor, *widths: int) -> list[Tensor]:
        return [part.unflatten(1, (self.heads, -1)) for part in (columns.split(x, widths) if widths else [x])]

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, causal: bool) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return self.kernels.attend(q, k, v, rows, cols, causal=causal, dropout=dropout).flatten(1)


def _attend_cached(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """`k` and `v` are [rows, heads, length, width]; each row serves an equal run of the [hypotheses, heads, width]."""
    q = q.unflatten(0, (len(k), -1)).transpose(1, 2) * q.shape[2] ** -0.5
    scores = q @ k.mT
    weights = (scores if bias is None else scores + bias).softmax(-1)
    return (weights @ v).transpose(1, 2).flatten(0, 1).flatten(1)


class SelfAttention(_Attention):
    def __init__(self, config: ModelConfig, heads: int, kernels: Kernels, *, causal: bool) -> None:
        super().__init__(config, heads, kernels)
        self.causal = causal
        self.query_key_value = linear(config.width, 2 * self.keys + self.values)
        self.output = linear(self.values, config.width)

    def forward(self, x: Tensor, place: Layout | State) -> Tensor:
        q, k, v = self._split(self.query_key_value(x), self.keys, self.keys, self.values)
        if isinstance(place, Layout):
            return self.output(self._attend(q, k, v, place, place, self.causal))
        return self.output(_attend_cached(q, place.append("keys", k), place.append("values", v)))


class CrossAttention(_Attention):
    def __init__(self, config: ModelConfig, heads: int, kernels: Kernels) -> None:
        super().__init__(config, heads, kernels)
        self.query = linear(config.width, self.keys)
        self.key_value = linear(config.width, self.keys + self.values)
        self.output = linear(self.values, config.width)

    def forward(self, x: Tensor, place: Layout | State, memory: Tensor, memory_layout: Layout) -> Tensor:
        (q,) = self._split(self.query(x))
        if isinstance(place, Layout):
            k, v = self._split(self.key_value(memory), self.keys, self.values)
            return self.output(self._attend(q, k, v, place, memory_layout, False))
        source = place.by_sentence  # one copy for all of a sentence's hypotheses
        if not source:
            k, v = self._split(self.key_value(memory), self.keys, self.values)
            (k, real), (v, _) = pad(k, memory_layout), pad(v, memory_layout)
            source["keys"], source["values"] = k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous()
            source["bias"] = torch.where(real, 0.0, -torch.inf).to(k.dtype)[:, None, None]
        return self.output(_attend_cached(q, source["keys"], source["values"], source["bias"]))
