"""Find the place in a translation that belongs to a place in its source, by the model's cross-attention.

This needs no training, so it serves any model. It is the fallback for one that has learnt placeholders.
"""

from bisect import bisect_right

import numpy as np
import regex

from polyhead.data_pipeline.robustness.placeholders import STAND_IN
from polyhead.data_pipeline.text.words import WORD
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.inference.engines import Engine

_LONGEST = 512  # tokens on a side; beyond that, words are matched by their positions alone
_INSIDE = 0.4  # A word belongs to a span if that has more than this share of the word's attention.
_WORD_START = regex.compile(r"[\p{L}\p{N}]")

Span = tuple[int, int]


class Projection:
    """A projection aligns the words of a masked source and a masked translation. Stand-ins are passed over."""

    def __init__(self, engine: Engine, vocabulary: Vocabulary, source: str, output: str, tag: list[int]) -> None:
        """`tag` has the tokens of any language tag, which the model reads before the source."""
        self._source, self._output = source, output
        self._from, self._to = (
            [w.span() for w in WORD.finditer(t) if _WORD_START.match(w[0])] for t in (source, output)
        )
        rows, columns = ((np.arange(len(words)) + 0.5) / max(1, len(words)) for words in (self._to, self._from))
        self._weights = 1 / (1 + (len(columns) * (rows[:, None] - columns)) ** 2) ** 2
        (read, by_source), (written, by_output) = (
            _tokens(vocabulary, *side) for side in ((source, self._from, "source"), (output, self._to, "target"))
        )
        if by_source is None or by_output is None:
            return
        lead, opening, end = [*vocabulary.lead, *tag], vocabulary.opening, vocabulary.specials.end
        if layers := engine.cross_attention([*lead, *read, *vocabulary.closing("source")], [*opening, *written, end]):
            weights = _alignment(layers)
            by_word = by_output @ weights[len(opening) :, len(lead) : len(lead) + len(read)] @ by_source.T
            self._weights = by_word / by_output.sum(1, keepdims=True).clip(1) + 1e-6 * self._weights

    def span(self, start: int, end: int) -> Span:
        """Return the offsets of the words that translate the source between these offsets."""
        inside = [index for index, (first, last) in enumerate(self._from) if first < end and start < last]
        if not (inside and self._to):
            return 0, len(self._output)
        by_output = self._weights / self._weights.sum(1, keepdims=True)
        by_source = self._weights / self._weights.sum(0, keepdims=True)
        first = last = int((by_output * by_source)[:, inside].sum(1).argmax())
        gains, room = by_output[:, inside].sum(1) - _INSIDE, 2 * (len(inside) - 1)
        lefts, rights = (np.cumsum([0, *side[:room]]) for side in (gains[:first][::-1], gains[last + 1 :]))
        return self._to[first - int(lefts.argmax())][0], self._to[last + int(rights.argmax())][1]

    def point(self, offset: int) -> int:
        """Return the offset in the translation for something that stands at this offset of the source."""
        before = [word for word in self._from if word[1] <= offset]
        if not (before and self._to):
            return 0
        if len(before) < len(self._from):
            return self.span(*before[-1])[1]
        is_after_stop = bool(STAND_IN.sub("", self._source[before[-1][1] : offset]).strip())
        return len(self._output) if is_after_stop else self._to[-1][1]


def _alignment(layers: list[np.ndarray]) -> np.ndarray:
    """Average each layer's weights, [heads, outputs, sources], into one alignment of the tokens without EOS.

    A head counts more where it looks at a single token.
    """
    heads = np.concatenate(layers)[:, :-1, :-1]
    return (heads * heads.max(2, keepdims=True) ** 2).mean(0)


def _tokens(vocabulary: Vocabulary, text: str, words: list[Span], side: str) -> tuple[list[int], np.ndarray | None]:
    """Return the tokens of a text without its stand-ins, and which of them each word has, as [words, tokens]."""
    offsets, shown = [], ""
    for offset, character in enumerate(text[: 20 * _LONGEST]):
        if not STAND_IN.match(character) and (character != " " or shown[-1:].strip()):
            offsets.append(offset)
            shown += character
    tokens = vocabulary.tokenize([shown.rstrip()], side)[0]
    if not (words and tokens) or len(tokens) > _LONGEST or len(text) > 20 * _LONGEST:
        return tokens, None
    has, starts, start = np.zeros((len(words), len(tokens))), [first for first, _ in words], 0
    for index in range(len(tokens)):
        end = min(len(offsets), max(start, len(vocabulary.decode(tokens[: index + 1]))))
        for offset in offsets[min(start, end - 1) : end]:
            word = bisect_right(starts, offset) - 1
            has[word, index] += word >= 0 and offset < words[word][1]
        start = end
    return tokens, has.clip(max=1)
