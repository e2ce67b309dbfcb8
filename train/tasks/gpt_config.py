"""This module defines the `task` section of the config for a causal language model."""

from typing import Any

from polyhead.train.tasks import Metric, TaskConfig


class Config(TaskConfig):
    """The GPT task requires a decoder-only model with no output bias, and with enough positions for `data.context`."""

    metrics = {
        "perplexity": Metric("perplexity {:.2f}", higher=False),
        "bits_per_byte": Metric("{:.3f} bits a byte", higher=False),
    }
    data_kinds = ("documents",)

    def check(self, config: Any) -> None:
        model = config.model
        if model.encoder_layers or not model.decoder_layers:
            raise ValueError(f"{self.name} is a decoder alone: set model.decoder_layers, and model.encoder_layers=0")
        if model.output_bias:
            raise ValueError(f"model.output_bias=true is impossible: {self.name} has none")
        if model.positions == "learned" and config.data.context > model.max_positions:
            raise ValueError(
                f"data.context={config.data.context} is more than model.max_positions={model.max_positions}"
            )
