"""This variant gates the feed-forward network as T5 1.1 and mT5 do: (activation(x W) ⊙ x V) W₂, without biases.

Unlike `swiglu`, it keeps the model's activation and its whole `ffn_width`, so it has half as many parameters again.
"""

import torch
from torch import Tensor, nn

from polyhead.train.nn.feed_forward import ACTIVATIONS
from polyhead.train.nn.variant import Site, Variant


class Gated(nn.Module):
    """This network multiplies an activated projection by a plain one. `gate_value` holds both, the gate first."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        config, self.kernels = site.config, site.kernels
        self.activation, self.dropout = config.activation, config.activation_dropout
        self.gate_value, self.output = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
            for shape in ((2 * config.ffn_width, config.width), (config.width, config.ffn_width))
        )

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self._linear(x, self.gate_value).chunk(2, -1)
        hidden = ACTIVATIONS[self.activation](gate) * value
        return self._linear(self.kernels.dropout_add(hidden, None, self.dropout if self.training else 0.0), self.output)

    def _linear(self, x: Tensor, weight: Tensor) -> Tensor:
        return self.kernels.linear(x, weight, x.new_zeros(len(weight)))


class GatedFeedForward(Variant):
    """This variant replaces every feed-forward network by a gated one."""

    fixed_shapes = True

    def feed_forward(self, site: Site) -> nn.Module:
        return Gated(site)


VARIANT = GatedFeedForward
