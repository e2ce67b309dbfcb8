"""Convert Marian (as in OPUS-MT) and Pegasus, which are the original Transformer with a SentencePiece vocabulary.

Marian is post-norm and Pegasus is pre-norm, so `model.norm` decides which of them an export becomes. Neither has
rotary positions, so a model with those gets a small modelling file that derives from one of them.
"""

import logging
from importlib import resources
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from polyhead.data_pipeline.directions import SEVERAL, Direction, Directions, closest, target_of_tag
from polyhead.data_pipeline.text.languages import is_language, primary
from polyhead.data_pipeline.vocab import BOS, EOS, PAD, UNK, Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import SIDE_FILES, SentencePieces
from polyhead.train.config import DecodeConfig
from polyhead.train.exchange import seq2seq, usage
from polyhead.train.exchange.architectures import Exported, Unsupported
from polyhead.train.exchange.card import pipeline_of
from polyhead.train.exchange.hub import Repository
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn import expressible
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel

log = logging.getLogger(__name__)

MODEL_TYPES = ("marian", "pegasus", "polyhead")

_SPECIALS = ["<unk>", "<s>", "</s>", "<pad>"]
_SUPPRESSING_BIAS = -30.0  # Added to a logit, this makes the token's probability negligible.
_CLASSES = {"marian": "MarianMTModel", "pegasus": "PegasusForConditionalGeneration"}
_TYPES = {"post": "marian", "pre": "pegasus"}
_MODELLING, _OWN_CLASS = "modeling_polyhead.py", "PolyheadForConditionalGeneration"
_OWN_CODE = {
    "model_type": "polyhead",
    "architectures": [_OWN_CLASS],
    "auto_map": {
        "AutoConfig": "modeling_polyhead.PolyheadConfig",
        "AutoModelForSeq2SeqLM": f"modeling_polyhead.{_OWN_CLASS}",
    },
}


def read(repository: Repository) -> StoredModel:
    config = repository.record("config.json")
    shape = _shape(config, repository)
    tokenizer = repository.record("tokenizer_config.json", optional=True)
    if tokenizer.get("separate_vocabs") and shape.tied_embeddings == "all":
        raise Unsupported("its tokenizer has separate vocabularies, and its config.json one embedding for both")
    search = config | repository.record("generation_config.json", optional=True)
    source_model, target_model = map(repository.read, SIDE_FILES)
    table, theirs = repository.record("vocab.json"), repository.weights()

    weights = _weights(theirs, shape, config)
    of_targets = repository.record("target_vocab.json") if tokenizer.get("separate_vocabs") else table
    rows, pieces = _ids(of_targets, len(weights["embedding"]), search, tokenizer)
    bias = theirs.get(seq2seq.OUTPUT_BIAS, torch.zeros(len(weights["embedding"]))).float().flatten()[rows]
    # Marian's padding token also starts the decoder, where we have both PAD and BOS. When an embedding row is copied
    # like that, only one of the copies may keep its probability.
    owners = {rows[special]: special for special in (BOS, PAD, UNK, EOS)}
    bias[[special for special in (UNK, BOS, EOS, PAD) if owners[rows[special]] != special]] += _SUPPRESSING_BIAS
    weights["embedding"] = weights["embedding"][rows]
    if shape.tied_embeddings == "target":
        pieces, bias = _with_source_side(weights, table, pieces, bias)
    if bias.any():
        weights["output_bias"], shape = bias, shape.model_copy(update={"output_bias": True})

    metadata = ModelMetadata(
        model=shape,
        vocab_size=len(pieces),
        source_lang=tokenizer.get("source_lang") or "und",
        target_lang=tokenizer.get("target_lang") or "und",
        # `transformers` divides by the length to the power of its `length_penalty`, as fairseq does.
        decode=DecodeConfig(
            beam=search.get("num_beams") or 4,
            alpha=1.0 if search.get("length_penalty") is None else search["length_penalty"],
            penalty="fairseq",
            max_source_length=max(8, min(256, config.get("max_position_embeddings", 256) - 1)),
        ),
        imported_from=repository.title,
        directions=_directions(pieces, tokenizer),
    )
    vocabulary = Vocabulary.of_models(source_model, target_model, pieces)
    return StoredModel(metadata, metadata.build(weights, torch.device("cpu")), vocabulary)


