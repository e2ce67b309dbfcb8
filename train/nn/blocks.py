"""This module defines a block, which is one layer of an encoder or a decoder.

ZeRO stage 3 gathers a parameter around the `forward` of the module that owns it, so each module reads only parameters
of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.attention import attention
from polyhead.train.nn.cache import Cache, State
from polyhead.train.nn.feed_forward import feed_forward
from polyhead.train.nn.norm import norm
from polyhead.train.nn.scoring import Scoring
from polyhead.train.nn.variant import Site

Mixer = Callable[[Site], nn.Module]


class Block(nn.Module):
    """A block applies self-attention, cross attention if it reads an encoder, and a feed-forward network.

    Each sub-layer has a residual connection, dropout and a norm, arranged as pre-norm or post-norm.
    """

    def __init__(self, site: Site, mixer: Mixer = attention) -> None:
        super().__init__()
        self.config, self.kernels, self.reads_encoder = site.config, site.kernels, site.reads_encoder
        self.self_attention, self.self_attention_norm = mixer(site), norm(site)
        self.feed_forward, self.feed_forward_norm = feed_forward(site), norm(site)
        if site.reads_encoder:
            self.cross_attention, self.cross_attention_norm = attention(replace(site, kind="cross")), norm(site)

    def forward(self, x: Tensor, place: Layout | Cache, depth: int, *encoded: Tensor | Layout) -> Tensor:
        """Apply the block. `encoded` is the encoder's output and its layout, for a block that reads one."""
        return self.sublayers(x, place, depth, encoded)

    def sublayers(
        self,
        x: Tensor,
        place: Layout | Cache,
        depth: int,
        encoded: Sequence[Tensor | Layout],
        scoring: Scoring | None = None,
    ) -> Tensor:
        """Apply the sub-layers in turn. A `scoring` is handed to self-attention."""
        given = [scoring] if scoring else []
        x = self.residual(x, self.self_attention_norm, self.self_attention, within(place, depth, "self"), *given)
        if self.reads_encoder:
            cross = within(place, depth, "cross")
            x = self.residual(x, self.cross_attention_norm, self.cross_attention, cross, *encoded)
        return self.residual(x, self.feed_forward_norm, self.feed_forward)

    def residual(self, x: Tensor, norm: nn.Module, sublayer: Callable[..., Tensor], *arguments: object) -> Tensor:
        """Apply `sublayer` with its norm, dropout and residual connection."""
        return self.write(x, norm, sublayer(self.read(x, norm), *arguments))

    def read(self, x: Tensor, norm: nn.Module) -> Tensor:
        """Return a sub-layer's input: `x` normalised under pre-norm, and unchanged under post-norm."""
        return norm(x) if self.config.norm == "pre" else x

    def write(self, x: Tensor, norm: nn.Module, change: Tensor) -> Tensor:
        """Add a sub-layer's output `change` to `x` after dropout, and normalise the sum under post-norm."""
        dropout = self.config.dropout if self.training else 0.0
        return self.kernels.dropout_add(change, x, dropout) if self.config.norm == "pre" else norm(x, change, dropout)


def within(place: Layout | Cache, depth: int, role: str) -> Layout | State:
    """Return what one mixer takes as its `place`: the layout itself, or that mixer's state in the KV cache."""
    return place if isinstance(place, Layout) else place.state(depth, role)


def block(site: Site) -> nn.Module:
    """Build the block for this site, or a variant's replacement."""
    return site.part("block", Block)
