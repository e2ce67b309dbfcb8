"""Encoder and decoder blocks.

ZeRO stage 3 gathers a parameter around the `forward` of the module that owns it, so each module here reads only
parameters of its own.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import Kernels
from polyhead.train.kernels.reference import NORM_EPSILON
from polyhead.train.nn.attention import CrossAttention, SelfAttention
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.config import ModelConfig

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "swish": F.silu}


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig, kernels: Kernels) -> None:
        super().__init__()
        self.activation, self.dropout, self.kernels = config.activation, config.activation_dropout, kernels
        self.w1 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.ffn_width, config.width)))
        self.b1 = nn.Parameter(torch.zeros(config.ffn_width))
        self.w2 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.width, config.ffn_width)))
        self.b2 = nn.Parameter(torch.zeros(config.width))

    def forward(self, x: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        if self.activation == "relu":
            return self.kernels.feed_forward(x, self.w1, self.b1, self.w2, self.b2, dropout)
        hidden = _ACTIVATIONS[self.activation](F.linear(x, self.w1, self.b1))
        return F.linear(self.kernels.dropout_add(hidden, None, dropout), self.w2, self.b2)


class Norm(nn.Module):
    """Layer normalisation; given a `branch`, of `x` plus the branch after dropout."""

    def __init__(self, width: int, kernels: Kernels) -> None:
        super().__init__()
        self.kernels = kernels
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, branch: Tensor | None = None, dropout: float = 0.0) -> Tensor:
        if branch is None:
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, NORM_EPSILON)
        return self.kernels.dropout_add_norm(branch, x, self.weight, self.bias, dropout)


class _Block(nn.Module):
    def __init__(self, config: ModelConfig, kernels: Kernels, *, causal: bool) -> None:
        super().__init__()
        self.config, self.kernels = config, kernels
        self.self_attention = SelfAttention(config, config.heads, kernels, causal=causal)
        self.self_attention_norm = Norm(config.width, kernels)
        self.feed_forward = FeedForward(config, kernels)
        self.feed_forward_norm = Norm(config.width, kernels)

    def _residual(self, x: Tensor, norm: Norm, sublayer: Callable[..., Tensor], *arguments: object) -> Tensor:
        dropout = self.config.dropout if self.training else 0.0
        if self.config.norm == "pre":
            return self.kernels.dropout_add(sublayer(norm(x), *arguments), x, dropout)
        return norm(x, sublayer(x, *arguments), dropout)


class EncoderBlock(_Block):
    def __init__(self, config: ModelConfig, kernels: Kernels) -> None:
        super().__init__(config, kernels, causal=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self._residual(x, self.self_attention_norm, self.self_attention, layout)
        return self._residual(x, self.feed_forward_norm, self.feed_forward)


class DecoderBlock(_Block):
    def __init__(self, config: ModelConfig, kernels: Kernels) -> None:
        super().__init__(config, kernels, causal=True)
        self.cross_attention = CrossAttention(config, config.heads, kernels)
        self.cross_attention_norm = Norm(config.width, kernels)

    def forward(self, x: Tensor, place: Layout | Cache, memory: Tensor, memory_layout: Layout, depth: int) -> Tensor:
        own, cross = (place.state(depth, role) if isinstance(place, Cache) else place for role in ("self", "cross"))
        x = self._residual(x, self.self_attention_norm, self.self_attention, own)
        x = self._residual(x, self.cross_attention_norm, self.cross_attention, cross, memory, memory_layout)
        return self._residual(x, self.feed_forward_norm, self.feed_forward)
