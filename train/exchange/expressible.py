"""What both export formats can express."""

from polyhead.data_pipeline.errors import InputError
from polyhead.train.nn.config import ModelConfig

POSITIONS = 1024  # the length of the exported position table

# A setting that is not listed here is refused unless it is at its default, so that a new one never exports wrongly.
_UNDERSTOOD = {
    *("encoder_layers", "decoder_layers", "width", "ffn_width", "heads", "key_width", "value_width", "norm"),
    *("activation", "output_bias", "dropout", "attention_dropout", "activation_dropout"),
}


def check(config: ModelConfig, format_name: str) -> None:
    refusal = f"this model cannot be exported to {format_name}"
    for name, field in type(config).model_fields.items():
        if name not in _UNDERSTOOD and (value := getattr(config, name)) != field.default:
            raise InputError(f"{refusal}, which has nothing like its model.{name}={value}.")
    keys, values = config.head_widths
    if not keys * config.heads == values * config.heads == config.width:
        raise InputError(
            f"{refusal}: there the heads share the model's width of {config.width} equally, but this model's "
            f"{config.heads} heads have keys of width {keys} and values of width {values}."
        )
