"""Measure how often a multilingual model answers in the wrong language.

The languages are told apart by naive Bayes over character trigrams, which is learnt from the evaluated set's own
sources and references. So it needs no download and knows every language of the set, but no other.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import regex

_WORD = regex.compile(r"[\p{L}\p{M}]+")
_PSEUDOCOUNT = 0.1
_MARGIN = 2.0  # Another language must be likelier by this many nats, which a name or a number alone is not.


class Identifier:
    """This classifier knows the languages of the sentences that it is given."""

    def __init__(self, by_language: Mapping[str, Iterable[str]]) -> None:
        self._counts = {
            language: Counter(gram for text in set(texts) for gram in _grams(text))
            for language, texts in by_language.items()
        }
        known = len(set().union(*self._counts.values())) + 1
        self._totals = {language: counts.total() + _PSEUDOCOUNT * known for language, counts in self._counts.items()}

    def is_other(self, text: str, language: str) -> bool:
        """Tell whether a text clearly reads as another language than this one."""
        grams = [gram for gram in _grams(text) if any(gram in counts for counts in self._counts.values())]
        scores = {
            own: sum(math.log((counts[gram] + _PSEUDOCOUNT) / self._totals[own]) for gram in grams)
            for own, counts in self._counts.items()
        }
        return max(scores.values()) > scores[language] + _MARGIN

    def off_target(self, outputs: Sequence[str], language: str) -> float:
        """Return the share of the outputs that are in another language."""
        return sum(self.is_other(text, language) for text in outputs) / len(outputs)


def _grams(text: str) -> list[str]:
    """Return a text's letters, which suit scripts without spaces, and the trigrams of its words."""
    words = [f" {word} " for word in _WORD.findall(text.casefold())]
    return [*"".join(words).replace(" ", ""), *(word[at : at + 3] for word in words for at in range(len(word) - 2))]
