"""Compute sacreBLEU's TER for scripts that its own tokenizer cannot split, such as Thai and Tibetan.

Counted in characters, a sentence is five times as long as in words, and sacreBLEU's search for shifts takes seconds.
Here the same search ranks its candidates with RapidFuzz, and gives the same number of edits.
"""

from typing import Any

from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, TER, lib_ter


class SplitTER(TER):
    """This is TER on the tokens of one of BLEU's tokenizers, whose name the signature gives."""

    def __init__(self, tokenizer: str) -> None:
        super().__init__()
        self._split, self.tokenizer_signature = BLEU(tokenize=tokenizer).tokenizer, tokenizer

    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(self._split(sent))

    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[float]:
        references = ref_kwargs["ref_words"]
        return [min(edits(hypothesis.split(), one) for one in references), sum(map(len, references)) / len(references)]


def edits(tokens: list[str], reference: list[str]) -> int:
    """Return the number of shifts and other edits that sacreBLEU's `translation_edit_rate` finds.

    sacreBLEU's edit distance keeps to a beam, so it is never below the exact one. If the two agree on the shift that
    is best by the exact distance, that shift is therefore sacreBLEU's too. Otherwise the round is repeated its way.
    """
    if not reference:
        return len(tokens)
    in_beam, shifts, tried = lib_ter.BeamEditDistance(reference), 0, 0

    def exact(candidate: list[str]) -> tuple[int, str]:
        # Only the unshifted tokens need the trace of their alignment.
        return in_beam(tokens) if candidate is tokens else (Levenshtein.distance(candidate, reference), "")

    while True:
        gain, shifted, total = lib_ter._shift(tokens, reference, exact, tried)
        goes_on = gain > 0 and total < lib_ter._MAX_SHIFT_CANDIDATES
        if goes_on and in_beam(shifted)[0] != exact(shifted)[0]:
            gain, shifted, total = lib_ter._shift(tokens, reference, in_beam, tried)
        if not goes_on or gain <= 0:
            return shifts + in_beam(tokens)[0]
        tokens, shifts, tried = shifted, shifts + 1, total
