"""Export to CTranslate2."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.extras import require
from polyhead.data_pipeline.vocab import SIDE_FILES
from polyhead.train.exchange import expressible
from polyhead.train.exchange.card import write_card
from polyhead.train.model_folder import StoredModel
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.positions import sinusoids
from polyhead.train.variants.rotary import Rotary

_TYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}
_USAGE = """\
import ctranslate2
import sentencepiece

translator = ctranslate2.Translator(".")
source = sentencepiece.SentencePieceProcessor("source.spm")
target = sentencepiece.SentencePieceProcessor("target.spm")


def translate(texts, beam={beam}):
    results = translator.translate_batch(source.encode(texts, out_type=str), beam_size=beam)
    return [target.decode(result.hypotheses[0]) for result in results]
"""


def export(stored: StoredModel, folder: Path, precision: str, results: Mapping[str, Any]) -> None:
    shape = stored.description.model
    spec, weights = _empty_spec(shape), stored.model.state_dict()
    positions = sinusoids(expressible.POSITIONS, weights["embedding"])[: expressible.POSITIONS]
    for stack in ("encoder", "decoder"):
        _fill_stack(getattr(spec, stack), stack, weights)
        if shape.positions != "none":
            table = weights.get(f"{stack}_inputs.positions", positions)
            rows = torch.arange(max(len(table), expressible.POSITIONS)).clamp(max=len(table) - 1)
            getattr(spec, stack).position_encodings.encodings = _array(table[rows])
    for part in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        part.weight = _array(weights["embedding"])  # the file holds equal arrays once
    if shape.output_bias:
        spec.decoder.projection.bias = _array(weights["output_bias"])

    pieces, config = stored.vocabulary.pieces(), spec.config
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    config.unk_token, config.bos_token, config.eos_token = pieces[:3]
    config.decoder_start_token, config.add_source_eos, config.layer_norm_epsilon = (
        config.bos_token,
        True,
        shape.norm_epsilon,
    )
    spec.validate()
    spec.optimize(_TYPES[precision])
    spec.save(str(folder))
    for name, model in zip(SIDE_FILES, stored.vocabulary.models, strict=True):
        (folder / name).write_bytes(model)
    write_card(folder, stored, "ctranslate2", _USAGE.format(beam=stored.description.decode.beam), results)


def _empty_spec(shape: ModelConfig) -> Any:
    rotary = shape.variants.get("rotary") if shape.positions == "none" else None  # there it replaces the table
    variants, positions = (["rotary"], ["none"]) if rotary else ([], ["learned"])
    expressible.check(shape, "CTranslate2", variants=variants, positions=positions, norm_epsilon=[shape.norm_epsilon])
    specs = require("ctranslate2.specs", "ctranslate2")
    options = {"pre_norm": shape.norm == "pre", "activation": specs.Activation[shape.activation.upper()]}
    if isinstance(rotary, Rotary):
        options |= {"rotary_dim": shape.head_widths[0], "rotary_interleave": True, "rotary_base": rotary.base}
    return specs.TransformerSpec(
        specs.TransformerEncoderSpec(shape.encoder_layers, shape.heads, **options),
        specs.TransformerDecoderSpec(shape.decoder_layers, shape.heads, **options),
    )


def _fill_stack(spec: Any, stack: str, weights: Mapping[str, Tensor]) -> None:
    def linear(part: Any, weight: str, bias: str) -> None:
        part.weight, part.bias = _array(weights[weight]), _array(weights[bias])

    def norm(owner: Any, name: str) -> None:
        owner.layer_norm.gamma, owner.layer_norm.beta = (_array(weights[f"{name}.{p}"]) for p in ("weight", "bias"))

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


def _array(weight: Tensor) -> Any:
    return weight.numpy().copy()  # quantisation scales it in place
