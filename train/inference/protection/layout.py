"""Take a masked line apart into sentences and the gaps between them, and put its translation together again.

A tag goes into a gap if it ends a block, surrounds a whole sentence, or has its partner in another sentence. Each
sentence therefore holds only whole pairs, and the line stays well-formed however they move.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex

from polyhead.data_pipeline.robustness.normalisation import EMOJI
from polyhead.data_pipeline.robustness.placeholders import OPEN_MARKS, STAND_IN, WORD_MARKS, Items, has_letters
from polyhead.data_pipeline.robustness.spans import STAND_INS
from polyhead.data_pipeline.text import sentences

# The sentence splitter sees these in place of the items. It keeps a word joiner with the sentence before it.
_SHADOWS = {"open": "(", "close": "\u2060", "tag": "\u2060", "block": " "}
_EMOJI = regex.compile(EMOJI)
_LONGEST = 1500  # characters in one sentence
_STAND_IN_OR_WORD = regex.compile(f"{STAND_IN.pattern}|[^ {STAND_INS}]{{1,200}}")


@dataclass(frozen=True)
class Layout:
    """A layout holds a line's sentences, and the text before, between and after them, which is not translated."""

    sentences: list[str]
    gaps: list[str]
    items: Items

    @classmethod
    def of(cls, text: str, items: Items, language: str, *, split: bool) -> "Layout":
        """Lay out a masked line. Without `split`, only its tags divide it."""
        cuts = {0, len(text), *(_boundaries(text, items, language) if split else ())}
        for found in STAND_IN.finditer(text):
            cuts.update(found.span() if items[found[0]].kind == "block" else ())
        for start, end in pairwise(sorted(cuts)):
            cuts.update(_overflows(text, start, end, items))
        for start, end in pairwise(sorted(cuts)):
            inside = {found[0]: found.span() for found in STAND_IN.finditer(text, start, end)}
            for stand_in, span in inside.items():
                cuts.update(span if (items[stand_in].partner or stand_in) not in inside else ())
        found_sentences, gaps, at = [], [], 0
        for start, end in pairwise(sorted(cuts)):
            start, end = _peeled(text, start, end, items)
            if has_letters(text[start:end]):
                found_sentences.append(text[start:end])
                gaps.append(text[at:start])
                at = end
        return cls(found_sentences, [*gaps, text[at:]], items)

    def joined(self, translations: Sequence[str], language: str) -> str:
        """Return the line with these masked translations of its sentences, and with all its spans back in place."""
        parts = [self.gaps[0], translations[0]]
        for source, gap, (before, after) in zip(self.sentences, self.gaps[1:], pairwise(translations), strict=False):
            if not STAND_IN.sub(lambda found: "" if self.items[found[0]].partner else "x", gap).strip():
                edges = STAND_IN.sub("", before)[-3:], STAND_IN.sub("", after)[:1]
                if " " not in sentences.join(edges, language).removeprefix(edges[0]):
                    gap = gap.replace(" ", "")
                elif " " not in gap and not source[-1].isalnum():
                    closing = next((i for i, tag in enumerate(gap) if self.items[tag].kind == "open"), len(gap))
                    gap = f"{gap[:closing]} {gap[closing:]}"
            parts += [gap, after]
        return self.items.unmasked("".join(parts) + self.gaps[-1])


def _boundaries(text: str, items: Items, language: str) -> Iterator[int]:
    """Yield the offset at which each sentence ends."""
    shadows: list[str] = []
    origins: list[int] = []  # the offset in `text` of each character of the shadows
    for part in filter(None, regex.split(f"({STAND_IN.pattern})", text)):
        at = origins[-1] + 1 if origins else 0
        if STAND_IN.match(part):
            item = items[part]
            shadows.append(_SHADOWS.get(item.kind) or ("Xxxx" if has_letters(item.text) else item.text))
            origins += [at] * len(shadows[-1])
        else:
            shadows.append(part)
            origins += range(at, at + len(part))
    shadow, at = "".join(shadows), 0
    for sentence in sentences.split(shadow, language)[:-1]:
        at = shadow.index(sentence, at) + len(sentence)
        yield origins[at - 1] + 1


def _overflows(text: str, start: int, end: int, items: Items) -> Iterator[int]:
    """Yield the offsets at which to cut a sentence that has more items than marks, or is too large to be aligned."""
    if not len(items) and end - start <= _LONGEST:
        return
    words = pairs = 0
    for found in _STAND_IN_OR_WORD.finditer(text, start, end):
        kind = items[found[0]].kind if STAND_IN.match(found[0]) else None
        is_pair, is_word = kind == "open", kind not in (None, "open", "close")
        words, pairs = words + is_word, pairs + is_pair
        if words > len(WORD_MARKS) or pairs > len(OPEN_MARKS) or found.start() - start > _LONGEST:
            yield (start := found.start())
            words, pairs = int(is_word), int(is_pair)


def _peeled(text: str, start: int, end: int, items: Items) -> tuple[int, int]:
    """Return the offsets without outer spaces, tags round all the rest, anchors at the first word, and final emoji."""
    while start < end:
        if text[start] == " ":
            start += 1
        elif text[end - 1] == " ":
            end -= 1
        elif STAND_IN.match(text, start) and items[text[start]].partner == text[end - 1]:
            start, end = start + 1, end - 1
        elif STAND_IN.match(text, start) and items[text[start]].kind == "tag" and text[start + 1 : end][:1].isalpha():
            start += 1
        elif STAND_IN.match(text, end - 1) and _EMOJI.match(items[text[end - 1]].text):
            end -= 1
        else:
            break
    return start, end
