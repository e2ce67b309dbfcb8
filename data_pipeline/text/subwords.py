"""Cut a sentence's tokens into runs that fit a model, at the places where a cut does the least harm."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import cache

import regex

from polyhead.data_pipeline.text.words import MARKS

_BYTE_PIECE = regex.compile("<0x([0-9A-F]{2})>")
# Byte-level BPE writes a printable byte as its Latin-1 character, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_OF = {0x100 + place: byte for place, byte in enumerate(_UNPRINTABLE)}

_LEANS_BACK = regex.compile(f" ?[{MARKS}]")
# These are a joiner, a virama that stacks the next consonant, and the vowels that Thai and Lao write before theirs.
_LEANS_FORWARD = regex.compile(r"[\u200d\p{Canonical_Combining_Class=Virama}\p{Logical_Order_Exception}]")
_CLOSING = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}\u0f0b\u200b]")
_WIDEST = 5  # A space and one character take at most this many tokens.


class _Harm(IntEnum):
    """These are the places at which a cut can fall, from the best to the worst."""

    AT_SPACE = 0
    AFTER_PUNCTUATION = 1
    IN_WORD = 2
    BEFORE_MARK = 3
    IN_CHARACTER = 4


def cut(tokens: Sequence[int], most: int, pieces: Sequence[str]) -> list[list[int]]:
    """Cut tokens into runs of about equal length and at most `most` tokens, between words where that is possible.

    `pieces` gives the subword of each id, as SentencePiece, byte-level BPE or WordPiece writes it. A character is
    parted from its marks, or its bytes from each other, only if together they have more than `most` tokens.
    """
    if len(tokens) <= most:
        return [list(tokens)]
    spell = cache(_speller(pieces))
    spelt = [spell(pieces[token]) for token in tokens]

    def harm(stop: int) -> _Harm:
        found = _harm(b"".join(spelt[max(0, stop - _WIDEST) : stop]), b"".join(spelt[stop : stop + _WIDEST]))
        return max(found, _Harm.IN_WORD) if spelt[stop - 1].isspace() else found  # A lone space starts the next word.

    def space(stops: Iterable[int]) -> int | None:
        return next((stop for stop in stops if stop >= len(tokens) or harm(stop) == _Harm.AT_SPACE), None)

    runs, start = [], 0
    while (left := len(tokens) - start) > most:
        share = -(-left // -(-left // most))
        even = range(start + share, start + share // 2, -1)
        longer, shorter = range(start + share + 1, start + most + 1), range(start + share // 2, start, -1)
        stop = space((*even, *longer))
        if not stop and (early := space(shorter)) and space(range(early + 1, early + most + 1)):
            stop = early  # A short run is worth it if it saves the next word from being cut.
        stop = stop or min(even, key=harm)
        if harm(stop) > _Harm.IN_WORD:
            stop = min((*even, *longer, *shorter), key=harm)
        runs.append(list(tokens[start:stop]))
        start = stop
    return [*runs, list(tokens[start:])]


def _speller(pieces: Sequence[str]) -> Callable[[str], bytes]:
    """Return the function that gives a subword's bytes.

    The vocabulary's most frequent marker tells its kind, since `Ġ` is also a Maltese letter and `##` also text.
    """
    spellers: dict[str, Callable[[str], bytes]] = {
        "\n▁": lambda p: bytes.fromhex(p[3:5]) if _BYTE_PIECE.fullmatch(p) else p.replace("▁", " ").encode(),
        "\nĠ": lambda p: p.translate(_BYTE_OF).encode("latin-1", "replace"),
        "\n##": lambda p: (p[2:] if p.startswith("##") else " " + p).encode(),
        "</w>\n": lambda p: p.replace("</w>", " ").encode(),
    }
    return spellers[max(spellers, key="\n".join(["", *pieces, ""]).count)]


def _harm(before: bytes, after: bytes) -> _Harm:
    if b"\x80" <= after[:1] < b"\xc0":
        return _Harm.IN_CHARACTER
    last, following = before.decode(errors="ignore")[-1:], after.decode(errors="ignore")
    if _LEANS_BACK.match(following):
        return _Harm.BEFORE_MARK
    if _CLOSING.match(following.lstrip()):  # WordPiece starts a word at each punctuation mark.
        return _Harm.IN_WORD
    if following[:1].isspace() or last.isspace():
        return _Harm.AT_SPACE
    if _LEANS_FORWARD.match(last):
        return _Harm.BEFORE_MARK
    return _Harm.AFTER_PUNCTUATION if _CLOSING.match(last) else _Harm.IN_WORD
