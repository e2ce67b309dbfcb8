"""This module implements the position-wise feed-forward network."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.train.kernels.activation import SMOOTH, activated_linear
from polyhead.train.nn.variant import Site

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu} | {name: pair[0] for name, pair in SMOOTH.items()}


class FeedForward(nn.Module):
    """The feed-forward network applies two linear maps with an activation and dropout between them."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        config = site.config
        self.activation, self.dropout, self.kernels = config.activation, config.activation_dropout, site.kernels
        self.w1 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.ffn_width, config.width)))
        self.b1 = nn.Parameter(torch.zeros(config.ffn_width)) if config.biases else None
        self.w2 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.width, config.ffn_width)))
        self.b2 = nn.Parameter(torch.zeros(config.width)) if config.biases else None

    def forward(self, x: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        b1, b2 = (x.new_zeros(len(w)) if b is None else b for w, b in ((self.w1, self.b1), (self.w2, self.b2)))
        if self.activation == "relu":
            return self.kernels.feed_forward(x, self.w1, b1, self.w2, b2, dropout)
        hidden = F.linear(x, self.w1, b1)
        if not dropout:
            return activated_linear(hidden, self.w2, b2, self.activation)
        hidden = ACTIVATIONS[self.activation](hidden)
        return F.linear(self.kernels.dropout_add(hidden, None, dropout), self.w2, b2)


def feed_forward(site: Site) -> nn.Module:
    """Build the feed-forward network for this site, or a variant's replacement."""
    return site.part("feed_forward", FeedForward)
