"""Check that an encoder-decoder uses only features that Hugging Face's or CTranslate2's format can express."""

from collections.abc import Collection

from polyhead.data_pipeline.errors import InputError
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import PARTS

POSITIONS = 1024  # the length of the exported position table

# A setting that is not listed here is refused unless it is at its default, so that a new one never exports wrongly.
_UNDERSTOOD = {
    *("encoder_layers", "decoder_layers", "width", "ffn_width", "heads", "key_width", "value_width", "norm"),
    *("output_bias", "dropout", "attention_dropout", "activation_dropout"),
    *("max_positions", "variants"),
}
_ACTIVATIONS = ("relu", "gelu", "swish")


def check(config: ModelConfig, format_name: str, **also: Collection[object]) -> None:
    """Raise InputError if the format cannot express the model.

    `also` lists, by setting, the further values that this format supports. Its key `variants` lists variants by name.
    With its key `heads`, the heads together need not be as wide as the model.
    """
    refusal = f"this model cannot be exported to {format_name}"
    if names := [name for name in config.replacing(*PARTS) if name not in also.get("variants", ())]:
        remedy = "the model as it was before pruning" if names == ["pruned"] else "a model trained with variant=none"
        raise InputError(f"{refusal}, which has nothing like its variant {' or '.join(names)}. It takes {remedy}.")
    for name, field in type(config).model_fields.items():
        value = getattr(config, name)
        understood = value in _ACTIVATIONS if name == "activation" else name in _UNDERSTOOD
        if not (understood or value == field.default or value in also.get(name, ())):
            raise InputError(f"{refusal}, which has nothing like its model.{name}={value}.")
    keys, values = config.head_widths
    if not (keys * config.heads == values * config.heads == config.width or (keys == values and "heads" in also)):
        raise InputError(
            f"{refusal}: there the heads share the model's width of {config.width} equally, but this model's "
            f"{config.heads} heads have keys of width {keys} and values of width {values}."
        )
