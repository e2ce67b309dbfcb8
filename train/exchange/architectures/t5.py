"""Convert T5 (Raffel et al., 2020), and T5 1.1, Flan-T5 and mT5, which gate their feed-forward networks.

These are our pre-norm encoder-decoder with RMSNorm, a relative position bias, unscaled attention and no biases.
"""

from collections.abc import Iterator
from typing import Any

import torch

from polyhead.data_pipeline.directions import Direction, Directions
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.tokenizer_json import OURS, TokenizerJson
from polyhead.train.exchange import seq2seq, usage
from polyhead.train.exchange.architectures import Exported, Unsupported
from polyhead.train.exchange.card import pipeline_of
from polyhead.train.exchange.hub import Repository
from polyhead.train.exchange.shapes import ACTIVATIONS
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn import expressible
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import StoredModel

MODEL_TYPES = ("t5", "mt5")

_FIXED = {"norm": "pre", "positions": "none", "scale_embeddings": False, "biases": False}
_VARIANTS = ("relative_bias", "rms_norm", "unscaled")
_CLASSES = {"t5": "T5ForConditionalGeneration", "mt5": "MT5ForConditionalGeneration"}
_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"  # The first T5's files have this.


def read(repository: Repository) -> StoredModel:
    """Import T5 as a translation model, whose directions are the task prefixes that its config lists."""
    config, theirs = repository.record("config.json"), repository.weights()
    embedding, *copies = [theirs[name] for name in _EMBEDDINGS if name in theirs] or [theirs[_EMBEDDINGS[0]]]
    if not all(torch.equal(embedding, copy) for copy in copies):
        raise Unsupported("its encoder and its decoder have different embeddings")
    shape = _shape(config, is_tied=torch.equal(embedding, theirs.get(seq2seq.OUTPUT_LAYER, embedding)))
    parts = dict(_correspondence(shape))
    known = {*(name for names in parts.values() for name in names), *_EMBEDDINGS, seq2seq.OUTPUT_LAYER, _UNUSED}
    if spare := sorted(theirs.keys() - known):
        raise Unsupported(f"it holds {spare[0]}, for which its config.json has no place")
    theirs[_EMBEDDINGS[0]] = embedding
    weights = {ours: torch.cat([theirs[name] for name in names]).float() for ours, names in parts.items()}

    found = repository.vocabulary(len(embedding)).tokenizer
    assert isinstance(found, TokenizerJson)
    start = found.pieces[config.get("decoder_start_token_id") or config.get("pad_token_id") or 0]
    settings = found.settings | {f"{OURS}start_token": start, f"{OURS}model_type": config["model_type"]}
    vocabulary = Vocabulary(TokenizerJson(found.serialized, len(embedding), settings))
    tasks = config.get("task_specific_params") or {}
    listed = [
        Direction(source=words[1], target=words[3], tag=task["prefix"].strip())
        for name, task in tasks.items()
        if (words := name.split("_"))[0] == "translation" and len(words) == 4 and task.get("prefix")
    ]
    search: dict[str, Any] = next((task for name, task in tasks.items() if name.startswith("translation")), {})
    return seq2seq.translator(
        repository, shape, weights, vocabulary, Directions(marking="prompt", listed=listed), search
    )


def _shape(config: dict[str, Any], *, is_tied: bool) -> ModelConfig:
    is_multilingual = config["model_type"] == "mt5"
    kind = config.get("feed_forward_proj", "gated-gelu" if is_multilingual else "relu")
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    variants: dict[str, Any] = {name: {} for name in (*_VARIANTS, *["gated"] * kind.startswith("gated-"))}
    variants["relative_bias"] = {
        "buckets": config.get("relative_attention_num_buckets", 32),
        "max_distance": config.get("relative_attention_max_distance", 128),
    }
    is_scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    return ModelConfig.model_validate(
        {
            "encoder_layers": config["num_layers"],
            "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
            "width": config["d_model"],
            "ffn_width": config["d_ff"],
            "heads": config["num_heads"],
            **dict.fromkeys(("key_width", "value_width"), config["d_kv"]),
            **dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), config.get("dropout_rate", 0.1)),
            "norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
            "activation": ACTIVATIONS.get(activation, activation),
            "tied_embeddings": "all" if is_tied else "inputs",
            "scale_output": is_scaled and not is_multilingual,
            "variants": variants,
            **_FIXED,
        }
    )


