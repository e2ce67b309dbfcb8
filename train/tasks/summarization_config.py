"""This module defines the `task` section of the config for summarization."""

from typing import Any, Literal

from polyhead.data_pipeline.config import Section
from polyhead.data_pipeline.imports import require
from polyhead.train.tasks import Metric
from polyhead.train.tasks.text_to_text import TruncatingConfig


class TransformersSearch(Section):
    """These settings make beam search follow the rules of `generate` in Hugging Face's `transformers`.

    `early_stopping` has the same meaning as there. `forced_start` forces BOS as the first token, and `forced_end`
    forces EOS at the maximum length.
    """

    early_stopping: bool | Literal["never"] = False
    forced_start: bool = True
    forced_end: bool = True


class Config(TruncatingConfig):
    """The summarization task adds `transformers_search`, which an import sets so that the model decodes as it did."""

    metrics = {f"rouge{kind}": Metric(f"ROUGE-{kind} {{:.2f}}", higher=True) for kind in "12L"}
    data_kinds = ("summaries",)

    transformers_search: TransformersSearch | None = None

    def check(self, config: Any) -> None:
        super().check(config)
        require("rouge_score", "rouge")  # A missing library should fail now, not after training.
