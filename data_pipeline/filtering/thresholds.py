"""Apply the filter's threshold, and describe what it and other thresholds would drop."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline.filtering.scores import WRONG_LANGUAGE
from polyhead.data_pipeline.readers.corpus import PairBlock

OTHER_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_NEAREST, _SHOWN = 3, 200  # This many pairs on each side of the threshold are kept as examples, cut to this length.

Scored = tuple[float, str, str]


class Borderline(BaseModel):
    """This record holds the pairs whose scores are nearest to the threshold, from below and from above."""

    below: list[Scored] = []
    above: list[Scored] = []

    def add(self, block: PairBlock, scores: np.ndarray, judged: np.ndarray, threshold: float) -> None:
        """Consider the pairs of a block that the mask `judged` selects."""
        for kept, side in ((self.below, scores < threshold), (self.above, scores >= threshold)):
            found = np.flatnonzero(judged & side & (scores != WRONG_LANGUAGE))
            for index in found[np.argsort(np.abs(scores[found] - threshold))[:_NEAREST]].tolist():
                source, target = block.pair(index)
                kept.append((round(float(scores[index]), 4), source[:_SHOWN], target[:_SHOWN]))
            kept[:] = sorted(set(kept), key=lambda one: (abs(one[0] - threshold), one))[:_NEAREST]


def shares_below(scores: Sequence[np.ndarray]) -> Iterator[tuple[float, float]]:
    """Yield some thresholds, each with the share of the scored pairs that it would drop."""
    total = sum(map(len, scores))
    for threshold in OTHER_THRESHOLDS if total else ():
        yield threshold, sum(int((some < threshold).sum()) for some in scores) / total
