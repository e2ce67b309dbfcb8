"""SwiGLU (Shazeer, 2020) is a gated feed-forward network without biases: (swish(x W) ⊙ x V) W₂."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.train.nn.variant import Site, Variant


class GatedFeedForward(nn.Module):
    """This network computes SwiGLU with about as many parameters as the default feed-forward network."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.dropout, self.kernels, width = site.config.activation_dropout, site.kernels, site.config.width
        # At two thirds of the width, three matrices hold as much as the default two. Multiples of eight suit a GPU.
        hidden = 8 * max(1, round(site.config.ffn_width / 12))
        self.gate, self.value, self.output = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
            for shape in ((hidden, width), (hidden, width), (width, hidden))
        )

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.silu(F.linear(x, self.gate)) * F.linear(x, self.value)
        return F.linear(self.kernels.dropout_add(hidden, None, self.dropout if self.training else 0.0), self.output)


class SwiGlu(Variant):
    """This variant replaces every feed-forward network by SwiGLU."""

    fixed_shapes = True

    def feed_forward(self, site: Site) -> nn.Module:
        return GatedFeedForward(site)


VARIANT = SwiGlu
