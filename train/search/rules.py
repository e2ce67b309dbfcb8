"""Which tokens may come next."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from polyhead.train.search import Goal, Symbols


class Rules:
    """They only strike tokens out and never renormalise, so an output's score stays the model's own."""

    def __init__(self, symbols: Symbols, goals: Sequence[Goal], no_repeat_ngram: int = 0) -> None:
        self.symbols, self.goals, self._ngram = symbols, goals, no_repeat_ngram
        self._least, self._most, self._forced = np.array([(g.min_length, g.max_length, len(g.prefix)) for g in goals]).T

    def apply(self, scores: Tensor, history: np.ndarray, sentences: np.ndarray) -> None:
        """`scores` is [hypotheses, vocabulary], `history` [hypotheses, length], and `sentences` says whose each is."""
        length, end = history.shape[1], self.symbols.end
        in_prefix = length < self._forced[sentences]
        rows = np.flatnonzero(in_prefix | (length >= self._most[sentences]))
        only = [self.goals[sentences[row]].prefix[length] if in_prefix[row] else end for row in rows]
        kept = scores[rows, only] if only else None

        scores[:, list(self.symbols.banned)] = -torch.inf
        if (short := np.flatnonzero(length < self._least[sentences])).size:
            scores[short, end] = -torch.inf
        if 0 < self._ngram <= length:
            grams = sliding_window_view(history, self._ngram, 1)
            row, place = (grams[:, :, :-1] == history[:, None, length - self._ngram + 1 :]).all(2).nonzero()
            scores[row, grams[row, place, -1]] = -torch.inf
        if kept is not None:
            scores[rows] = -torch.inf
            scores[rows, only] = kept
