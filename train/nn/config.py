"""The `model` section of the config. It is stored with every model, so a new key needs a default."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from polyhead.data_pipeline.settings import Section

Rate = Annotated[float, Field(ge=0, lt=1)]


class ModelConfig(Section):
    encoder_layers: PositiveInt
    decoder_layers: PositiveInt
    width: PositiveInt
    ffn_width: PositiveInt
    heads: PositiveInt
    key_width: PositiveInt | None = None
    value_width: PositiveInt | None = None
    norm: Literal["post", "pre"] = "post"
    activation: Literal["relu", "gelu", "swish"] = "relu"
    output_bias: bool = False
    dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    activation_dropout: Rate = 0.0

    @property
    def head_widths(self) -> tuple[int, int]:
        """Of one head's keys, and of its values."""
        return self.key_width or self.width // self.heads, self.value_width or self.width // self.heads

    @model_validator(mode="after")
    def _widths_divide(self) -> Self:
        if self.width % 2:
            raise ValueError(f"model.width={self.width} is odd, and sinusoidal positions come in pairs")
        if self.width % self.heads and not (self.key_width and self.value_width):
            raise ValueError(
                f"model.width={self.width} is no multiple of model.heads={self.heads}. "
                "Change one, or set model.key_width and model.value_width"
            )
        return self