def _shape(config: dict[str, Any], repository: Repository) -> ModelConfig:
    kind, rotary = config["model_type"], dict[str, Any]()
    if kind == "polyhead":
        kind, rotary = config["family"], {"positions": "none", "variants": {"rotary": {"base": config["rotary_base"]}}}
    if kind == "pegasus" and not repository.find(SIDE_FILES[0]):
        raise Unsupported("its architecture is pegasus, of which only Polyhead's own exports can be imported")
    tied = "all" if config.get("share_encoder_decoder_embeddings", True) else "target"
    return seq2seq.read_shape(config, norm="post" if kind == "marian" else "pre", tied_embeddings=tied, **rotary)


def _with_source_side(
    weights: dict[str, Tensor], table: dict[str, int], pieces: list[str], bias: Tensor
) -> tuple[list[str], Tensor]:
    """Give both embeddings a row for each subword of either side, and return the subwords and the output bias.

    A subword of the source alone is suppressed in the output. One of the target alone is read as unknown.
    """
    known = set(pieces)
    others = [piece for piece in sorted(table, key=table.__getitem__) if piece not in known]
    pieces = [*pieces, *others]
    weights["source_embedding"] = weights["source_embedding"][[table.get(piece, table["<unk>"]) for piece in pieces]]
    weights["embedding"] = F.pad(weights["embedding"], (0, 0, 0, len(others)))
    return pieces, F.pad(bias, (0, len(others)), value=_SUPPRESSING_BIAS)


def _directions(pieces: list[str], tokenizer: dict[str, Any]) -> Directions | None:
    """Return the directions of a model that has tags such as >>fra<<, unless it has one target language anyway."""
    targets = {code: piece for piece in pieces if piece.startswith(">>") and (code := target_of_tag(piece))}
    if len(set(map(primary, targets))) < 2 or closest(tokenizer.get("target_lang") or "und", targets):
        return None
    source = tokenizer.get("source_lang") or SEVERAL
    source = source if is_language(source) else SEVERAL
    return Directions(listed=[Direction(source=source, target=code, tag=tag) for code, tag in sorted(targets.items())])


def _weights(theirs: dict[str, Tensor], shape: ModelConfig, config: dict[str, Any]) -> dict[str, Tensor]:
    """Convert their weights to ours, after checking that the positions are sinusoidal."""
    for table in (theirs[name].float() for name in seq2seq.POSITION_TABLES if name in theirs):
        if (table - seq2seq.position_table(len(table), shape.width)).abs().max() > 0.01:
            raise Unsupported("its positions are learned, not sinusoidal")
    if _has_untrained_output_layer(theirs, config):
        log.warning("its lm_head.weight is a random matrix that its conversion left behind; using the embedding")
        theirs = {name: weight for name, weight in theirs.items() if name != seq2seq.OUTPUT_LAYER}
    weights = seq2seq.to_ours(theirs, shape)
    if not config.get("scale_embedding", False):
        # We always scale the embeddings up, so store them smaller and let the last norm restore the logits.
        last = "decoder_norm" if shape.norm == "pre" else f"decoder.{shape.decoder_layers - 1}.feed_forward_norm"
        for name, power in (("embedding", -0.5), (f"{last}.weight", 0.5), (f"{last}.bias", 0.5)):
            weights[name] = weights[name] * shape.width**power
        if "source_embedding" in weights:
            weights["source_embedding"] = weights["source_embedding"] * shape.width**-0.5
    return weights


def _has_untrained_output_layer(theirs: dict[str, Tensor], config: dict[str, Any]) -> bool:
    """Return whether the file holds, beside an embedding that the config ties it to, an output layer as initialised.

    Until 2024 the converter in `transformers` replaced the embedding of a new model but not its output layer, so some
    OPUS-MT files hold normal noise there (transformers#26216). The model as trained uses its embedding for both. An
    output layer that is anything but that noise may have been trained, and must not be dropped.
    """
    output = theirs.get(seq2seq.OUTPUT_LAYER)
    embedding = next((theirs[name] for name in reversed(seq2seq.EMBEDDINGS) if name in theirs), None)
    if output is None or embedding is None or not config.get("tie_word_embeddings", True):
        return False
    if output.shape != embedding.shape or torch.equal(output, embedding):
        return False
    noise = output[output.any(1)].float() / config.get("init_std", 0.02)  # The padding's row starts as zeros.
    # Standard normal noise has a mean of 0 and a mean square of 1, and is unrelated to the embedding.
    learnt = embedding[output.any(1)].float()
    errors = noise.mean(), noise.square().mean() - 1, (noise * learnt).mean() / learnt.square().mean().sqrt()
    return all(abs(error) < 0.005 + 7 / max(1, noise.numel()) ** 0.5 for error in errors)


