"""Split sentences as the first edition of the data rules did.

A run whose passages were cut by these rules needs the very same ones if its shards are prepared again, so nothing here
may change its results. New data is split by `sentences.py`.
"""

import re
from functools import cache

_CLOSERS = "\"'”’“»«)\\]」』）"
_END = re.compile(rf"(?<![.!?…])([.!?…]+|[।؟።])[{_CLOSERS}]*\s+|[。！？]+[”’」』）]*\s*")
_LETTER = re.compile(r"[^\W\d_]")
_WORD_START = re.compile(r"\w")
_LAST_WORD = re.compile(r"[\w.]*$")
_INITIALS = re.compile(r"([^\W\d]{1,2}\.)+[^\W\d]|[^\W\d]")
_LONGEST_ABBREVIATION = 20


def split(text: str) -> list[str]:
    """Split text into sentences by its punctuation, with the English abbreviations."""
    sentences, start, lower = [], 0, text.islower()
    for end in _END.finditer(text):
        following = _WORD_START.search(text, end.end())
        if following and _LETTER.search(text, start, end.start()) and _ends(end, following[0], lower):
            sentences.append(text[start : end.end()].strip())
            start = end.end()
    return [*sentences, text[start:]]


def _ends(end: re.Match[str], following: str, lower: bool) -> bool:
    """Tell whether the punctuation in `end` ends a sentence, given the first character of the next word."""
    if end[1] is None:  # Full-width punctuation always ends a sentence.
        return True
    if following.islower() and not lower:
        return False
    if end[1] != ".":
        return True
    word = _LAST_WORD.findall(end.string[max(0, end.start() - _LONGEST_ABBREVIATION) : end.start()])[0]
    return not (following.isdigit() or _INITIALS.fullmatch(word) or word.lower() in _abbreviations())


@cache
def _abbreviations() -> frozenset[str]:
    from sacremoses.corpus import NonbreakingPrefixes  # It is slow to import.

    return frozenset(word.lower() for word in NonbreakingPrefixes().words("en"))
