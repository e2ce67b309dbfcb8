"""This variant implements relative position representations (Shaw, Uszkoreit and Vaswani, 2018).

A learned vector for each clipped distance is added to the keys, and another to the values. A layer's heads share these
vectors.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from polyhead.train.nn.scoring import Scoring
from polyhead.train.nn.variant import Site, Variant


class RelativeScoring(Scoring):
    """This scoring adds a learned vector for the query's distance to each key and each value.

    Both terms are computed through [queries, distances], so that no tensor has a vector for each pair of tokens.
    """

    def __init__(self, clip: int, key_width: int, value_width: int) -> None:
        super().__init__()
        self.clip = clip
        self.key_table, self.value_table = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * clip + 1, width)))
            for width in (key_width, value_width)
        )

    def scores(self, q: Tensor, k: Tensor, distances: Tensor) -> Tensor:
        q = q * q.shape[3] ** -0.5
        return q @ k.mT + (q @ self.key_table.T).gather(3, self._rows(distances, q))

    def mix(self, weights: Tensor, v: Tensor, distances: Tensor) -> Tensor:
        # All far keys share a row. In 16 bits its sum would stop growing, as each small weight is rounded away.
        exact = weights.to(torch.promote_types(weights.dtype, torch.float32))
        by_distance = exact.new_zeros(*weights.shape[:3], len(self.value_table))
        by_distance = by_distance.scatter_add(3, self._rows(distances, weights), exact)
        return weights @ v + by_distance.to(weights.dtype) @ self.value_table

    def _rows(self, distances: Tensor, like: Tensor) -> Tensor:
        return (distances.clamp(-self.clip, self.clip) + self.clip).expand(*like.shape[:2], -1, -1)


class RelativePositions(Variant):
    """This variant adds relative positions to self-attention, with distances clipped to ±`clip`."""

    clip: PositiveInt = 16

    def scoring(self, site: Site) -> Scoring | None:
        return None if site.kind == "cross" else RelativeScoring(self.clip, *site.config.head_widths)


VARIANT = RelativePositions
