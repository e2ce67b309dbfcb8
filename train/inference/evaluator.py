"""Scores outputs against references, for `polyhead evaluate` and for `evaluate` in Python."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sacrebleu.metrics import BLEU

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.progress import Bar
from polyhead.data_pipeline.text.tokenised import tokenised_warning
from polyhead.train.inference.lines import Line, log_warnings
from polyhead.train.scoring import languages, paper, rewrites
from polyhead.train.scoring.metrics import NAMES, Scorer, in_columns

if TYPE_CHECKING:  # scoring finished outputs does not wait for torch
    from polyhead.train.inference.text_to_text import TextToText

log = logging.getLogger(__name__)

METRICS = [*NAMES, *rewrites.METRICS]
_TOKENISED_ENDS = 100  # sacreBLEU warns from this many lines that end in " .", however long the file is.


def warn_if_tokenised(lines: Sequence[str], name: str) -> None:
    """Log a warning if the lines look tokenised or split into subwords. It replaces sacreBLEU's narrower one."""
    if warning := tokenised_warning(lines, name):
        log.warning("%s", warning)
    elif (count := sum(line.endswith(" .") for line in lines)) >= _TOKENISED_ENDS:
        log.warning("%s looks partly tokenised: %s lines end in a space and a full stop.", name, f"{count:,}")


class Evaluator:
    """Holds a test set's references and the metrics to score by, and optionally the model that makes the outputs.

    Making one checks all settings, so that a mistake is reported before a long decoding.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        name: str,
        *,
        metrics: Sequence[str] | None,
        language: str | None,
        tokenize: str | None,
        model: "TextToText | None",
        search: Mapping[str, Any],
        precision: str = "fp32",
        engine: str = "torch",
        shortlist: bool = False,
    ) -> None:
        """`references` has one or more texts for each line. `name` is their file, and hints at a language."""
        self._references, self._model, self._given_search = references, model, search
        self._settings: dict[str, Any] = {}
        if model:
            self._search, metadata = model.options(**search), model.metadata
            language, metrics = language or metadata.target_lang, metrics or rewrites.BY_TASK.get(metadata.task)
            self._settings = {"train_batch_tokens": metadata.batch_tokens}
            self._settings |= self._search.model_dump(include={"beam", "alpha", "penalty"})
            self._settings |= {"precision": precision} if precision != "fp32" else {}
            self._settings |= {"engine": engine} if engine != "torch" else {}
            self._settings |= {"shortlist": True} if shortlist else {}
            self._settings |= {} if self._search.protect else {"protect": False}
        self._metrics = [metric.lower() for metric in metrics or NAMES]
        if unknown := [metric for metric in self._metrics if metric not in METRICS]:
            raise InputError(f"there is no metric {unknown[0]}. The choices are {', '.join(METRICS)}.")
        if tokenize and tokenize not in BLEU.TOKENIZERS:
            raise InputError(f"there is no tokenizer {tokenize}. The choices are {', '.join(BLEU.TOKENIZERS)}.")
        self._language = language if language and language != languages.UNKNOWN else languages.of_file(name)
        self._columns, self._first = in_columns(references), [texts[0] for texts in references]
        self._scorer = Scorer(self._columns, language, self._metrics, tokenize)
        rewrites.check(self._metrics)
        for warning in self._scorer.warnings:
            log.warning("%s", warning)
        # Corpora of corrections are tokenised by convention, and GLEU expects it.
        self._takes_raw_text = any(metric in NAMES for metric in self._metrics)
        for number, column in enumerate(self._columns if self._takes_raw_text else (), 1):
            which = f"reference {number}" if len(self._columns) > 1 else "the reference"
            warn_if_tokenised([text for text in column if text], which)

    def decode(self, sources: Sequence[str]) -> list[str]:
        """Return the model's best output for each source."""
        assert self._model
        lines = [Line(*line) for line in enumerate(sources, 1)]
        self._model.check(lines, self._search)
        if self._takes_raw_text:
            warn_if_tokenised(sources, "the source")
        answers = log_warnings(self._model.answers(lines, self._search))
        shown = Bar(answers, total=len(sources), unit=" lines", delay=2, leave=False)
        return [answer.translations[0].text for answer in shown]

    def robustness(self, sources: Sequence[str]) -> list[dict[str, Any]]:
        """Return the rows that show how the model copes with changed sources. Its warnings about them are left out."""
        from polyhead.train.scoring import robustness

        model = self._model
        assert model
        if model.metadata.task != "translation":
            raise InputError(f"robustness is measured for translation, and this model is for {model.metadata.task}.")
        model.check([Line(*line) for line in enumerate(sources, 1)], self._search)

        def translate(texts: list[str], glossary: dict[str, str] | None = None) -> list[str]:
            options = (
                self._search if glossary is None else model.options(**{**self._given_search, "glossary": glossary})
            )
            answers = model.answers([Line(*line) for line in enumerate(texts, 1)], options)
            return [answer.translations[0].text for answer in answers]

        probes = robustness.Robustness(translate, sources, self._references, self._language, model.pieces)
        return robustness.as_json(Bar(probes.rows(translate), "robustness", unit=" rows", delay=2, leave=False))

    def scores(self, sources: Sequence[str] | None, outputs: Sequence[str]) -> dict[str, Any]:
        """Return the scores of the outputs by name, with the settings that a reader needs to compare them."""
        if "gleu" in self._metrics and not sources:
            raise InputError("GLEU charges for mistakes that were left in, so it needs the uncorrected source.")
        scores = rewrites.scores(self._metrics, sources, outputs, self._references, self._language)
        scores["sentences"] = len(outputs)
        if self._takes_raw_text:
            warn_if_tokenised(outputs, "the model's output" if self._model else "the hypothesis")
            scores |= self._scorer.details(outputs)
        if "bleu" in scores:
            scores["paper_bleu"] = paper.paper_bleu(outputs, self._columns, self._language)
            scores["paper_test_set"] = paper.paper_test_set(self._first)
        return scores | self._settings
