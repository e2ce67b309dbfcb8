"""Convert our encoder-decoder to and from Hugging Face's Marian, Pegasus and BART, which share their weight names.

The first two put a position's sines in the first half of the hidden dimension and its cosines in the second, where ours
are interleaved. Permuting that dimension in every parameter that touches it makes the two models the same function.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from polyhead.train.exchange.shapes import ACTIVATIONS, Unsupported
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.positions import sinusoids
from polyhead.train.storage.model_folder import StoredModel

EMBEDDING, OUTPUT_LAYER, OUTPUT_BIAS = "model.shared.weight", "lm_head.weight", "final_logits_bias"
EMBEDDINGS = (EMBEDDING, "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight")
POSITION_TABLES = ("model.encoder.embed_positions.weight", "model.decoder.embed_positions.weight")
# This maps each of our settings to the keys of config.json that hold it.
_SETTINGS = {
    "encoder_layers": ["encoder_layers"],
    "decoder_layers": ["decoder_layers"],
    "width": ["d_model"],
    "ffn_width": ["encoder_ffn_dim", "decoder_ffn_dim"],
    "heads": ["encoder_attention_heads", "decoder_attention_heads"],
    "activation": ["activation_function"],
    "dropout": ["dropout"],
    "attention_dropout": ["attention_dropout"],
    "activation_dropout": ["activation_dropout"],
}
_TIED = (*EMBEDDINGS, OUTPUT_LAYER)

_USAGE = """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".")
model = AutoModelForSeq2SeqLM.from_pretrained(".")


def translate(texts, beam={beam}):
    outputs = model.generate(**tokenizer(texts, return_tensors="pt", padding=True{cut}), num_beams=beam)
    return tokenizer.batch_decode(outputs, skip_special_tokens=True)
"""


def usage(stored: StoredModel) -> str:
    """Return the Python example for the model card."""
    metadata = stored.metadata
    max_length = metadata.decode.max_source_length + len(stored.vocabulary.opening) + 1
    cut = f", truncation=True, max_length={max_length}" if metadata.task == "summarization" else ""
    return _USAGE.format(beam=metadata.decode.beam, cut=cut)


def read_shape(config: Mapping[str, Any], **fixed: Any) -> ModelConfig:
    """Read the model config from their config.json. `fixed` holds the settings that define the architecture."""
    for name, keys in _SETTINGS.items():
        if config[keys[0]] != config[keys[-1]]:
            raise Unsupported(f"its {keys[0]} and {keys[-1]} differ, and Polyhead's model has one model.{name}")
        fixed[name] = config[keys[0]]
    return ModelConfig.model_validate(fixed | {"activation": ACTIVATIONS.get(fixed["activation"], fixed["activation"])})


def write_shape(shape: ModelConfig) -> dict[str, Any]:
    """Return the model config as keys of their config.json."""
    config = {key: getattr(shape, name) for name, keys in _SETTINGS.items() for key in keys}
    return config | {"activation_function": shape.activation.replace("gelu_tanh", "gelu_new")}


def to_theirs(ours: Mapping[str, Tensor], config: ModelConfig) -> dict[str, Tensor]:
    """Convert our weights to theirs, including the output bias but not the position embeddings."""
    theirs = {OUTPUT_BIAS: ours.get("output_bias", torch.zeros(len(ours["embedding"])))[None]}
    for name, parts, axis in _correspondence(config):
        weight = _reordered(ours[name], axis, _halves(config.width), config)
        theirs |= zip(parts, weight.chunk(len(parts)), strict=True)
    return theirs


def to_ours(theirs: Mapping[str, Tensor], config: ModelConfig, others: Iterable[str] = ()) -> dict[str, Tensor]:
    """Convert their weights to ours, except for the output bias and the position embeddings.

    A weight that has no place in our model is refused, unless `others` names it.
    """
    # Which of the tied matrices a file holds depends on the release that saved it.
    embedding, *copies = [theirs[name] for name in _TIED if name in theirs] or [theirs[EMBEDDING]]
    if not all(torch.equal(embedding, copy) for copy in copies):
        raise Unsupported("its output layer is not its embedding, and Polyhead's model has one matrix for both")
    known = {part for _, parts, _ in _correspondence(config) for part in parts}
    if spare := sorted(theirs.keys() - {*known, *_TIED, *POSITION_TABLES, OUTPUT_BIAS, *others}):
        raise Unsupported(f"it holds {spare[0]}, for which its config.json has no place")
    ours, tied = {}, {**theirs, EMBEDDING: embedding}
    for name, parts, axis in _correspondence(config):
        weight = torch.cat([tied[part] for part in parts]) if len(parts) > 1 else tied[parts[0]]
        ours[name] = _reordered(weight.float(), axis, _halves(config.width).argsort(), config)
    return ours


def _reordered(weight: Tensor, axis: int | None, order: Tensor, config: ModelConfig) -> Tensor:
    return weight.index_select(axis, order) if axis is not None and config.positions == "sinusoidal" else weight


def position_table(length: int, width: int) -> Tensor:
    """Return sinusoidal position embeddings in their layout, of shape [length, width]."""
    return sinusoids(length, torch.empty(width))[:length, _halves(width)]


def _halves(width: int) -> Tensor:
    """Return the permutation that moves the even dimensions (sines) before the odd ones (cosines)."""
    return torch.arange(width).view(-1, 2).T.flatten()


def _correspondence(config: ModelConfig) -> Iterator[tuple[str, list[str], int | None]]:
    """Yield each of our weight names, the names of theirs that it concatenates, and its axis of the model's width."""

    def reads(weight: str, bias: str, *theirs: str) -> Iterator[tuple[str, list[str], int | None]]:
        yield weight, [f"{name}.weight" for name in theirs], 1
        yield bias, [f"{name}.bias" for name in theirs], None

    def writes(weight: str, bias: str, theirs: str) -> Iterator[tuple[str, list[str], int | None]]:
        yield weight, [f"{theirs}.weight"], 0
        yield bias, [f"{theirs}.bias"], 0

    def pair(module: str) -> tuple[str, str]:
        return f"{module}.weight", f"{module}.bias"

    yield "embedding", [EMBEDDING], 1
    for stack, layers in (("encoder", config.encoder_layers), ("decoder", config.decoder_layers)):
        for depth in range(layers):
            block, layer = f"{stack}.{depth}", f"model.{stack}.layers.{depth}"
            attentions = [("self_attention", "self_attn", {"query_key_value": "qkv"})]
            if stack == "decoder":
                attentions.append(("cross_attention", "encoder_attn", {"query": "q", "key_value": "kv"}))
            for ours, theirs, projections in attentions:
                for name, letters in projections.items():
                    yield from reads(*pair(f"{block}.{ours}.{name}"), *(f"{layer}.{theirs}.{c}_proj" for c in letters))
                yield from writes(*pair(f"{block}.{ours}.output"), f"{layer}.{theirs}.out_proj")
                yield from writes(*pair(f"{block}.{ours}_norm"), f"{layer}.{theirs}_layer_norm")
            yield from reads(f"{block}.feed_forward.w1", f"{block}.feed_forward.b1", f"{layer}.fc1")
            yield from writes(f"{block}.feed_forward.w2", f"{block}.feed_forward.b2", f"{layer}.fc2")
            yield from writes(*pair(f"{block}.feed_forward_norm"), f"{layer}.final_layer_norm")
        if config.embedding_norm:
            yield from writes(*pair(f"{stack}_inputs.norm"), f"model.{stack}.layernorm_embedding")
        if config.norm == "pre":
            yield from writes(*pair(f"{stack}_norm"), f"model.{stack}.layer_norm")
