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
    next_sentence_weight: Annotated[float, Field(gt=0)] = 1.0
    matching_heads: bool = False

    def check(self, config: Any) -> None:
        super().check(config)
        shape = config.model
        is_plain = (
            shape.positions == "learned"
            and not shape.variants
            and set(shape.head_widths) == {shape.width / shape.heads}
        )
        if self.matching_heads and not (is_plain and shape.heads >= 2 and shape.width >= 8):
            raise ValueError("task.matching_heads needs two heads or more, learned positions and no variant")
        if not self.next_sentence and config.eval.metric == "next_sentence_accuracy":
            raise ValueError("eval.metric=next_sentence_accuracy needs task.next_sentence=true")
        if self.next_sentence and config.data.pack_tokens < 2 * config.data.max_length:
            raise ValueError(
                f"data.pack_tokens={config.data.pack_tokens} is less than two passages of "
                f"data.max_length={config.data.max_length}, and false next sentences come from the same pack. Raise it"
            )
