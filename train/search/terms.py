"""This module makes outputs contain required terms, by dynamic beam allocation (Post and Vilar, 2018).

Hypotheses are grouped into banks by how many of the terms' tokens they have written, and compete only within a bank. So
one that has written an unlikely term is not pushed out by those that have yet to write it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


def widened(beam: int, terms: Sequence[Sequence[int]]) -> int:
    """Return a beam size with room for every bank.

    A narrower beam would put the terms at the start of the output, wherever they belong.
    """
    return beam + 2 * sum(map(len, terms))


class Terms:
    """This class holds one sentence's required terms, and works out how far each hypothesis has come with them.

    A hypothesis's bank is the number of tokens in its complete terms, plus those of its longest partial one.
    """

    def __init__(self, terms: Sequence[Sequence[int]]) -> None:
        self._terms = [_as_string(term) for term in terms]
        self._tokens = sum(map(len, terms))

    def step(self, history: np.ndarray) -> "TermStep":
        """Return the tokens that advance a term after each hypothesis of `history`, and the banks that they lead to."""
        complete, rows = [], []
        for parent, text in enumerate(map(_as_string, history.tolist())):
            missing = [term for term in self._terms if term not in text]
            complete.append(self._tokens - sum(map(len, missing)))
            finished, partial, offered = Counter[str](), Counter[str](), set()
            for term in missing:
                # A term such as "a a b" can have been begun at several places. The furthest counts for each token.
                begun = [done for done in range(len(term)) if text.endswith(term[:done])]
                offered.add(term[begun[-1]])
                for token, done in {term[done]: done + 1 for done in begun}.items():
                    if done == len(term):
                        finished[token] += done
                    else:
                        partial[token] = max(partial[token], done)
            rows += [
                (parent, ord(token), complete[-1] + finished[token] + partial[token], token in offered)
                for token in sorted({*finished, *partial})
            ]
        parents, tokens, banks, are_offered = np.array(rows, np.int64).reshape(-1, 4).T
        return TermStep(parents, tokens, banks, are_offered > 0, np.array(complete), self._tokens)


@dataclass(frozen=True)
class TermStep:
    """This class shares one sentence's beam among the banks for one step.

    Its first four arrays have an entry for each pair of a hypothesis and a token that advances one of its terms.
    """

    parents: np.ndarray
    tokens: np.ndarray
    banks: np.ndarray
    offered: np.ndarray  # whether the pair is a candidate even if its token is not among the likeliest
    complete: np.ndarray  # each hypothesis's bank after any other token
    last_bank: int

    def choose(
        self, totals: np.ndarray, top_tokens: np.ndarray, top_scores: np.ndarray, scores: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the next beam as parents, tokens and total log-probabilities, and then the cut-offs.

        `top_tokens` are each hypothesis's likeliest tokens, and `scores` the log-probabilities of `self.tokens`. A
        hypothesis may finish if its total with EOS reaches its cut-off, which is infinite while it lacks a term.
        """
        advancing = self.parents << 32 | self.tokens
        likeliest = np.arange(len(totals))[:, None] << 32 | top_tokens
        pairs, firsts = np.unique(np.append(likeliest, advancing[self.offered]), return_index=True)
        parents, tokens = pairs >> 32, pairs & 0xFFFFFFFF
        next_totals = totals[parents] + np.append(top_scores, scores[self.offered])[firsts]
        banks, places = self.complete[parents], pairs.searchsorted(advancing).clip(max=len(pairs) - 1)
        present = pairs[places] == advancing
        banks[places[present]] = self.banks[present]

        # The banks take turns, from the highest down, and each gives its best remaining candidate.
        order = np.lexsort((-next_totals, -banks))
        order = order[next_totals[order] > -np.inf]
        turns = np.arange(len(order)) - (-banks[order]).searchsorted(-banks[order])
        chosen = order[np.argsort(turns, kind="stable")[:size]]

        cutoff = min(next_totals[chosen[banks[chosen] == self.last_bank]], default=-np.inf)
        spare = (0, size - len(chosen))
        return (
            np.pad(parents[chosen], spare),
            np.pad(tokens[chosen], spare),
            np.pad(next_totals[chosen], spare, constant_values=-np.inf),
            np.where(self.complete < self.last_bank, np.inf, cutoff),
        )


def _as_string(tokens: Iterable[int]) -> str:
    """Encode each token as one character, so that finding a term is finding a substring."""
    return "".join(map(chr, tokens))
