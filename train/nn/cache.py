"""This module holds the KV cache, and any other state that incremental decoding keeps between steps."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Layout


@dataclass
class State:
    """A state holds what one mixer keeps between decoding steps, such as an attention's keys and values.

    A sentence's hypotheses are consecutive, and every sentence has the same number of them.
    """

    by_hypothesis: dict[str, Tensor] = field(default_factory=dict)  # axis 0 is the hypothesis
    by_sentence: dict[str, Tensor] = field(default_factory=dict)  # axis 0 is the sentence
    position: int = 0  # the position of the newest token
    _lengths: dict[str, int] = field(default_factory=dict)

    def append(self, name: str, new: Tensor, window: int | None = None) -> Tensor:
        """Add one position's [hypotheses, heads, width], and return all so far as [hypotheses, heads, length, width].

        The buffer has spare room, so most steps copy the past only when the search reorders it. With a `window`, only
        that many earlier positions are kept.
        """
        end, kept = self._lengths.get(name, 0), self.by_hypothesis.get(name)
        length = end if window is None else min(end, window)
        if kept is None or end == kept.shape[2]:
            larger = new.new_empty(*new.shape[:2], length + max(4, length // 4), new.shape[2])
            if kept is not None:
                larger[:, :, :length] = kept[:, :, end - length :]
            kept = self.by_hypothesis[name] = larger
            end = length
        kept[:, :, end] = new
        self._lengths[name] = end + 1
        return kept[:, :, end - length : end + 1]


def positions_of(place: Layout | State, x: Tensor) -> Tensor:
    """Return each token's position in its sequence."""
    return place.positions if isinstance(place, Layout) else torch.full((len(x),), place.position, device=x.device)


class Cache:
    """The KV cache holds a `State` for each mixer of a decoder, and the number of positions decoded so far.

    States are keyed by depth and role ("self" or "cross") rather than by module, so that a block which is shared over
    depth has one for each time that it runs.
    """

    def __init__(self) -> None:
        self.length = 0
        self._states: dict[tuple[int, str], State] = defaultdict(State)

    def state(self, depth: int, role: str) -> State:
        state = self._states[depth, role]
        state.position = self.length
        return state

    def select(self, hypotheses: Tensor, sentences: Tensor | None = None) -> None:
        """Keep these hypotheses, in this order. If `sentences` is given, keep only those sentences."""
        for state in self._states.values():
            state.by_hypothesis = {name: x.index_select(0, hypotheses) for name, x in state.by_hypothesis.items()}
            if sentences is not None:
                state.by_sentence = {name: x.index_select(0, sentences) for name, x in state.by_sentence.items()}
