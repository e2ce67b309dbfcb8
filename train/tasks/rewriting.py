"""Summarization, grammar correction and dialogue share this base task."""

from typing import Any

from polyhead.data_pipeline.text.sentences import TAB
from polyhead.train.scoring import rewrites
from polyhead.train.tasks.evaluation import Trial
from polyhead.train.tasks.translation import TranslationTask


class Rewriting(TranslationTask):
    """This task maps text to text within one language. It trains like translation, but has its own metrics."""

    def score(self, sources: list[str], hypotheses: list[str], references: list[str], trial: Trial) -> dict[str, Any]:
        """Return the task's own metrics. A line of `references` may hold several, separated by tabs."""
        metadata, several = trial.metadata, [reference.split(TAB) for reference in references]
        return rewrites.scores(rewrites.BY_TASK[metadata.task], sources, hypotheses, several, metadata.source_lang)
