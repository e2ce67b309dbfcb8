"""BLEU as Vaswani et al., 2017 measured it, and the figures that they report."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU

from polyhead.data_pipeline.languages import primary
from polyhead.train.scoring import languages

LABEL = "Moses-tokenised, compounds split"
BATCH_TOKENS = 25_000
EN_DE, EN_FR = "newstest2014 en-de", "newstest2014 en-fr"


@dataclass(frozen=True)
class Result:
    model: str
    bleu: float
    flops: float


TABLE_2 = {
    EN_DE: (Result("base", 27.3, 3.3e18), Result("big", 28.4, 2.3e19)),
    EN_FR: (Result("base", 38.1, 3.3e18), Result("big", 41.8, 2.3e19)),
}
_DIGESTS = {"ba5c77247ecc6a09": EN_DE}


def paper_bleu(hypotheses: Sequence[str], references: Sequence[Sequence[str]], language: str) -> float | None:
    """The steps of tensor2tensor's `get_ende_bleu.sh`; None for a language that Moses cannot divide into words.

    That script replaces Unicode punctuation in the output alone. Here both sides are treated alike, so that a
    reference scores 100 against itself.
    """
    if languages.tokenizer(language) != "13a":
        return None
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # slow to import

    code = primary(language)
    replace, moses = MosesPunctNormalizer(code).replace_unicode_punct, MosesTokenizer(code)

    def prepare(lines: Sequence[str]) -> list[str]:
        tokenised = (moses.tokenize(replace(line), return_str=True) for line in lines)
        return [re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line) for line in tokenised]

    multi_bleu = BLEU(tokenize="none", smooth_method="none", force=True)
    return multi_bleu.corpus_score(prepare(hypotheses), [prepare(lines) for lines in references]).score


def paper_test_set(references: Sequence[str]) -> str | None:
    """Which of the paper's test sets these lines are, by their content."""
    return _DIGESTS.get(digest(references))


def digest(lines: Sequence[str]) -> str:
    """Of each line's first letters, since copies of a test set differ in order, spacing and the escaping of `&`."""
    starts = sorted(re.sub(r"&\w+;|[^a-zA-Z]", "", line)[:20] for line in lines)
    return hashlib.sha256("\n".join(starts).encode()).hexdigest()[:16]