def _ids(
    table: dict[str, Any], size: int, config: dict[str, Any], tokenizer: dict[str, Any]
) -> tuple[list[int], list[str]]:
    """Return their id and the subword for each of our ids, which start with the four special tokens."""
    unknown, end = tokenizer.get("unk_token") or "<unk>", config["eos_token_id"]
    specials = [
        table[unknown["content"] if isinstance(unknown, dict) else unknown],
        config["decoder_start_token_id"],
        end[0] if isinstance(end, list) else end,
        config["pad_token_id"],
    ]
    if not all(isinstance(number, int) and 0 <= number < size for number in (*specials, *table.values())):
        raise Unsupported(f"its vocab.json or config.json names ids beyond its {size:,} embeddings")
    named = {number: piece for piece, number in table.items() if piece not in _SPECIALS}
    rest = [number for number in range(size) if number not in specials]
    return [*specials, *rest], [*_SPECIALS, *(named.get(number, f"<unused{number}>") for number in rest)]


def fits(stored: StoredModel) -> bool:
    is_ours = isinstance(stored.model, Seq2Seq) and isinstance(stored.vocabulary.tokenizer, SentencePieces)
    return is_ours and stored.metadata.model.positions != "sinusoidal_fairseq"


def write(stored: StoredModel) -> Exported:
    metadata, shape = stored.metadata, stored.metadata.model
    rotary = shape.variants.get("rotary") if shape.positions == "none" else None
    also: dict[str, Any] = {"variants": ["rotary"], "positions": ["none"]} if rotary else {}
    expressible.check(shape, "Hugging Face", tied_embeddings=["target"] * (shape.norm == "post"), **also)
    ours, model_type = stored.model.state_dict(), _TYPES[shape.norm]
    weights = seq2seq.to_theirs(ours, shape)
    if model_type == "pegasus":  # Pegasus stores its position embeddings, while Marian computes them on loading.
        weights |= {
            name: seq2seq.position_table(expressible.POSITIONS, shape.width) for name in seq2seq.POSITION_TABLES
        }

    pieces = stored.vocabulary.pieces()
    token_ids = {"decoder_start_token_id": BOS, "bos_token_id": BOS, "pad_token_id": PAD}
    token_ids |= {"eos_token_id": EOS, "forced_eos_token_id": EOS}
    config = {
        "model_type": model_type,
        "architectures": [_CLASSES[model_type]],
        **seq2seq.write_shape(shape),
        "vocab_size": metadata.vocab_size,
        "max_position_embeddings": expressible.POSITIONS,
        "scale_embedding": True,
        **({} if shape.tied_embeddings == "all" else {"share_encoder_decoder_embeddings": False}),
        "is_encoder_decoder": True,
        **token_ids,
    }
    files: dict[str, dict[str, Any] | bytes] = {
        **dict(zip(SIDE_FILES, stored.vocabulary.models, strict=True)),
        "generation_config.json": {
            **token_ids,
            **seq2seq.write_search(metadata),
            "bad_words_ids": [[UNK], [BOS], [PAD]],
            "min_length": 1 + metadata.decode.min_length,  # Their lengths count BOS.
            "max_length": 2 + (metadata.decode.max_length or expressible.POSITIONS // 2 - 2),
        },
        "tokenizer_config.json": {
            "tokenizer_class": "MarianTokenizer",
            "source_lang": metadata.source_lang,
            "target_lang": metadata.target_lang,
            **dict(zip(("unk_token", "bos_token", "eos_token", "pad_token"), pieces, strict=False)),
            "model_max_length": expressible.POSITIONS,
            "clean_up_tokenization_spaces": False,
        },
        "vocab.json": {piece: number for number, piece in enumerate(pieces)},
    }
    if rotary:
        config |= _OWN_CODE | {"rotary_base": rotary.model_dump()["base"], "family": model_type}
        files[_MODELLING] = _modelling_file(model_type)
    example = usage.of_transformers(stored, own_code=bool(rotary))
    return Exported(config, weights, pipeline_of(metadata.task), example, files)


def _modelling_file(model_type: str) -> bytes:
    code = resources.files("polyhead.train.exchange").joinpath(f"{_MODELLING}.txt").read_text("utf-8")
    family = model_type.title()
    for name, value in {"@FAMILY": family, "@CONFIG": f"{family}Config", "@MODEL": _CLASSES[model_type]}.items():
        code = code.replace(name, value)
    return code.encode()
