"""Filter the training pairs by the cleaning rules, and count what each rule drops."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline.inputs.reading import Pair
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.readers.corpus import Corpus, PairBlock

EMPTY, HELD_OUT, OVERLAP = "empty", "held out", "in validation or test"
COPY, RATIO, DUPLICATE, TOO_LONG = "untranslated", "length ratio", "duplicate", "too long"
FOREIGN, MISMATCHED = "wrong language", "mismatched"  # These are the rules of `data.filter`.

_EXAMPLES, _SHOWN = 3, 200  # A tally keeps this many examples for each rule, cut to this many characters.
_SLACK = 10  # The length ratio adds this many bytes to both sides, because short sentences vary more.


class Tally(BaseModel):
    """A tally counts the pairs that broke each rule, and keeps a few of them as examples."""

    counts: dict[str, int] = {}
    examples: dict[str, list[Pair]] = {}

    def add(self, rule: str, count: int, pairs: Iterable[Pair]) -> None:
        """Count `count` more pairs under `rule`. `pairs` is consumed only while examples are still needed."""
        if count:
            self.counts[rule] = self.counts.get(rule, 0) + count
            examples = self.examples.setdefault(rule, [])
            wanted = zip(range(_EXAMPLES - len(examples)), pairs, strict=False)
            examples += [(source[:_SHOWN], target[:_SHOWN]) for _, (source, target) in wanted]

    def merge(self, other: Self) -> None:
        for rule, count in other.counts.items():
            self.add(rule, count, other.examples[rule])


@dataclass(frozen=True)
class CleaningRules:
    """These are the rules that can judge a pair by its own text.

    Duplicates are found later, within a partition, and so are pairs that are too long, which takes the vocabulary.
    """

    clean: bool
    held_out: set[bytes]
    evaluated: set[bytes]  # These are the sources of the validation and test sets.
    drop_copies: bool
    max_ratio: float | None
    # Length ratios are in bytes and relative to the corpus's typical ratio, so no script is at a disadvantage.
    usual_ratio: float
    first_edition: bool = False  # It took sides that differ only in the case of ASCII letters for copies.
    # With several directions, a sentence of the validation or test set may be on neither side of a training pair.
    either_side: bool = False
    drop_leaks: bool = False  # whether such a pair is dropped even if cleaning is off

    @classmethod
    def of(cls, config: PairData, corpus: Corpus, ratio: float, held_out: set[bytes], evaluated: set[bytes]) -> Self:
        # Within one language, as in correcting grammar, a text may rightly stay as it is.
        languages = corpus.languages
        return cls(
            config.clean, held_out, evaluated, languages.differ, config.max_ratio, ratio, languages.first_edition
        )

    def keep(self, block: PairBlock, dropped: Tally, noticed: Tally) -> np.ndarray:
        """Return a mask of the pairs to keep, and count each of the others in `dropped` under the first rule it breaks.

        If cleaning is off, pairs that overlap the validation or test set are kept, and counted in `noticed`.
        """
        kept = np.ones(len(block), bool)

        def apply(rule: str, breaks: np.ndarray, tally: Tally = dropped) -> None:
            found = np.flatnonzero(breaks & kept)
            tally.add(rule, len(found), map(block.pair, found[:_EXAMPLES].tolist()))
            if tally is dropped:
                kept[found] = False

        apply(EMPTY, ~block.complete)
        for texts in (block.groups, block.targets)[: 1 + self.either_side]:
            apply(HELD_OUT, _among(texts, self.held_out))
        overlaps = _among(block.groups, self.evaluated)
        overlaps |= self.either_side and _among(block.targets, self.evaluated)
        apply(OVERLAP, overlaps, dropped if self.clean or self.drop_leaks else noticed)
        if self.clean and self.drop_copies:
            same = block.sizes[:, 0] == block.sizes[:, 1]
            fold = bytes.lower if self.first_edition else bytes
            same[same] = [fold(block.sources[i]) == fold(block.targets[i]) for i in np.flatnonzero(same).tolist()]
            apply(COPY, same)
        if self.clean and self.max_ratio:
            source, target = (block.sizes * self.usual_ratio ** np.array([0.5, -0.5]) + _SLACK).T
            apply(RATIO, np.maximum(source / target, target / source) > self.max_ratio)
        return kept


def _among(texts: list[bytes], known: set[bytes]) -> np.ndarray:
    return np.fromiter(map(known.__contains__, texts), bool, len(texts)) if known else np.zeros(len(texts), bool)
