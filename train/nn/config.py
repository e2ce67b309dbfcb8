"""This module defines the config's `model` section. It is stored with every model, so a new key needs a default."""

from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    field_validator,
    model_validator,
)

from polyhead.data_pipeline.config import Section
from polyhead.train.nn.variant import ADDED, Variant, find

Rate = Annotated[float, Field(ge=0, lt=1)]  # a number in [0, 1), such as a dropout probability


class ModelConfig(Section):
    """This section describes a model's architecture: its sizes, norms, positions, dropout and variants."""

    encoder_layers: NonNegativeInt  # 0 in a model that has no such stack
    decoder_layers: NonNegativeInt
    width: PositiveInt
    ffn_width: PositiveInt
    heads: PositiveInt
    key_width: PositiveInt | None = None
    value_width: PositiveInt | None = None
    norm: Literal["post", "pre"] = "post"
    norm_epsilon: PositiveFloat = 1e-5
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    positions: Literal["sinusoidal", "sinusoidal_fairseq", "learned", "none"] = "sinusoidal"
    max_positions: Annotated[int, Field(ge=2)] = 512
    scale_embeddings: bool = True
    embedding_norm: bool = False
    output_bias: bool = False
    biases: bool = True  # in the linear maps of attention and of the feed-forward networks
    # One matrix serves for all three, or the source has its own ("target"), or the output layer has ("inputs").
    tied_embeddings: Literal["all", "target", "inputs"] = "all"
    scale_output: bool = False  # whether the decoder's output is divided by the root of the width, as in T5
    dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    activation_dropout: Rate = 0.0
    window: PositiveInt | None = None
    variants: dict[str, SerializeAsAny[Variant]] = {}

    @property
    def head_widths(self) -> tuple[int, int]:
        """Return the width of one head's keys and the width of its values."""
        return self.key_width or self.width // self.heads, self.value_width or self.width // self.heads

    @property
    def fixed_shapes(self) -> bool:
        """Return whether all tensor shapes follow from the number of tokens alone, as a CUDA graph needs."""
        return all(variant.fixed_shapes for variant in self.variants.values())

    def replacing(self, *parts: str) -> list[str]:
        """Return the names of the variants that replace any of these parts."""
        return [name for name, variant in self.variants.items() if set(parts) & set(variant.replaces())]

    @field_validator("variants", mode="before")
    @classmethod
    def _find_variants(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # Sort by name, so that the order in which they were chosen changes nothing.
        return {name: _variant(name, given[name]) for name in sorted(given, key=str)}

    @model_validator(mode="after")
    def _widths_divide(self) -> Self:
        if self.width % 2:
            raise ValueError(f"model.width={self.width} is odd, and sinusoidal positions come in pairs")
        if (self.tied_embeddings != "all" or self.scale_output) and not (self.encoder_layers and self.decoder_layers):
            raise ValueError("model.tied_embeddings and model.scale_output are for an encoder-decoder")
        if self.width % self.heads and not (self.key_width and self.value_width):
            raise ValueError(
                f"model.width={self.width} is no multiple of model.heads={self.heads}. "
                "Change one, or set model.key_width and model.value_width"
            )
        return self

    @model_validator(mode="after")
    def _variants_combine(self) -> Self:
        if self.window and not self.replacing("window"):
            raise ValueError(f"model.window={self.window} has no effect without variant=windowed")
        for name, variant in self.variants.items():
            try:
                variant.check(self)
            except ValueError as error:
                raise ValueError(f"the variant {name} does not fit this model: {error}") from None
        for (a, first), (b, second) in combinations(self.variants.items(), 2):
            if both := [part for part in first.replaces() if part in second.replaces() and part not in ADDED]:
                raise ValueError(f"the variants {a} and {b} do not combine: both replace the {both[0]}")
        return self


def _variant(name: str, settings: Any) -> Variant:
    """Return the named variant with these settings, or raise a ValueError that names the faulty key."""
    kind = find(name)
    try:
        return kind.model_validate({} if settings is None else settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, ["model.variants", name, *problem["loc"][:1]]))
        if problem["type"] == "extra_forbidden":
            raise ValueError(f"unknown key {key}. It has {', '.join(kind.model_fields) or 'no settings'}") from None
        if problem["type"] == "missing":
            raise ValueError(f"{key} is not set") from None
        raise ValueError(f"{key}={problem['input']} is impossible: {problem['msg'].lower()}") from None
