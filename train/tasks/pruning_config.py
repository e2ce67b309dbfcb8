"""This module defines the `task` section of the config for the first phase of `polyhead prune`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from polyhead.train.tasks import translation_config

Kind = Literal["encoder", "decoder", "cross"]


class Config(translation_config.Config):
    """The pruning task sets which attention heads get gates, and how the gates are trained.

    `attention` lists the kinds of attention to prune, and `keep` is the share of each kind's heads that stays.
    `penalty` weighs the loss on surplus open gates. A gate learns `gate_speed` times faster than a weight.
    """

    starts_from = ("translation",)

    keep: Annotated[float, Field(gt=0, lt=1)] = 0.5
    attention: Annotated[tuple[Kind, ...], Field(min_length=1)] = ("encoder",)
    penalty: PositiveFloat = 0.05
    gate_speed: PositiveFloat = 100.0

    def check(self, config: Any) -> None:
        super().check(config)
        if config.train.activation_checkpointing:
            raise ValueError("the heads' gates cannot be learnt with train.activation_checkpointing")
        if tied := config.model.replacing("block", "key_value_heads"):
            raise ValueError(f"single heads cannot be removed from a model with the variant {tied[0]}")
        if "average_attention" in config.model.variants and "decoder" in self.attention:
            raise ValueError("a decoder with average_attention has no heads of its own to remove")
