"""Required terms, by dynamic beam allocation (Post and Vilar, 2018).

Hypotheses compete only with those that have written as many of the terms' tokens, so that one which has paid for an
unlikely term is not pushed out by those that still owe it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

import numpy as np
from torch import Tensor


def widened(beam: int, terms: Sequence[Sequence[int]]) -> int:
    """A beam with room for every stage of progress. A narrower one would put the terms first, wherever they belong."""
    return beam + 2 * sum(map(len, terms))


class Terms:
    def __init__(self, terms: Sequence[Sequence[int]]) -> None:
        self._terms = [_spell(term) for term in terms]
        self._tokens = sum(map(len, terms))

    def choose(
        self, history: np.ndarray, totals: np.ndarray, scores: Tensor, likeliest: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """One sentence's next beam: its parents, tokens and totals. Last, the total at which each parent may end.

        `scores` are the log-probabilities after each hypothesis of `history`, and `likeliest` its best tokens.
        """
        written = [_spell(tokens) for tokens in history.tolist()]
        owed = [self._owed(text) for text in written]
        pairs = sorted(
            {
                (parent, token)
                for parent, best in enumerate(likeliest.tolist())
                for token in chain(best, (ord(term[done]) for term, done in owed[parent]))
            }
        )
        parents, tokens = np.array(pairs).T
        reached = totals[parents] + scores[parents, tokens].cpu().numpy()

        stages = defaultdict(list)
        for candidate in np.argsort(-reached, kind="stable"):
            if reached[candidate] > -np.inf:
                stages[self._progress(written[parents[candidate]] + chr(tokens[candidate]))].append(candidate)
        turns = zip_longest(*(stages[stage] for stage in sorted(stages, reverse=True)))
        chosen = [candidate for candidate in chain.from_iterable(turns) if candidate is not None][:size]

        complete = set(stages[self._tokens])
        bar = min((reached[candidate] for candidate in chosen if candidate in complete), default=-np.inf)
        bars = np.array([np.inf if terms else bar for terms in owed])
        spare = (0, size - len(chosen))
        return (
            np.pad(parents[chosen], spare),
            np.pad(tokens[chosen], spare),
            np.pad(reached[chosen], spare, constant_values=-np.inf),
            bars,
        )

    def _owed(self, text: str) -> list[tuple[str, int]]:
        """The terms that `text` lacks, each with the number of its first tokens that `text` ends in."""
        return [
            (term, next(done for done in reversed(range(len(term))) if text.endswith(term[:done])))
            for term in self._terms
            if term not in text
        ]

    def _progress(self, text: str) -> int:
        owed = self._owed(text)
        return self._tokens - sum(len(term) for term, _ in owed) + max((done for _, done in owed), default=0)


def _spell(tokens: Iterable[int]) -> str:
    """One character a token, so that finding a term is finding a substring."""
    return "".join(map(chr, tokens))
