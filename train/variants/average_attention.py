"""In average attention (Zhang, Xiong and Su, 2018), the decoder averages its past instead of attending to it."""

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import tiles
from polyhead.train.nn.attention import linear
from polyhead.train.nn.cache import State
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.feed_forward import feed_forward
from polyhead.train.nn.variant import ADDED, Site, Variant


class Average(nn.Module):
    """This mixer gates each token with the cumulative mean of its sequence, after an optional feed-forward network."""

    def __init__(self, site: Site, with_feed_forward: bool) -> None:
        super().__init__()
        self.feed_forward = feed_forward(site) if with_feed_forward else nn.Identity()
        self.gates = linear(2 * site.config.width, 2 * site.config.width)

    def forward(self, x: Tensor, place: Layout | State) -> Tensor:
        past = self.feed_forward(_mean_so_far(x.to(torch.promote_types(x.dtype, torch.float32)), place).to(x.dtype))
        input_gate, forget_gate = self.gates(torch.cat([x, past], 1)).sigmoid().chunk(2, 1)
        return torch.addcmul(input_gate * x, forget_gate, past)


def _mean_so_far(x: Tensor, place: Layout | State) -> Tensor:
    """Return, for each token, the mean of its sequence up to and including it."""
    if isinstance(place, State):
        total = place.by_hypothesis["sum"] = x + place.by_hypothesis.get("sum", 0)
        return total / (place.position + 1)
    # Sum each sentence separately: differences of one sum over the batch would carry other sentences' rounding errors.
    unused = x.new_empty(len(x), 1, 0)
    sums = tiles.tiling(place, place, True, None).apply(lambda _, __, v, ___: v.cumsum(2), unused, unused, x[:, None])
    return sums[:, 0] / (place.positions[:, None] + 1)


class AverageAttention(Variant):
    """This variant replaces the decoder's self-attention by `Average`, with a feed-forward network if `ffn` is set."""

    ffn: bool = True

    def check(self, config: ModelConfig) -> None:
        if not config.decoder_layers:
            raise ValueError("it changes the decoder, and there is none")
        if config.positions == "none" and "universal" not in config.variants:
            raise ValueError(
                "an average has no queries and keys to carry positions, and model.positions is none. "
                "Set model.positions=sinusoidal"
            )
        if not config.encoder_layers and (idle := config.replacing("scoring", "window", *ADDED)):
            raise ValueError(f"it leaves no attention for {idle[0]} to change")

    def self_attention(self, site: Site) -> nn.Module | None:
        return Average(site, self.ffn) if site.kind == "decoder" else None


VARIANT = AverageAttention
