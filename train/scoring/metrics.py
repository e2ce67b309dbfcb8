"""Compute BLEU, chrF and TER with sacreBLEU, along with confidence intervals and significance tests."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest, estimate_ci

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.progress import Bar
from polyhead.train.scoring import languages
from polyhead.train.scoring.ter import SplitTER

NAMES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}
RESAMPLES = 1000
_LENGTHS = (10, 20, 30, 40, 60)  # the reference lengths at which the buckets after the first begin


@dataclass(frozen=True)
class Comparison:
    """A comparison holds one system's score on one metric, and its p-value against the baseline system."""

    score: float
    ci: float  # half the width of the 95% confidence interval
    p_value: float | None  # None for the baseline


def in_columns(references: Sequence[Sequence[str]]) -> list[list[str | None]]:
    """Turn each segment's references into sacreBLEU's lists, with None where a segment has fewer than the others."""
    return [list(column) for column in zip_longest(*references)]


class Scorer:
    """A scorer computes the metrics in `names` against fixed references.

    `references` holds one list of lines for each reference translation of the corpus, as in sacreBLEU. Their script
    chooses the tokenizers, and `warnings` holds what the user should know of that choice.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str | None]],
        language: str | None,
        names: Sequence[str],
        tokenize: str | None = None,
    ) -> None:
        self._references: Any = references  # sacreBLEU takes None, though its annotations do not say so
        self._writing = languages.writing_of(references[0], language)
        self.tokenizer = tokenize or self._writing.tokenizer
        self.warnings = self._writing.doubts(tokenize) if "bleu" in names else []
        self._metrics = {name: self._metric(name) for name in NAMES if name in names}

    def _metric(self, name: str) -> Metric:
        if name == "chrf":
            return CHRF()
        if name == "ter":  # Left to itself, TER takes a whole sentence without spaces for one word.
            if self._writing.kind in (languages.UNSPACED, languages.ETHIOPIC):
                return SplitTER(self._writing.tokenizer)
            return TER(normalized=not self._writing.has_spaces, asian_support=not self._writing.has_spaces)
        try:
            return BLEU(tokenize=self.tokenizer, force=True)
        except (ImportError, RuntimeError) as error:
            raise InputError(f"the tokenizer {self.tokenizer} cannot be used: {' '.join(str(error).split())}") from None

    def summary(self, hypotheses: Sequence[str]) -> dict[str, Any]:
        """Return each metric's corpus score and its sacreBLEU signature."""
        figures: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            figures[name] = metric.corpus_score(hypotheses, self._references).score
            figures[signature_key(name)] = str(metric.get_signature())
        return figures

    def details(self, hypotheses: Sequence[str]) -> dict[str, Any]:
        """Return the summary, plus bootstrap confidence intervals and scores by the first reference's length.

        All of these are sums of per-sentence statistics, which are extracted once. sacreBLEU's public calls would
        extract them again for each figure, and for TER that can take a minute.
        """
        has_spaces = self._writing.has_spaces
        lengths = [len(line.split() if has_spaces else "".join(line.split())) for line in self._references[0]]
        places = np.array([bisect_right(_LENGTHS, length) for length in lengths])
        bounds = list(zip((0, *_LENGTHS), (*(start - 1 for start in _LENGTHS), None), strict=True))
        buckets = {
            place: {"from": bounds[place][0], "to": bounds[place][1], "sentences": int((places == place).sum())}
            for place in np.unique(places).tolist()
        }
        figures: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            shown: Any = Bar(hypotheses, NAMES[name], unit=" lines", delay=2, leave=False)
            statistics = np.array(metric._extract_corpus_statistics(shown, self._references))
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
        unit = "words" if has_spaces else "characters"
        return figures | {"sentences": len(places), "length_unit": unit, "by_length": list(buckets.values())}

    def compare(
        self, systems: Sequence[Sequence[str]], test: str = "bs"
    ) -> tuple[list[dict[str, Comparison]], dict[str, str]]:
        """Test each system against the first, by paired bootstrap (`bs`) or approximate randomization (`ar`).

        Return each system's comparisons by metric, and the metrics' signatures.
        """
        named = [(str(place), lines) for place, lines in enumerate(systems)]
        signatures, table = PairedTest(named, self._metrics, self._references, test, n_ar_confidence=0)()
        rows: list[dict[str, Comparison]] = [{} for _ in systems]
        for name, label in zip(self._metrics, signatures, strict=True):
            results: list[Any] = table[label]
            for row, result in zip(rows, results, strict=True):
                # sacreBLEU counts only differences above the observed one, so it would call a tie significant.
                tied = result.p_value is not None and result.score == results[0].score
                row[name] = Comparison(float(result.score), float(result.ci), 1.0 if tied else result.p_value)
        return rows, dict(zip(self._metrics, map(str, signatures.values()), strict=True))


def signature_key(name: str) -> str:
    """Return the key under which a metric's signature is stored beside its score."""
    return "signature" if name == "bleu" else f"{name}_signature"


def _total(metric: Metric, statistics: np.ndarray) -> Any:
    return metric._compute_score_from_stats(statistics.sum(0).tolist())


def _seed() -> int | None:
    """Return the bootstrap's seed, read from the environment as sacreBLEU reads it."""
    seed = os.environ.get("SACREBLEU_SEED", "12345")
    return int(seed) if seed.isdecimal() else None
