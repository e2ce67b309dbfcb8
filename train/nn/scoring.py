"""This module computes attention in plain torch, in two steps that a variant can replace: `scores` and `mix`."""

from functools import partial

import torch
from torch import Tensor, nn

from polyhead.train.kernels.dropout import dropout_add
from polyhead.train.kernels.tiles import Tile, Tiling


class Scoring(nn.Module):
    """This module computes scaled dot-product attention. A subclass overrides `scores`, `mix` or both.

    Tensors are [count, heads, queries or keys, width], and this class does the masking. `distances` is [queries, keys]:
    a key's position minus the query's. It means nothing in cross attention.
    """

    def scores(self, q: Tensor, k: Tensor, distances: Tensor) -> Tensor:
        """Return the attention logits, [count, heads, queries, keys], before masking."""
        return (q * q.shape[3] ** -0.5) @ k.mT

    def mix(self, weights: Tensor, v: Tensor, distances: Tensor) -> Tensor:
        """Return the sum of the values under the attention weights."""
        return weights @ v

    def weights(self, q: Tensor, k: Tensor, tile: Tile) -> Tensor:
        """Return the attention weights: the softmax of the masked scores."""
        scores = self.scores(q, k, tile.distances)
        return (scores if tile.hidden is None else scores.masked_fill(tile.hidden, -torch.inf)).softmax(3)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, tiles: Tiling | Tile, dropout: float = 0.0) -> Tensor:
        """Attend over all tiles.

        One call serves them all, because ranks have unequal numbers of tiles and ZeRO stage 3 communicates in each
        call.
        """
        return tiles.apply(partial(self._attend, dropout), q, k, v)

    def _attend(self, dropout: float, q: Tensor, k: Tensor, v: Tensor, tile: Tile) -> Tensor:
        return self.mix(dropout_add(self.weights(q, k, tile), None, dropout), v, tile.distances)
