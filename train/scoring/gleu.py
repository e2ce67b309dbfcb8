"""Compute GLEU, a variant of BLEU for grammar correction that also penalises mistakes left uncorrected.

It follows Napoles, Sakaguchi, Post and Tetreault (2015), as revised in 2016. It is not Google's metric of the same
name, which is the one that NLTK has.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

DRAWS, _ORDERS = 500, range(1, 5)


def gleu(sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Return the corpus GLEU from 0 to 100, over whitespace-separated words.

    `references` holds each sentence's references, whose number may vary. The score is the mean over random draws of one
    reference for each sentence. The draws are those of the authors' script.
    """
    counts = np.array([len(some) for some in references])
    table = np.array(
        [
            _statistics(source.split(), hypothesis.split(), reference.split())
            for source, hypothesis, some in zip(sources, hypotheses, references, strict=True)
            for reference in some
        ]
    )
    firsts = np.cumsum(counts) - counts
    draws = (np.random.RandomState([101 * draw]).random_sample(len(counts)) for draw in range(DRAWS))
    return float(np.mean([_score(table[firsts + (draw * counts).astype(int)].sum(0)) for draw in draws]))


def _statistics(source: list[str], hypothesis: list[str], reference: list[str]) -> list[int]:
    """Return the hypothesis and reference lengths, then the numerator and denominator of each n-gram precision."""
    row = [len(hypothesis), len(reference)]
    for order in _ORDERS:
        in_source, in_hypothesis, in_reference = (
            Counter(zip(*(words[at:] for at in range(order)), strict=False))
            for words in (source, hypothesis, reference)
        )
        left_in = sum(min(count, in_source[gram]) for gram, count in in_hypothesis.items() if gram not in in_reference)
        row += [max((in_hypothesis & in_reference).total() - left_in, 0), in_hypothesis.total()]
    return row


def _score(sums: np.ndarray) -> float:
    """Return the GLEU of `_statistics` summed over the corpus."""
    if not sums.all():
        return 0.0
    return float(100 * np.exp(min(0, 1 - sums[1] / sums[0]) + np.log(sums[2::2] / sums[3::2]).mean()))
