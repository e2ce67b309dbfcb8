"""Dividing a line into what a model can take, and joining the translations again.

A model that was trained on single sentences tends to translate one of several and drop the rest.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from polyhead.data_pipeline.languages import primary
from polyhead.train.translating.scripts import UNSPACED

_CLOSERS = "\"'”’“»«)\\]」』）"
_END = re.compile(rf"(?<![.!?…])([.!?…]+|[।؟።])[{_CLOSERS}]*\s+|[。！？]+[”’」』）]*\s*")
_LETTER = re.compile(r"[^\W\d_]")
_WORD_START = re.compile(r"\w")
_LAST_WORD = re.compile(r"[\w.]*$")
_FULL_WIDTH_END = re.compile("[。！？][”’」』）]*$")
_UNSPACED_PAIR = re.compile(f"[{UNSPACED}]{{2}}")
_LONGEST_ABBREVIATION = 20


def split(text: str, language: str) -> list[str]:
    sentences, start = [], 0
    for end in _END.finditer(text):
        following = _WORD_START.search(text, end.end())
        if following and _LETTER.search(text, start, end.start()) and _ends(text, end, following[0], language):
            sentences.append(text[start : end.end()].strip())
            start = end.end()
    return [*sentences, text[start:]]


def _ends(text: str, end: re.Match[str], following: str, language: str) -> bool:
    if end[1] is None:  # a full-width mark, which means nothing else
        return True
    if following.islower() and not text.islower():
        return False
    if end[1] != ".":
        return True
    word = _LAST_WORD.findall(text[max(0, end.start() - _LONGEST_ABBREVIATION) : end.start()])[0]
    initials = bool(re.fullmatch(r"([^\W\d]{1,2}\.)+[^\W\d]|[^\W\d]", word))
    return not (following.isdigit() or initials or word.lower() in _abbreviations(language))


@cache
def _abbreviations(language: str) -> frozenset[str]:
    """Moses's words after which a full stop ends no sentence; the English ones, for a language that it lacks."""
    from sacremoses.corpus import NonbreakingPrefixes  # slow to import, and most input never needs it

    return frozenset(word.lower() for word in NonbreakingPrefixes().words(primary(language)))


def cut(tokens: Sequence[int], most: int, pieces: Sequence[str]) -> list[list[int]]:
    """Runs of about equal length and at most `most` tokens, cut between words where that is possible."""
    runs, start = [], 0
    while (left := len(tokens) - start) > most:
        share = -(-left // -(-left // most))
        stops = range(start + share, start + share // 2, -1)
        stop = min(stops, key=lambda stop: _harm(pieces[tokens[stop]]))
        runs.append(list(tokens[start:stop]))
        start = stop
    return [*runs, list(tokens[start:])]


def _harm(piece: str) -> int:
    """Of a cut before this piece: none at a word's start, most inside the bytes of one character."""
    return 0 if piece.startswith("▁") else 2 if re.fullmatch("<0x[89AB].>", piece) else 1


def join(sentences: Iterable[str]) -> str:
    parts: list[str] = []
    for sentence in filter(None, sentences):
        close = not parts or _FULL_WIDTH_END.search(parts[-1]) or _UNSPACED_PAIR.match(parts[-1][-1] + sentence[0])
        parts += [sentence] if close else [" ", sentence]
    return "".join(parts)
