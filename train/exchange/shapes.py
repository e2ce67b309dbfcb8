"""Convert the config of an encoder-only or decoder-only model to and from Hugging Face's config.json."""

from collections.abc import Mapping
from typing import Any

from polyhead.train.nn.config import ModelConfig

Keys = Mapping[str, tuple[str, Any]]  # maps each of our settings to their key and that key's default

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "swish",
    "swish": "swish",
}


class Unsupported(Exception):
    """A model cannot be imported or exported. The message ends a sentence, such as "its positions are learned"."""


def expect(config: Mapping[str, Any], **allowed: Any) -> None:
    """Raise `Unsupported` for a key whose value is not the allowed one, or one of a tuple. Absent keys pass."""
    for key, values in allowed.items():
        values = values if isinstance(values, tuple) else (values,)
        if key in config and config[key] not in values:
            raise Unsupported(f"its {key} is {config[key]}, and Polyhead has only {' or '.join(map(str, values))}")


def read(config: Mapping[str, Any], keys: Keys, fixed: Mapping[str, Any]) -> ModelConfig:
    """Read the model config from their config.json. `fixed` holds the settings that define the architecture."""
    expect(config, **{keys["activation"][0]: tuple(ACTIVATIONS)})
    settings = {ours: config.get(theirs, default) for ours, (theirs, default) in keys.items()}
    return ModelConfig.model_validate({**settings, "activation": ACTIVATIONS[settings["activation"]], **fixed})


def write(shape: ModelConfig, architecture: str, keys: Keys, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model config as keys of their config.json.

    A setting that they have no key for must have its `fixed` or default value, so that a new one never exports wrongly.
    """
    free = {*keys, "activation_dropout", "max_positions"}
    for name, field in ModelConfig.model_fields.items():
        if name not in free and getattr(shape, name) != fixed.get(name, field.default):
            raise Unsupported(f"{architecture} has nothing like its model.{name}={getattr(shape, name)}")
    activation = next(theirs for theirs, ours in ACTIVATIONS.items() if ours == shape.activation)
    return {theirs: getattr(shape, ours) for ours, (theirs, _) in keys.items()} | {keys["activation"][0]: activation}
