"""This module decides which tokens a hypothesis may take next."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from polyhead.train.search import Goal, Symbols
from polyhead.train.search.transfers import upload


class Constraints:
    """Constraints enforce length limits, forced prefixes, banned tokens and the ban on repeated n-grams.

    They only mask tokens and never renormalise, so an output's score stays the model's own.
    """

    def __init__(self, symbols: Symbols, goals: Sequence[Goal], no_repeat_ngram: int = 0) -> None:
        self.symbols, self.goals, self._ngram = symbols, goals, no_repeat_ngram
        self._min_lengths, self._max_lengths, self._prefix_lengths = np.array(
            [(g.min_length, g.max_length, len(g.prefix)) for g in goals]
        ).T
        self._banned: Tensor | None = None  # `symbols.banned`, once it is on the device

    @property
    def reads_history(self) -> bool:
        """Return whether `apply` depends on the tokens so far, and not only on their number."""
        return self._ngram > 0

    def apply(self, scores: Tensor, length: int, history: np.ndarray, sentences: np.ndarray) -> None:
        """Set the scores of forbidden tokens to -inf, in place and without waiting for the device.

        `scores` is [hypotheses, vocabulary], and `sentences` gives each hypothesis's sentence. Each hypothesis has
        `length` tokens, which are in `history` as [hypotheses, length] if `reads_history` is true.
        """
        eos, size, device, flat = self.symbols.end, scores.shape[1], scores.device, scores.view(-1)
        in_prefix = length < self._prefix_lengths[sentences]
        if (rows := np.flatnonzero(in_prefix | (length >= self._max_lengths[sentences]))).size:
            only = [self.goals[sentences[row]].prefix[length] if in_prefix[row] else eos for row in rows]
            forced = upload(rows * size + only, device)
            kept = flat.index_select(0, forced)

        if self._banned is None:
            self._banned = upload(np.array(self.symbols.banned, np.int64), device)
        scores.index_fill_(1, self._banned, -torch.inf)
        places = np.flatnonzero(length < self._min_lengths[sentences]) * size + eos
        if 0 < self._ngram <= length:
            grams = sliding_window_view(history, self._ngram, 1)
            row, place = (grams[:, :, :-1] == history[:, None, length - self._ngram + 1 :]).all(2).nonzero()
            places = np.concatenate([places, row * size + grams[row, place, -1]])
        if places.size:
            flat.index_fill_(0, upload(places, device), -torch.inf)
        if rows.size:
            scores.index_fill_(0, upload(rows, device), -torch.inf)
            flat.index_copy_(0, forced, kept)
