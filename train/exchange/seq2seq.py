"""Convert our encoder-decoder to and from Hugging Face's Marian, Pegasus, BART, mBART and M2M-100.

They share their weight names. The first two put a position's sines in the first half of the hidden dimension and its
cosines in the second, where ours are interleaved. Permuting that dimension in every parameter that touches it makes the
two models the same function.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from polyhead.data_pipeline.directions import SEVERAL, Directions
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.tokenizer_json import TokenizerJson
from polyhead.train.config import DecodeConfig
from polyhead.train.exchange.hub import Repository
from polyhead.train.exchange.shapes import ACTIVATIONS, Unsupported
from polyhead.train.exchange.usage import length_exponent
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.positions import sinusoids
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel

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

_OFFSET = 2  # Their learned position embeddings start with this many rows that are never read.
_LEARNED = dict(zip(("encoder_inputs.positions", "decoder_inputs.positions"), POSITION_TABLES, strict=True))
_LONGEST_OUTPUT = 512  # tokens, where a model has no bound of its own


def translator(
    repository: Repository,
    shape: ModelConfig,
    weights: dict[str, Tensor],
    vocabulary: Vocabulary,
    directions: Directions,
    search: Mapping[str, Any],
) -> StoredModel:
    """Return an imported multilingual model. `search` has the generation settings of their config.json."""
    search = {**search, **repository.record("generation_config.json", optional=True)}
    alpha = search.get("length_penalty")
    # `transformers` divides by the length to the power of its `length_penalty`, as fairseq does.
    decode = DecodeConfig(beam=search.get("num_beams") or 4, alpha=1.0 if alpha is None else alpha, penalty="fairseq")
    source = target = SEVERAL if directions.listed or directions.codes else "und"
    # A model that was fine-tuned for one target language names it in its generation settings.
    first = search.get("decoder_start_token_id" if directions.marking == "code_last" else "forced_bos_token_id")
    languages = {token: code for code, token in directions.codes.items()}
    if isinstance(first, int) and isinstance(vocabulary.tokenizer, TokenizerJson):
        target = languages.get(vocabulary.tokenizer.pieces[first], target)
    metadata = ModelMetadata(
        model=shape,
        vocab_size=len(vocabulary),
        source_lang=source,
        target_lang=target,
        decode=decode,
        imported_from=repository.title,
        directions=directions,
    )
    return StoredModel(metadata, metadata.build(weights, torch.device("cpu")), vocabulary)


def language_codes(vocabulary: Vocabulary, marking: Literal["code_first", "code_last"]) -> Directions:
    """Return the directions of a model whose tokenizer has codes such as `__de__`, `deu_Latn` or `de_DE`."""
    if not (tokens := vocabulary.tokenizer.codes):
        raise Unsupported("its tokenizer has no language codes")
    # mBART's regions say nothing, and are often XX.
    codes = {re.sub("^([a-z]+)_[A-Z]{2}$", r"\1", token.strip("_")): token for token in tokens}
    return Directions(marking=marking, codes=codes)


def token_ids(vocabulary: Vocabulary, start: int) -> dict[str, int]:
    """Return the ids of the special tokens under the keys of their config.json."""
    if (padding := vocabulary.specials.padding) is None:
        raise Unsupported("its tokenizer has no padding token")
    return {"pad_token_id": padding, "eos_token_id": vocabulary.specials.end, "decoder_start_token_id": start}


def write_search(metadata: ModelMetadata) -> dict[str, Any]:
    """Return the model's search settings as keys of generation_config.json."""
    decode, shape = metadata.decode, metadata.model
    longest = min(_LONGEST_OUTPUT, shape.max_positions) if shape.positions == "learned" else _LONGEST_OUTPUT
    return {
        "num_beams": decode.beam,
        **({"length_penalty": length_exponent(decode), "early_stopping": True} if decode.beam > 1 else {}),
        "max_length": min(longest, 3 + decode.max_length) if decode.max_length else longest,
        "no_repeat_ngram_size": decode.no_repeat_ngram,
    }


def require(shape: ModelConfig, architecture: str, fixed: Mapping[str, Any]) -> None:
    """Raise `Unsupported` unless the model has the settings that define the one architecture that it could be."""
    for key, value in fixed.items():
        if getattr(shape, key) != value:
            raise Unsupported(
                f"with an imported tokenizer it could only be {architecture}, which has model.{key}={value}"
            )


def with_prefix(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Name the weights of a model without its output layer, such as BartModel, as those of the whole model are."""
    is_whole = any(name.startswith("model.") for name in theirs)
    return theirs if is_whole else {f"model.{name}": weight for name, weight in theirs.items()}


def read_learned(
    config: Mapping[str, Any], theirs: dict[str, Tensor], fixed: Mapping[str, Any]
) -> tuple[ModelConfig, dict[str, Tensor]]:
    """Return the shape and our weights of BART or mBART, which have learned positions and may have an output bias."""
    most, scaled = config["max_position_embeddings"], config.get("scale_embedding", False)
    shape, theirs = read_shape(config, **fixed, max_positions=most, scale_embeddings=scaled), with_prefix(theirs)
    weights = to_ours(theirs, shape, ("model.encoder.version", "model.decoder.version"))
    weights |= {ours: theirs[name][_OFFSET:].float().clone() for ours, name in _LEARNED.items()}
    if (bias := theirs.get(OUTPUT_BIAS, torch.zeros(1))).any():
        weights["output_bias"], shape = bias.float().flatten(), shape.model_copy(update={"output_bias": True})
    return shape, weights


def write_learned(stored: StoredModel) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the sizes for the config.json of BART or mBART, and their weights."""
    shape, ours = stored.metadata.model, stored.model.state_dict()
    positions = {name: F.pad(ours[mine], (0, 0, _OFFSET, 0)) for mine, name in _LEARNED.items()}
    sizes = write_shape(shape) | {"vocab_size": stored.metadata.vocab_size, "is_encoder_decoder": True}
    sizes |= {"max_position_embeddings": shape.max_positions, "scale_embedding": shape.scale_embeddings}
    return sizes, to_theirs(ours, shape) | positions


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
    alike = _TIED if config.tied_embeddings == "all" else _TIED[2:]
    embedding, *copies = [theirs[name] for name in alike if name in theirs] or [theirs[alike[0]]]
    if not all(torch.equal(embedding, copy) for copy in copies):
        raise Unsupported("its output layer is not its embedding, and Polyhead's model has one matrix for both")
    known = {part for _, parts, _ in _correspondence(config) for part in parts}
    if spare := sorted(theirs.keys() - {*known, *_TIED, *POSITION_TABLES, OUTPUT_BIAS, *others}):
        raise Unsupported(f"it holds {spare[0]}, for which its config.json has no place")
    ours, tied = {}, {**theirs, alike[0]: embedding}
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

    if config.tied_embeddings == "all":
        yield "embedding", [EMBEDDING], 1
    else:
        yield from (("source_embedding", [EMBEDDINGS[1]], 1), ("embedding", [EMBEDDINGS[2]], 1))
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
