"""This module converts an encoder-decoder's weights to CTranslate2's format, for the engine and for the export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.nn import expressible
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import ModelMetadata

COMPUTE_TYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}


def check(shape: ModelConfig) -> None:
    """Raise InputError if CTranslate2 cannot express the model."""
    by_attention = [name for name in ("rotary", "relative_bias") if name in shape.variants][: shape.positions == "none"]
    any_value = ("norm_epsilon", "scale_embeddings", "embedding_norm", "biases", "tied_embeddings", "scale_output")
    also: dict[str, Any] = {key: [getattr(shape, key)] for key in any_value}
    also |= {"positions": ["none"] if by_attention else ["learned", "sinusoidal_fairseq"], "activation": ["gelu_tanh"]}
    also |= {"heads": [shape.heads]} if by_attention == ["relative_bias"] else {}
    expressible.check(shape, "CTranslate2", variants=[*by_attention, "rms_norm", "unscaled", "gated"], **also)


def convert(
    metadata: ModelMetadata,
    weights: Mapping[str, np.ndarray],
    vocabulary: Vocabulary,
    folder: Path,
    precision: str,
    *,
    by_name: bool,
) -> None:
    """Write the model into `folder`.

    With `by_name` its tokens are the subwords, and CTranslate2 ends each source itself. Otherwise they are the ids.
    """
    check(shape := metadata.model)
    spec = _empty_spec(shape)
    for stack in ("encoder", "decoder"):
        own = getattr(spec, stack)
        _fill_stack(own, stack, weights, shape)
        own.scale_embeddings = shape.scale_embeddings
        if shape.positions != "none":
            table = weights[f"{stack}_inputs.positions"] if shape.positions == "learned" else _sinusoids(shape)
            rows = np.arange(max(len(table), expressible.POSITIONS)).clip(max=len(table) - 1)
            own.position_encodings.encodings = table[rows]
    tables = {"source_": spec.encoder.embeddings[0], "": spec.decoder.embeddings, "output_": spec.decoder.projection}
    for name, part in tables.items():  # CTranslate2 stores equal arrays only once.
        part.weight = weights.get(f"{name}embedding", weights["embedding"]).copy()
    if shape.output_bias:
        spec.decoder.projection.bias = weights["output_bias"].copy()
    if shape.scale_output:
        spec.decoder.scale_outputs = shape.width**-0.5

    config, specials = spec.config, vocabulary.specials
    tokens = vocabulary.pieces() if by_name else [*map(str, range(len(vocabulary)))]
    spec.register_source_vocabulary(list(tokens))
    spec.register_target_vocabulary(list(tokens))
    config.bos_token, config.eos_token = tokens[specials.start], tokens[specials.end]
    config.unk_token = tokens[specials.start if specials.unknown is None else specials.unknown]
    marking = metadata.directions.marking if metadata.directions else None
    start = specials.end if marking == "code_first" else vocabulary.decoder_start
    config.decoder_start_token = None if marking == "code_last" else tokens[start]  # With None, a prefix gives it.
    config.add_source_eos = by_name and marking != "code_last"
    config.layer_norm_epsilon = shape.norm_epsilon
    spec.validate()
    spec.optimize(COMPUTE_TYPES[precision])
    spec.save(str(folder))


def _sinusoids(shape: ModelConfig) -> np.ndarray:
    """Return the table that `positions.sinusoids` makes with torch."""
    width, fairseq = shape.width, shape.positions == "sinusoidal_fairseq"
    frequencies = 10000 ** (-np.arange(0, width, 2) / max(1, width - 2 * fairseq))
    angles = (np.arange(expressible.POSITIONS)[:, None] + 2 * fairseq) * frequencies
    return np.stack([np.sin(angles), np.cos(angles)], 1 if fairseq else 2).reshape(len(angles), -1).astype(np.float32)


def _empty_spec(shape: ModelConfig) -> Any:
    """Return the model's specification without weights."""
    specs, variants = require("ctranslate2.specs", "ctranslate2"), shape.variants
    options = {
        "pre_norm": shape.norm == "pre",
        "activation": specs.Activation["GELUTanh" if shape.activation == "gelu_tanh" else shape.activation.upper()],
        "layernorm_embedding": shape.embedding_norm,
        "relative_attention_bias": "relative_bias" in variants,
        "ffn_glu": "gated" in variants,
        "rms_norm": "rms_norm" in variants,
    }
    if rotary := variants.get("rotary"):
        base = rotary.model_dump()["base"]
        options |= {"rotary_dim": shape.head_widths[0], "rotary_interleave": True, "rotary_base": base}
    return specs.TransformerSpec(
        specs.TransformerEncoderSpec(shape.encoder_layers, shape.heads, **options),
        specs.TransformerDecoderSpec(shape.decoder_layers, shape.heads, **options),
    )


def _fill_stack(spec: Any, stack: str, weights: Mapping[str, np.ndarray], shape: ModelConfig) -> None:
    """Copy the weights of the encoder's or the decoder's layers into its specification, which may scale them."""

    def linear(part: Any, weight: str, bias: str = "") -> None:
        part.weight = weights[weight].copy()
        if bias in weights:
            part.bias = weights[bias].copy()

    def norm(part: Any, name: str) -> None:
        part.gamma = weights[f"{name}.weight"].copy()
        if f"{name}.bias" in weights:
            part.beta = weights[f"{name}.bias"].copy()

    def attention(owner: Any, name: str, *projections: str) -> None:
        for part, projection in zip(owner.linear, projections, strict=True):
            linear(part, f"{name}.{projection}.weight", f"{name}.{projection}.bias")
        norm(owner.layer_norm, f"{name}_norm")
        if "unscaled" in shape.variants:
            owner.queries_scale = 1.0

    for depth, layer in enumerate(spec.layer):
        block, network = f"{stack}.{depth}", f"{stack}.{depth}.feed_forward"
        attention(layer.self_attention, f"{block}.self_attention", "query_key_value", "output")
        if bias := shape.variants.get("relative_bias"):
            layer.self_attention.relative_attention_bias = weights[f"{stack}.distance_table"].copy()
            layer.self_attention.relative_attention_max_distance = np.int32(bias.model_dump()["max_distance"])
        if stack == "decoder":
            attention(layer.attention, f"{block}.cross_attention", "query", "key_value", "output")
        if "gated" in shape.variants:
            halves = (half.copy() for half in np.split(weights[f"{network}.gate_value"], 2))
            layer.ffn.linear_0.weight, layer.ffn.linear_0_noact.weight = halves
            linear(layer.ffn.linear_1, f"{network}.output")
        else:
            linear(layer.ffn.linear_0, f"{network}.w1", f"{network}.b1")
            linear(layer.ffn.linear_1, f"{network}.w2", f"{network}.b2")
        norm(layer.ffn.layer_norm, f"{network}_norm")
    if spec.pre_norm:
        norm(spec.layer_norm, f"{stack}_norm")
    if shape.embedding_norm:
        norm(spec.layernorm_embedding, f"{stack}_inputs.norm")
