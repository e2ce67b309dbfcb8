"""This module defines the `task` section of the config for Transformer-XL."""

from typing import Any

from pydantic import NonNegativeInt

from polyhead.train.nn.variant import OF_ATTENTION
from polyhead.train.tasks import gpt_config


class Config(gpt_config.Config):
    """The Transformer-XL task sets how many tokens are remembered in training (`memory`) and outside it."""

    memory: NonNegativeInt
    eval_memory: NonNegativeInt | None = None

    @property
    def memory_in_use(self) -> int:
        """Return the memory length for evaluation and generation."""
        return self.memory if self.eval_memory is None else self.eval_memory

    def check(self, config: Any) -> None:
        super().check(config)
        if config.data.pack_tokens != config.data.context:
            raise ValueError("transformer_xl reads one window at a time, so data.pack_tokens must be data.context")
        if config.model.positions != "none":
            raise ValueError("transformer_xl has relative positions, so model.positions must be none")
        if variants := config.model.replacing("stack", "block", *OF_ATTENTION):
            raise ValueError(f"transformer_xl has its own attention, so the variant {variants[0]} does not fit it")
