"""Drawing outputs at random."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polyhead.train.search import Decoder, Hypothesis, Penalty
from polyhead.train.search.rules import Rules


@dataclass(frozen=True)
class Sampler:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def draw(self, scores: Tensor, uniform: Tensor) -> Tensor:
        """The token at which each row's cumulative distribution passes its number from [0, 1)."""
        tokens = None
        if self.top_k or self.top_p < 1:
            scores, tokens = scores.topk(min(self.top_k or scores.shape[1], scores.shape[1]))
        weights = (scores.double() / self.temperature).softmax(1)
        if self.top_p < 1:
            weights *= weights.cumsum(1) - weights < self.top_p
        sums = weights.cumsum(1)
        places = torch.searchsorted(sums, uniform[:, None] * sums[:, -1:], right=True).clamp(max=sums.shape[1] - 1)
        return (places if tokens is None else tokens.gather(1, places))[:, 0]


@torch.inference_mode()
def sample(
    decoder: Decoder, rules: Rules, penalty: Penalty, sampler: Sampler, seeds: Sequence[Sequence[int]]
) -> list[list[Hypothesis]]:
    """One hypothesis for each sentence, or none where the rules leave no token.

    Each sentence has a generator of its own, so batching does not change what it draws.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]
    found: list[list[Hypothesis]] = [[] for _ in seeds]
    active, totals = np.arange(len(seeds)), np.zeros(len(seeds))
    history = np.full((len(seeds), 1), rules.symbols.start)
    while True:
        scores = decoder.step(torch.tensor(history[:, -1]))
        rules.apply(scores, history[:, 1:], active)
        uniform = torch.tensor([generators[sentence].random() for sentence in active], dtype=torch.float64)
        drawn = sampler.draw(scores, uniform.to(scores.device))[:, None]
        totals = totals + scores.gather(1, drawn)[:, 0].cpu().numpy()
        history = np.concatenate([history, drawn.cpu().numpy()], 1)

        possible, ended = totals > -np.inf, history[:, -1] == rules.symbols.end
        for row in np.flatnonzero(possible & ended):
            found[active[row]].append(penalty.finish(history[row, 1:-1].tolist(), float(totals[row])))
        staying = np.flatnonzero(possible & ~ended)
        if not len(staying):
            return found
        if len(staying) < len(active):
            decoder.select(torch.from_numpy(staying), torch.from_numpy(staying))
            active, totals, history = active[staying], totals[staying], history[staying]
