"""This module decodes with one hypothesis for each sentence, as greedy search and sampling do.

The chosen token goes straight back into the model, so a GPU can run several steps before the host reads any of them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from polyhead.train.search import Decoder, Hypothesis, LengthPenalty
from polyhead.train.search.constraints import Constraints
from polyhead.train.search.transfers import download

# The host reads a GPU's tokens after this many steps, so a finished sentence stays in the batch for up to three more.
STEPS_AHEAD = 4


@torch.inference_mode()
def single_search(
    decoder: Decoder, rules: Constraints, penalty: LengthPenalty, choose: Callable[[Tensor, np.ndarray], Tensor]
) -> list[list[Hypothesis]]:
    """Return one hypothesis for each sentence, or none where the constraints leave no token.

    `choose` takes the log-probabilities and the sentence of each of their rows, and returns each row's next token.
    """
    found: list[list[Hypothesis]] = [[] for _ in rules.goals]
    max_lengths = np.array([goal.max_length for goal in rules.goals])
    active, totals = np.arange(len(found)), np.zeros(len(found))
    history = np.empty((len(found), 0), np.int64)  # the tokens that the host has read
    tokens = torch.full((len(found),), rules.symbols.start)
    unread: list[Tensor] = []  # each later step's tokens, and then their log-probabilities
    while True:
        length = history.shape[1] + len(unread) // 2
        scores = decoder.step(tokens)
        rules.apply(scores, length, history, active)
        tokens = choose(scores, active)
        unread += [tokens, scores.gather(1, tokens[:, None])[:, 0]]
        ahead = 1 if scores.is_cpu or rules.reads_history else STEPS_AHEAD
        if len(unread) < 2 * ahead and length < max_lengths[active].max():
            continue

        steps, unread, going = download(*unread), [], np.ones(len(active), bool)
        for chosen, values in zip(steps[::2], steps[1::2], strict=True):
            totals = totals + values
            going &= totals > -np.inf  # This is false for NaN too, so the search of a diverged model ends.
            ended = going & (chosen == rules.symbols.end)
            for row in np.flatnonzero(ended):
                found[active[row]].append(penalty.finish(history[row].tolist(), float(totals[row])))
            going &= ~ended
            history = np.concatenate([history, chosen[:, None]], 1)
        if not going.any():
            return found
        if not going.all():
            staying = np.flatnonzero(going)
            decoder.select(torch.from_numpy(staying), torch.from_numpy(staying))
            active, totals, history = active[staying], totals[staying], history[staying]
            tokens = torch.tensor(history[:, -1])
