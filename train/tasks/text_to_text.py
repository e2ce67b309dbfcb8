"""Summarization, grammar correction and dialogue build their `task` sections on these base configs."""

from collections.abc import Collection
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.train.tasks import TaskConfig

_LIMITS = ("max_source_length", "max_target_length")
_SPECIAL_TOKENS = 2  # At most BOS and EOS are added to a text.


class TextToTextConfig(TaskConfig):
    """This base config requires an encoder-decoder, which may start from a model of any text-to-text task."""

    starts_from = ("translation", "summarization", "dialogue", "grammar_correction")

    def check(self, config: Any) -> None:
        if not (config.model.encoder_layers and config.model.decoder_layers):
            raise ValueError(f"{self.name} needs an encoder and a decoder, and one has no layers")


class TruncatingConfig(TextToTextConfig):
    """This base config lowers the length limits to fit the learned positions of the model in `train.init_from`."""

    def adopt(self, config: Any, origin: Any, typed: Collection[str]) -> Any:
        if origin.model.positions != "learned":
            return config
        room = origin.model.max_positions - _SPECIAL_TOKENS
        for key in _LIMITS:
            if f"data.{key}" in typed and getattr(config.data, key) > room:
                raise InputError(
                    f"data.{key}={getattr(config.data, key)} is more than the {room:,} tokens "
                    "that the model in train.init_from takes."
                )
        limits = {key: min(getattr(config.data, key), room) for key in _LIMITS}
        max_length = min(config.decode.max_length or room, room)
        decode = config.decode.model_copy(
            update={"max_length": max_length, "min_length": min(config.decode.min_length, max_length)}
        )
        return config.model_copy(update={"data": config.data.model_copy(update=limits), "decode": decode})
