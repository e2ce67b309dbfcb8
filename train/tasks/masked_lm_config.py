"""This module defines the `task` section of the config for BERT's pre-training."""

from typing import Annotated, Any

from pydantic import Field

from polyhead.train.tasks import Metric
from polyhead.train.tasks.encoder_options import ACCURACY, EncoderOptions


class Config(EncoderOptions):
    """The masked language modelling task sets the share of tokens to mask, and switches next-sentence prediction."""

    metrics = {
        "hidden_loss": Metric("loss at [MASK] {:.3f}", higher=False),
        "accuracy": ACCURACY,
        "next_sentence_accuracy": Metric("next sentence {:.2%}", higher=True),
    }
    data_kinds = ("passages",)
    starts_from = ("text_classification",)

    mask_rate: Annotated[float, Field(gt=0, lt=1)] = 0.15
    next_sentence: bool = True

    def check(self, config: Any) -> None:
        super().check(config)
        if not self.next_sentence and config.eval.metric == "next_sentence_accuracy":
            raise ValueError("eval.metric=next_sentence_accuracy needs task.next_sentence=true")
        if self.next_sentence and config.data.pack_tokens < 2 * config.data.max_length:
            raise ValueError(
                f"data.pack_tokens={config.data.pack_tokens} is less than two passages of "
                f"data.max_length={config.data.max_length}, and false next sentences come from the same pack. Raise it"
            )
