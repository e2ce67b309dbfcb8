"""This module converts an encoder-decoder's weights to CTranslate2's format, for the engine and for the export."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polyhead.data_pipeline.imports import require
from polyhead.train.nn import expressible
from polyhead.train.nn.config import ModelConfig
from polyhead.train.variants.rotary import Rotary

COMPUTE_TYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}


def check(shape: ModelConfig) -> None:
    """Raise InputError if CTranslate2 cannot express the model."""
    variants, positions = (["rotary"], ["none"]) if _rotary(shape) else ([], ["learned"])
    expressible.check(shape, "CTranslate2", variants=variants, positions=positions, norm_epsilon=[shape.norm_epsilon])


def convert(
    shape: ModelConfig,
    weights: Mapping[str, np.ndarray],
    tokens: Sequence[str],
    folder: Path,
    precision: str,
    *,
    adds_eos: bool,
) -> None:
    """Write the model into `folder`. `tokens` names each id, and `adds_eos` has CTranslate2 end each source itself."""
    check(shape)
    spec = _empty_spec(shape)
    for stack in ("encoder", "decoder"):
        _fill_stack(getattr(spec, stack), stack, weights)
        if shape.positions != "none":
            table = weights[f"{stack}_inputs.positions"] if shape.positions == "learned" else _sinusoids(shape.width)
            rows = np.arange(max(len(table), expressible.POSITIONS)).clip(max=len(table) - 1)
            getattr(spec, stack).position_encodings.encodings = table[rows]
    for part in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        part.weight = weights["embedding"].copy()  # CTranslate2 stores equal arrays only once.
    if shape.output_bias:
        spec.decoder.projection.bias = weights["output_bias"].copy()

    config = spec.config
    spec.register_source_vocabulary(list(tokens))
    spec.register_target_vocabulary(list(tokens))
    config.unk_token, config.bos_token, config.eos_token = tokens[:3]
    config.decoder_start_token, config.add_source_eos = config.bos_token, adds_eos
    config.layer_norm_epsilon = shape.norm_epsilon
    spec.validate()
    spec.optimize(COMPUTE_TYPES[precision])
    spec.save(str(folder))


def _rotary(shape: ModelConfig) -> Rotary | None:
    """Return the model's rotary positions, if they replace the table of positions, as they do in CTranslate2."""
    variant = shape.variants.get("rotary") if shape.positions == "none" else None
    return variant if isinstance(variant, Rotary) else None


def _sinusoids(width: int) -> np.ndarray:
    """Return the table that `positions.sinusoids` makes with torch."""
    angles = np.arange(expressible.POSITIONS)[:, None] * 10000 ** (-np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], 2).reshape(len(angles), -1).astype(np.float32)


def _empty_spec(shape: ModelConfig) -> Any:
    """Return the model's specification without weights."""
    specs = require("ctranslate2.specs", "ctranslate2")
    options = {"pre_norm": shape.norm == "pre", "activation": specs.Activation[shape.activation.upper()]}
    if rotary := _rotary(shape):
        options |= {"rotary_dim": shape.head_widths[0], "rotary_interleave": True, "rotary_base": rotary.base}
    return specs.TransformerSpec(
        specs.TransformerEncoderSpec(shape.encoder_layers, shape.heads, **options),
        specs.TransformerDecoderSpec(shape.decoder_layers, shape.heads, **options),
    )


def _fill_stack(spec: Any, stack: str, weights: Mapping[str, np.ndarray]) -> None:
    """Copy the weights of the encoder's or the decoder's layers into its specification, which may scale them."""

    def linear(part: Any, weight: str, bias: str) -> None:
        part.weight, part.bias = weights[weight].copy(), weights[bias].copy()

    def norm(owner: Any, name: str) -> None:
        owner.layer_norm.gamma, owner.layer_norm.beta = (weights[f"{name}.{p}"].copy() for p in ("weight", "bias"))

    def attention(owner: Any, name: str, *projections: str) -> None:
        for part, projection in zip(owner.linear, projections, strict=True):
            linear(part, f"{name}.{projection}.weight", f"{name}.{projection}.bias")
        norm(owner, f"{name}_norm")

    for depth, layer in enumerate(spec.layer):
        block = f"{stack}.{depth}"
        attention(layer.self_attention, f"{block}.self_attention", "query_key_value", "output")
        if stack == "decoder":
            attention(layer.attention, f"{block}.cross_attention", "query", "key_value", "output")
        linear(layer.ffn.linear_0, f"{block}.feed_forward.w1", f"{block}.feed_forward.b1")
        linear(layer.ffn.linear_1, f"{block}.feed_forward.w2", f"{block}.feed_forward.b2")
        norm(layer.ffn, f"{block}.feed_forward_norm")
    if spec.pre_norm:
        norm(spec, f"{stack}_norm")
