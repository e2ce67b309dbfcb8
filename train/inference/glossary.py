"""This module matches a glossary against source texts."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from polyhead.data_pipeline.text.words import words


class Glossary:
    """A glossary finds source terms in a text, and gives the target terms that its translation must contain.

    Terms match as whole words, ignoring case, from left to right. The longest term that starts at a word wins. A
    combining mark belongs to its word, and a letter matches whether its accent is composed with it or not.
    """

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._targets = {_folded(source): target for source, target in reversed(list(entries.items()))}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # the lengths of the terms that start with each word
        for term in filter(None, self._targets):
            self._lengths[term[0]].add(len(term))

    def required(self, text: str) -> list[str]:
        """Return the target term of each match in `text`, in order."""
        return [term for _, _, term in self.matches(words(text))]

    def matches(self, text_words: Sequence[str]) -> list[tuple[int, int, str]]:
        """Return each match among a text's words: the indices of its first and its last word, and its target term."""
        found, start, matches = tuple("".join(_folded(word)) for word in text_words), 0, []
        while start < len(found):
            spans = (found[start : start + length] for length in self._lengths.get(found[start], ()))
            if match := max((span for span in spans if span in self._targets), key=len, default=()):
                matches.append((start, start + len(match) - 1, self._targets[match]))
            start += len(match) or 1
        return matches


def _folded(text: str) -> tuple[str, ...]:
    """Return the words in the form that Unicode's canonical caseless matching compares, composed again."""
    return tuple(words(unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())))
