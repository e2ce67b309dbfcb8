"""This module turns a sentence's prefix, terms and length options into the `Goal` of its search, within the limits."""

import re
from collections.abc import Iterable, Sequence

from polyhead.data_pipeline.text.words import UNSPACED
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.inference import limits
from polyhead.train.inference.options import Options
from polyhead.train.search import Goal
from polyhead.train.search.terms import widened

EXTRA_LENGTH = 50  # As in the paper, an output is by default at most this many tokens longer than its input.

_STARTS_UNSPACED = re.compile(f"[{UNSPACED}]")


class Goals:
    """This class makes the goals for one model. `opening` holds the special tokens that start each of its outputs."""

    def __init__(self, vocabulary: Vocabulary, opening: Sequence[int]) -> None:
        self._vocabulary, self._opening = vocabulary, opening

    def goal(self, source_length: int, prefix: str, required: list[list[int]], options: Options) -> Goal:
        """Return the length bounds, the forced prefix and the required terms of one search, in tokens."""
        forced = self.target(prefix) if prefix else []
        usual = source_length + EXTRA_LENGTH + len(forced) + sum(map(len, required))
        ceiling = min(max(usual, limits.LONGEST_OUTPUT), limits.MOST_CACHE // widened(options.beam, required))
        limit = max(min(options.max_length or usual, ceiling), options.min_length, len(forced))
        opening = self._opening
        return Goal(len(opening) + limit, len(opening) + options.min_length, [*opening, *forced], required)

    def required(self, terms: Iterable[str]) -> tuple[list[list[int]], bool]:
        """Tokenise the distinct terms up to the limit on their tokens. Return them, and whether they are all."""
        required: list[list[int]] = []
        for tokens in filter(None, map(self._term, filter(None, dict.fromkeys(terms)))):
            if sum(map(len, required)) + len(tokens) > limits.MOST_TERM_TOKENS:
                return required, False
            required.append(tokens)
        return required, True

    def target(self, text: str) -> list[int]:
        """Tokenise a text of the output's side, without special tokens."""
        return self._vocabulary.tokenize([text], "target")[0]

    def _term(self, text: str) -> list[int]:
        """Tokenise a required term.

        SentencePiece treats any text as following a space, which is wrong in unspaced scripts such as Chinese. Such a
        term is tokenised after a placeholder, whose tokens are then dropped.
        """
        lead = "\U000f0000"  # a private-use character, which is part of no subword
        return self.target(lead + text)[len(self.target(lead)) :] if _STARTS_UNSPACED.match(text) else self.target(text)

    def refusal(self, prefix: str, terms: Iterable[str], options: Options) -> str | None:
        """Return the limit that a line with this prefix and these terms is past, or None if it is within all."""
        required, are_all = self.required(terms)
        if not are_all:
            return f"has terms of over {limits.MOST_TERM_TOKENS:,} tokens in all, which is the limit"
        beam = widened(options.beam, required)
        most = min(limits.LONGEST_OUTPUT, limits.MOST_FORCED_CACHE // beam)
        if len(self.target(prefix)) > most:
            return f"has a prefix of over {most:,} tokens, which is the limit with a beam of {beam:,}"
        if options.min_length > most:
            return f"has terms that widen the beam to {beam:,}, with which the limit for the min length is {most:,}"
        return None
