"""Format one text or two as BERT's input, [CLS] first [SEP] second [SEP], with each token's segment id."""

from collections.abc import Iterable, Sequence

import numpy as np

from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.vocab.tokenizer import Specials

MARKS = 3  # A pair has this many special tokens: [CLS] and two [SEP].

Texts = Sequence[Sequence[int]]  # These are the ids of one text, or of two.


def framed(inputs: Iterable[Texts], specials: Specials) -> Examples:
    """Add the special tokens to each input, and return examples with the fields `tokens` and `segments`."""
    rows, firsts = [], []
    for first, *others in inputs:
        rows.append([specials.start, *first, specials.separator])
        firsts.append(len(rows[-1]))
        for second in others:
            rows[-1] += [*second, specials.separator]
    tokens = Examples.of(tokens=rows)["tokens"]
    in_second = np.arange(len(tokens.tokens)) >= np.repeat(tokens.offsets[:-1] + firsts, tokens.lengths)
    return Examples({"tokens": tokens, "segments": Field(in_second.astype(np.int32), tokens.lengths)})


def truncated(texts: Texts, length: int) -> Texts:
    """Truncate texts to `length` tokens in all, special tokens included. Of two, the longer loses its end first."""
    room = length - 1 - len(texts)
    if len(texts) == 1:
        return [texts[0][:room]]
    first, second = texts
    shorter = min(len(first), len(second), room // 2)
    kept = shorter if len(first) <= len(second) else room - shorter
    return [first[:kept], second[: room - kept]]
