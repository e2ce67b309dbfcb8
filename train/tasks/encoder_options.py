"""The encoder-only tasks (BERT's and ViT's) share these metrics and config checks."""

from collections.abc import Collection
from typing import Any

from polyhead.train.tasks import Metric, TaskConfig, updated

ACCURACY = Metric("accuracy {:.2%}", higher=True)
CLASSIFIER_METRICS = {"accuracy": ACCURACY, "macro_f1": Metric("macro-F1 {:.2%}", higher=True)}


class EncoderOptions(TaskConfig):
    """This base config requires a model with no decoder, and with enough positions for `data.max_length`."""

    def check(self, config: Any) -> None:
        model = config.model
        if not model.encoder_layers or model.decoder_layers:
            raise ValueError(f"{self.name} has an encoder alone: set model.encoder_layers, not model.decoder_layers")
        if model.positions == "learned" and getattr(config.data, "max_length", 0) > model.max_positions:
            raise ValueError(
                f"data.max_length={config.data.max_length} is more than the model's {model.max_positions} positions"
            )

    def adopt(self, config: Any, origin: Any, typed: Collection[str]) -> Any:
        """Lower `data.max_length` to the pretrained model's number of learned positions, unless the user set it."""
        if (
            hasattr(config.data, "max_length")
            and "data.max_length" not in typed
            and config.model.positions == "learned"
        ):
            config = updated(config, "data", max_length=min(config.data.max_length, config.model.max_positions))
        return config
