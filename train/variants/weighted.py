"""The Weighted Transformer (Ahmed, Keskar and Socher, 2017) makes each head a branch through the feed-forward layer.

    branch_i = κ_i · head_i W_i,    output = Σ_i α_i · FFN(branch_i)

with the usual residual sums and norms around both steps. The branches share the network, so the only new parameters
are κ and α. The paper projects those onto the simplex after each update. Here they are softmaxes, which no optimizer,
sharding or averaging of checkpoints can move off it.
"""

from typing import cast

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.blocks import Block, within
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import Site, Variant


class Branches(nn.Module):
    """This module replaces an attention's output projection, and keeps each head's output as a separate branch.

    It maps [tokens, heads * width] to [heads * tokens, model width].
    """

    def __init__(self, projection: nn.Linear, heads: int) -> None:
        super().__init__()
        self.weight, self.bias = projection.weight, projection.bias
        self.kappa_logits = nn.Parameter(torch.zeros(heads))

    def forward(self, x: Tensor) -> Tensor:
        kappa = self.kappa_logits.softmax(0)
        # κ and α each start at 1 / heads. W is stored that much smaller, so that it learns as fast as the plain one.
        weights = self.weight.T.unflatten(0, (len(kappa), -1)) * (len(kappa) ** 2 * kappa)[:, None, None]
        return torch.baddbmm(self.bias, x.unflatten(1, (len(kappa), -1)).transpose(0, 1), weights).flatten(0, 1)


class BranchedBlock(Block):
    """This block runs the feed-forward network on each head's branch, and sums the results with weights α.

    The attention just before that network is the one that branches. In a decoder that reads an encoder, that is the
    cross attention.
    """

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.branches = site.config.heads
        last = self.cross_attention if site.reads_encoder else self.self_attention
        last.output = Branches(cast(nn.Linear, last.output), self.branches)
        self.alpha_logits = nn.Parameter(torch.zeros(self.branches))

    def forward(self, x: Tensor, place: Layout | Cache, depth: int, *encoded: Tensor | Layout) -> Tensor:
        attention, norm, role = self.self_attention, self.self_attention_norm, "self"
        if self.reads_encoder:
            x = self.residual(x, norm, attention, within(place, depth, role))
            attention, norm, role = self.cross_attention, self.cross_attention_norm, "cross"
        heads = attention(self.read(x, norm), within(place, depth, role), *encoded)
        branches = self.write(x.repeat(self.branches, 1), norm, heads)
        changes = self.feed_forward(self.read(branches, self.feed_forward_norm))
        alpha = self.alpha_logits.softmax(0)
        x, change = ((alpha @ each.view(self.branches, -1)).view(x.shape) for each in (branches, changes))
        return self.write(x, self.feed_forward_norm, change)


class Weighted(Variant):
    """This variant replaces every block by a `BranchedBlock`."""

    fixed_shapes = True

    def check(self, config: ModelConfig) -> None:
        others = config.replacing("self_attention", "heads")
        if config.encoder_layers and "average_attention" in others:  # that decoder branches at its cross attention
            others.remove("average_attention")
        if others:
            raise ValueError(f"its branches are the heads of attention, which {others[0]} changes")

    def block(self, site: Site) -> nn.Module:
        return BranchedBlock(site)


VARIANT = Weighted
