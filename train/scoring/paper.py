"""Compute BLEU as Vaswani et al. (2017) did, and hold the figures that they report."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sacrebleu.metrics import BLEU

from polyhead.data_pipeline.text.languages import primary
from polyhead.train.scoring import languages

LABEL = "Moses-tokenised, compounds split"
BATCH_TOKENS = 25_000
EN_DE, EN_FR = "newstest2014 en-de", "newstest2014 en-fr"


@dataclass(frozen=True)
class Result:
    """A result is one model's BLEU and training FLOPs, as published in the paper's Table 2."""

    model: str
    bleu: float
    flops: float


TABLE_2 = {
    EN_DE: (Result("base", 27.3, 3.3e18), Result("big", 28.4, 2.3e19)),
    EN_FR: (Result("base", 38.1, 3.3e18), Result("big", 41.8, 2.3e19)),
}
_DIGESTS = {"ba5c77247ecc6a09": EN_DE}


def paper_bleu(hypotheses: Sequence[str], references: Sequence[Sequence[str | None]], language: str) -> float | None:
    """Return BLEU by the steps of tensor2tensor's `get_ende_bleu.sh`, or None if Moses cannot tokenise the script.

    That script replaces Unicode punctuation in the hypotheses alone. Here both sides are treated alike, so that a
    reference scores 100 against itself.
    """
    if languages.writing_of(references[0], language).kind != languages.SPACED:
        return None
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # slow to import

    code = primary(language)
    replace, moses = MosesPunctNormalizer(code).replace_unicode_punct, MosesTokenizer(code)

    def prepare(lines: Sequence[str | None]) -> list[Any]:
        tokenised = (line and moses.tokenize(replace(line), return_str=True) for line in lines)
        return [line and re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line) for line in tokenised]

    multi_bleu = BLEU(tokenize="none", smooth_method="none", force=True)
    return multi_bleu.corpus_score(prepare(hypotheses), [prepare(lines) for lines in references]).score


def paper_test_set(references: Sequence[str]) -> str | None:
    """Return the name of the paper's test set if these lines are recognised as it by their content, else None."""
    return _DIGESTS.get(digest(references))


def digest(lines: Sequence[str]) -> str:
    """Hash the first letters of each line, since copies of a test set differ in order, spacing and escaping of `&`."""
    starts = sorted(re.sub(r"&\w+;|[^a-zA-Z]", "", line)[:20] for line in lines)
    return hashlib.sha256("\n".join(starts).encode()).hexdigest()[:16]
