"""What decoding remembers between steps."""

from collections import defaultdict
from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class State:
    """One mixer's memory. A sentence's hypotheses are consecutive, and every sentence has as many."""

    by_hypothesis: dict[str, Tensor] = field(default_factory=dict)  # axis 0 is the hypothesis
    by_sentence: dict[str, Tensor] = field(default_factory=dict)  # axis 0 is the sentence
    _lengths: dict[str, int] = field(default_factory=dict)

    def append(self, name: str, new: Tensor) -> Tensor:
        """Add one position's [hypotheses, heads, width], and return all so far as [hypotheses, heads, length, width].

        There is room for a few more, so that most steps copy the past only when the search reorders it.
        """
        length, kept = self._lengths.get(name, 0), self.by_hypothesis.get(name)
        if kept is None or length == kept.shape[2]:
            larger = new.new_empty(*new.shape[:2], length + max(4, length // 4), new.shape[2])
            if kept is not None:
                larger[:, :, :length] = kept
            kept = self.by_hypothesis[name] = larger
        kept[:, :, length] = new
        self._lengths[name] = length + 1
        return kept[:, :, : length + 1]


class Cache:
    """States by depth and role, not by module, so that a block which recurs over depth has one for each turn."""

    def __init__(self) -> None:
        self.length = 0
        self._states: dict[tuple[int, str], State] = defaultdict(State)

    def state(self, depth: int, role: str) -> State:
        return self._states[depth, role]

    def select(self, hypotheses: Tensor, sentences: Tensor | None = None) -> None:
        """Keep these hypotheses, in this order; and, when some have finished, only these sentences."""
        for state in self._states.values():
            state.by_hypothesis = {name: x.index_select(0, hypotheses) for name, x in state.by_hypothesis.items()}
            if sentences is not None:
                state.by_sentence = {name: x.index_select(0, sentences) for name, x in state.by_sentence.items()}
