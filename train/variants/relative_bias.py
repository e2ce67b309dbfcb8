"""This variant implements T5's relative position bias (Raffel et al., 2020).

Each head adds a learned number to a score, chosen by the key's distance from the query. Near distances have a bucket
each, and far ones share buckets that widen logarithmically. All layers of a stack use one table.
"""

import math
from functools import cache
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.blocks import Block
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.scoring import Scoring
from polyhead.train.nn.stack import Stack
from polyhead.train.nn.variant import Site, Variant
from polyhead.train.search.transfers import upload


@cache
def buckets_of(buckets: int, reach: int, causal: bool, device: torch.device) -> Tensor:
    """Return the bucket of each distance from `-reach` to `reach`. Without `causal`, later keys have half of them."""
    with torch.inference_mode(False):
        distances = torch.arange(-reach, reach + 1, device="cpu")
        count = buckets if causal else buckets // 2
        far, exact = (-distances).clamp(min=0) if causal else distances.abs(), count // 2
        widening = torch.log(far.clamp(min=1) / exact) / math.log(reach / exact) * (count - exact)
        found = torch.where(far < exact, far, (exact + widening.long()).clamp(max=count - 1))
        return upload(found + (0 if causal else count) * (distances > 0), device)


class BiasedScoring(Scoring):
    """This scoring adds `biases`, [distances, heads], to the dot products. It lives for one call of one layer."""

    def __init__(self, biases: Tensor) -> None:
        super().__init__()
        self.biases = biases

    def scores(self, q: Tensor, k: Tensor, distances: Tensor) -> Tensor:
        reach = len(self.biases) // 2
        biases = F.embedding(distances.clamp(-reach, reach) + reach, self.biases)
        return super().scores(q, k, distances) + biases.permute(2, 0, 1)


class BiasedBlock(Block):
    """This block takes the biases as an argument, so that activation checkpointing passes their gradient back."""

    def forward(self, x: Tensor, place: Layout | Cache, depth: int, *given: Any) -> Tensor:
        return self.sublayers(x, place, depth, given[1:], BiasedScoring(given[0]))


class BiasedStack(Stack):
    """This stack owns the table, [buckets, heads], and hands each distance's biases to its blocks."""

    def __init__(self, site: Site, buckets: int, reach: int) -> None:
        super().__init__(site, BiasedBlock)
        self.distance_table = nn.Parameter(torch.zeros(buckets, site.config.heads))
        self._bucketing = buckets, reach, site.kind == "decoder"

    def forward(self, x: Tensor, place: Layout | Cache, *encoded: Tensor | Layout) -> Tensor:
        biases = F.embedding(buckets_of(*self._bucketing, x.device), self.distance_table)
        return super().forward(x, place, biases, *encoded)


class RelativeBias(Variant):
    """This variant biases self-attention by distance. From `max_distance` on, all distances share one bucket."""

    buckets: Annotated[int, Field(ge=4)] = 32
    max_distance: PositiveInt = 128

    def check(self, config: ModelConfig) -> None:
        if 2 * self.max_distance <= self.buckets:
            raise ValueError(f"max_distance={self.max_distance} must be more than half of buckets={self.buckets}")
        if others := config.replacing("block", "self_attention", "scoring", "heads"):
            raise ValueError(f"it changes the scores of the plain block's attention, which {others[0]} replaces")

    def stack(self, site: Site) -> nn.Module:
        return BiasedStack(site, self.buckets, self.max_distance)


VARIANT = RelativeBias
