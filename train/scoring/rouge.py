"""Compute ROUGE with Google's rouge-score library."""

import unicodedata
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from polyhead.data_pipeline.imports import require
from polyhead.train.scoring.words import words

NAMES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"}


class _UnicodeTokenizer:
    """This tokenizer lets rouge-score read words in any script."""

    def tokenize(self, text: str) -> list[str]:
        return words(text)


def rouge(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Return the mean F1 from 0 to 100. Each summary is scored against its best reference, separately for each metric.

    The library reads only a to z and digits, and stems English. So if over 0.5% of the references' letters are not
    ASCII, which is more than an occasional name, words are taken in any script and left unstemmed.
    """
    letters = [letter for some in references for letter in "".join(some) if unicodedata.category(letter)[0] == "L"]
    english = 200 * sum(not letter.isascii() for letter in letters) <= len(letters)
    settings = {"use_stemmer": True} if english else {"tokenizer": _UnicodeTokenizer()}
    scorer = require("rouge_score.rouge_scorer", "rouge").RougeScorer(list(NAMES), **settings)
    scores = [scorer.score_multi(list(some), text) for text, some in zip(hypotheses, references, strict=True)]
    figures = {name: 100 * float(np.mean([score[name].fmeasure for score in scores])) for name in NAMES}
    signature = f"f1|refs:best|tok:{'porter' if english else 'unicode'}|rouge-score:{version('rouge-score')}"
    return figures | {"rouge_signature": signature}
