"""This module samples outputs from a model instead of searching for the best one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polyhead.train.search import Decoder, Hypothesis, LengthPenalty
from polyhead.train.search.constraints import Constraints
from polyhead.train.search.greedy import single_search
from polyhead.train.search.transfers import upload

_COLDEST = 1e-200  # Divided by a lower temperature, every score could overflow to -inf.


@dataclass(frozen=True)
class Sampler:
    """A sampler draws the next token with a temperature, top-k filtering and top-p (nucleus) filtering."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def draw(self, scores: Tensor, uniform: Tensor) -> Tensor:
        """Return, for each row, the token at which the cumulative distribution passes its `uniform` in [0, 1)."""
        tokens = None
        if self.top_k or self.top_p < 1:
            scores, tokens = scores.topk(min(self.top_k or scores.shape[1], scores.shape[1]))
        weights = (scores.double() / max(self.temperature, _COLDEST)).softmax(1)
        if self.top_p < 1:
            weights *= weights.cumsum(1) - weights < self.top_p
        sums = weights.cumsum(1)
        places = torch.searchsorted(sums, uniform[:, None] * sums[:, -1:], right=True).clamp(max=sums.shape[1] - 1)
        return (places if tokens is None else tokens.gather(1, places))[:, 0]


def sample(
    decoder: Decoder, rules: Constraints, penalty: LengthPenalty, sampler: Sampler, seeds: Sequence[Sequence[int]]
) -> list[list[Hypothesis]]:
    """Return one sampled hypothesis for each sentence, or none where the constraints leave no token.

    Each sentence has a generator of its own, so batching does not change what it draws.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]

    def draw(scores: Tensor, sentences: np.ndarray) -> Tensor:
        uniform = np.array([generators[sentence].random() for sentence in sentences])
        return sampler.draw(scores, upload(uniform, scores.device))

    return single_search(decoder, rules, penalty, draw)
