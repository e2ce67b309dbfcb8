"""BLEU, chrF and TER, from sacreBLEU."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest, estimate_ci

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.languages import primary
from polyhead.train.scoring import languages

NAMES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}
RESAMPLES = 1000
_LENGTHS = (10, 20, 30, 40, 60)  # where each bucket after the first begins


@dataclass(frozen=True)
class Comparison:
    score: float
    ci: float  # half the width of the 95% interval
    p_value: float | None  # None for the baseline


class Scorer:
    """`references` has one list of lines for each reference."""

    def __init__(
        self, references: Sequence[Sequence[str]], language: str, names: Sequence[str], tokenize: str | None = None
    ) -> None:
        self._references, self.tokenizer = references, tokenize or languages.tokenizer(language)
        self.unspaced = primary(language) != "ko" and self.tokenizer in ("zh", "char", "ja-mecab")
        self._metrics = {name: self._metric(name) for name in NAMES if name in names}

    def _metric(self, name: str) -> Metric:
        if name == "chrf":
            return CHRF()
        if name == "ter":  # which would otherwise take a whole Chinese sentence for one word
            return TER(normalized=self.unspaced, asian_support=self.unspaced)
        try:
            return BLEU(tokenize=self.tokenizer, force=True)
        except (ImportError, RuntimeError) as error:
            raise InputError(f"the tokenizer {self.tokenizer} cannot be used: {' '.join(str(error).split())}") from None

    def summary(self, hypotheses: Sequence[str]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            figures[name] = metric.corpus_score(hypotheses, self._references).score
            figures[signature_key(name)] = str(metric.get_signature())
        return figures

    def details(self, hypotheses: Sequence[str]) -> dict[str, Any]:
        """The summary, with confidence intervals and by the length of the first reference.

        All are sums of each sentence's statistics. sacreBLEU's public calls would extract those anew for each, and for
        TER that can take a minute.
        """
        lengths = [len("".join(line.split()) if self.unspaced else line.split()) for line in self._references[0]]
        places = np.array([bisect_right(_LENGTHS, length) for length in lengths])
        bounds = list(zip((0, *_LENGTHS), (*(start - 1 for start in _LENGTHS), None), strict=True))
        buckets = {
            place: {"from": bounds[place][0], "to": bounds[place][1], "sentences": int((places == place).sum())}
            for place in np.unique(places).tolist()
        }
        figures: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            statistics = np.array(metric._extract_corpus_statistics(hypotheses, self._references))
            figures[name] = _total(metric, statistics).score
            figures[signature_key(name)] = str(metric.get_signature())
            draw = np.random.default_rng(_seed()).choice
            resampled = [_total(metric, statistics[draw(len(places), len(places))]).score for _ in range(RESAMPLES)]
            figures[f"{name}_ci"] = float(estimate_ci(np.array(resampled))[1])
            if name == "bleu":
                whole = _total(metric, statistics)
                figures |= {"precisions": whole.precisions, "brevity_penalty": whole.bp, "length_ratio": whole.ratio}
            for place, bucket in buckets.items():
                bucket[name] = _total(metric, statistics[places == place]).score
        unit = "characters" if self.unspaced else "words"
        return figures | {"sentences": len(places), "length_unit": unit, "by_length": list(buckets.values())}

    def compare(
        self, systems: Sequence[Sequence[str]], test: str = "bs"
    ) -> tuple[list[dict[str, Comparison]], dict[str, str]]:
        """Each system against the first, by paired bootstrap (`bs`) or approximate randomization (`ar`). And the
        signatures."""
        named = [(str(place), lines) for place, lines in enumerate(systems)]
        signatures, table = PairedTest(named, self._metrics, self._references, test, n_ar_confidence=0)()
        rows: list[dict[str, Comparison]] = [{} for _ in systems]
        for name, label in zip(self._metrics, signatures, strict=True):
            results: list[Any] = table[label]
            for row, result in zip(rows, results, strict=True):
                # sacreBLEU counts only greater differences than the real one, so it finds a copy significantly unlike.
                tied = result.p_value is not None and result.score == results[0].score
                row[name] = Comparison(float(result.score), float(result.ci), 1.0 if tied else result.p_value)
        return rows, dict(zip(self._metrics, map(str, signatures.values()), strict=True))


def signature_key(name: str) -> str:
    return "signature" if name == "bleu" else f"{name}_signature"


def _total(metric: Metric, statistics: np.ndarray) -> Any:
    return metric._compute_score_from_stats(statistics.sum(0).tolist())


def _seed() -> int | None:
    """As sacreBLEU reads it."""
    seed = os.environ.get("SACREBLEU_SEED", "12345")
    return int(seed) if seed.isdecimal() else None