def _correspondence(shape: ModelConfig) -> Iterator[tuple[str, list[str]]]:
    """Yield each of our weight names, with the names of theirs that it concatenates."""
    yield "embedding", [_EMBEDDINGS[0]]
    if shape.tied_embeddings == "inputs":
        yield "output_embedding", [seq2seq.OUTPUT_LAYER]
    network = (
        {"gate_value": ["wi_0", "wi_1"], "output": ["wo"]}
        if "gated" in shape.variants
        else {"w1": ["wi"], "w2": ["wo"]}
    )
    attending = {"query_key_value.weight": [*"qkv"], "output.weight": ["o"]}
    crossing = {"query.weight": ["q"], "key_value.weight": [*"kv"], "output.weight": ["o"]}
    for stack, layers in (("encoder", shape.encoder_layers), ("decoder", shape.decoder_layers)):
        yield f"{stack}.distance_table", [f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        yield f"{stack}_norm.weight", [f"{stack}.final_layer_norm.weight"]
        sublayers = [("self_attention", "SelfAttention", attending), ("feed_forward", "DenseReluDense", network)]
        sublayers[1:1] = [("cross_attention", "EncDecAttention", crossing)] * (stack == "decoder")
        for depth in range(layers):
            for place, (ours, theirs, matrices) in enumerate(sublayers):
                block, layer = f"{stack}.{depth}.{ours}", f"{stack}.block.{depth}.layer.{place}"
                yield f"{block}_norm.weight", [f"{layer}.layer_norm.weight"]
                for name, parts in matrices.items():
                    yield f"{block}.{name}", [f"{layer}.{theirs}.{part}.weight" for part in parts]


def fits(stored: StoredModel) -> bool:
    is_imported = isinstance(stored.model, Seq2Seq) and isinstance(stored.vocabulary.tokenizer, TokenizerJson)
    return is_imported and "relative_bias" in stored.metadata.model.variants


def write(stored: StoredModel) -> Exported:
    shape, vocabulary = stored.metadata.model, stored.vocabulary
    assert isinstance(vocabulary.tokenizer, TokenizerJson)
    seq2seq.require(shape, "T5", _FIXED)
    if lacking := [name for name in _VARIANTS if name not in shape.variants]:
        raise Unsupported(f"with a relative position bias it could only be T5, which has the variant {lacking[0]}")
    if shape.output_bias or shape.head_widths[0] != shape.head_widths[1]:
        raise Unsupported("T5 has no output bias, and its keys are as wide as its values")
    also = {key: [getattr(shape, key)] for key in (*_FIXED, "norm_epsilon", "scale_output", "activation")}
    expressible.check(
        shape, "Hugging Face", **also, tied_embeddings=["inputs"], variants=[*_VARIANTS, "gated"], heads=[shape.heads]
    )

    ours, weights = stored.model.state_dict(), dict[str, torch.Tensor]()
    for name, parts in _correspondence(shape):
        weights |= zip(parts, ours[name].chunk(len(parts)), strict=True)
    kind, bias = (
        vocabulary.tokenizer.settings.get(f"{OURS}model_type", "t5"),
        shape.variants["relative_bias"].model_dump(),
    )
    activation = {"gelu_tanh": "gelu_new", "gelu": "gelu_python"}.get(shape.activation, shape.activation)
    network = "gated-" * ("gated" in shape.variants) + activation
    token_ids = seq2seq.token_ids(vocabulary, vocabulary.decoder_start)
    config = {
        "model_type": "t5" if shape.scale_output else kind,
        "architectures": [_CLASSES["t5" if shape.scale_output else kind]],
        "vocab_size": len(vocabulary),
        "num_layers": shape.encoder_layers,
        "num_decoder_layers": shape.decoder_layers,
        "d_model": shape.width,
        "d_ff": shape.ffn_width,
        "d_kv": shape.head_widths[0],
        "num_heads": shape.heads,
        "dropout_rate": shape.dropout,
        "layer_norm_epsilon": shape.norm_epsilon,
        "feed_forward_proj": network.replace("gated-gelu_new", "gated-gelu"),
        "relative_attention_num_buckets": bias["buckets"],
        "relative_attention_max_distance": bias["max_distance"],
        "tie_word_embeddings": shape.tied_embeddings == "all",
        "scale_decoder_outputs": shape.scale_output,
        "is_encoder_decoder": True,
        **token_ids,
    }
    search = {"generation_config.json": token_ids | seq2seq.write_search(stored.metadata)}
    return Exported(config, weights, pipeline_of(stored.metadata.task), usage.of_transformers(stored), {**search})
