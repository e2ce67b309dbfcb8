"""A glossary: where a source term occurs, its target term is required."""

import re
from collections.abc import Mapping

from polyhead.train.translating.scripts import UNSPACED

_WORD = re.compile(rf"[^\W{UNSPACED}]+|\S")


class Glossary:
    """Terms match as whole words in any case, from the left, and the longest one that starts at a word wins."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._targets = {_words(source): target for source, target in reversed(list(entries.items()))}
        self._longest = max(map(len, self._targets), default=0)

    def required(self, text: str) -> list[str]:
        words, start, terms = _words(text) if self._targets else (), 0, []
        while start < len(words):
            stops = range(min(len(words), start + self._longest), start, -1)
            if stop := next((stop for stop in stops if words[start:stop] in self._targets), None):
                terms.append(self._targets[words[start:stop]])
            start = stop or start + 1
        return terms


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))
