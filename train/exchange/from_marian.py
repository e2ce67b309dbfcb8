"""Import of Hugging Face's Marian models, such as OPUS-MT, and of our own exports."""

import logging
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab import BOS, EOS, PAD, SIDE_FILES, UNK, Vocabulary
from polyhead.train.config import DecodeConfig
from polyhead.train.exchange import marian
from polyhead.train.exchange.hub import Repository
from polyhead.train.model_folder import Description, StoredModel
from polyhead.train.nn.config import ModelConfig

log = logging.getLogger(__name__)

_SPECIALS = ["<unk>", "<s>", "</s>", "<pad>"]
_COPIES = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight")
_NEVER = -30.0  # added to a logit


class _Unsupported(Exception):
    """The reason, as the end of a sentence."""


def read(repository: Repository, source_lang: str | None, target_lang: str | None) -> StoredModel:
    try:
        return _read(repository, source_lang, target_lang)
    except _Unsupported as error:
        reason = str(error)
    except KeyError as error:
        reason = f"it lacks {error.args[0]}"
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc'])) or 'its shape'}: {problem['msg']}"
    except (RuntimeError, IndexError, TypeError, ValueError):
        reason = "its weights, its vocabulary and its config.json do not belong together"
    raise InputError(f"cannot import {repository.name}: {reason}.")


def _read(repository: Repository, source_lang: str | None, target_lang: str | None) -> StoredModel:
    config = repository.record("config.json")
    shape = _shape(config, repository)
    tokenizer = repository.record("tokenizer_config.json", optional=True)
    if tokenizer.get("separate_vocabs") or not config.get("share_encoder_decoder_embeddings", True):
        raise _Unsupported("its two sides have separate embeddings, and Polyhead's model has one matrix for both")
    search = config | repository.record("generation_config.json", optional=True)
    source_model, target_model = map(repository.read, SIDE_FILES)
    table, theirs = repository.record("vocab.json"), repository.weights()

    weights = _weights(theirs, shape, config)
    rows, pieces = _ids(table, len(weights["embedding"]), search, tokenizer)
    bias = theirs.get(marian.OUTPUT_BIAS, torch.zeros(len(weights["embedding"]))).float().flatten()[rows]
    # Marian starts an output with its padding symbol, where we have two. Only one copy of a row may keep its odds.
    owners = {rows[symbol]: symbol for symbol in (BOS, PAD, UNK, EOS)}
    bias[[symbol for symbol in (UNK, BOS, EOS, PAD) if owners[rows[symbol]] != symbol]] += _NEVER
    weights["embedding"] = weights["embedding"][rows]
    if bias.any():
        weights["output_bias"], shape = bias, shape.model_copy(update={"output_bias": True})

    languages = source_lang or tokenizer.get("source_lang"), target_lang or tokenizer.get("target_lang")
    if not all(languages):
        log.warning("the model does not name its languages; give --source-lang and --target-lang for the right BLEU")
    description = Description(
        model=shape,
        vocab_size=len(pieces),
        source_lang=languages[0] or "und",
        target_lang=languages[1] or "und",
        # `transformers` divides by the length to the power of its `length_penalty`, as fairseq does.
        decode=DecodeConfig(
            beam=search.get("num_beams") or 4,
            alpha=1.0 if search.get("length_penalty") is None else search["length_penalty"],
            penalty="fairseq",
            max_source_length=max(8, min(256, config.get("max_position_embeddings", 256) - 1)),
        ),
        imported_from=repository.title,
    )
    vocabulary = Vocabulary.of_models(source_model, target_model, pieces)
    return StoredModel(description, description.build(weights, torch.device("cpu")), vocabulary)


def _shape(config: dict[str, Any], repository: Repository) -> ModelConfig:
    kind = config.get("model_type")
    if "polyhead" in str(config.get("format")):
        raise _Unsupported("it is a Polyhead model already")
    if kind != "marian" and not (kind == "pegasus" and repository.find(SIDE_FILES[0])):
        raise _Unsupported(f"its architecture is {kind or 'not named'}, and only Marian models can be imported")
    settings = {"norm": next(norm for norm, name in marian.MODEL_TYPES.items() if name == kind)}
    for name, keys in marian.SETTINGS.items():
        if config[keys[0]] != config[keys[-1]]:
            raise _Unsupported(f"its {keys[0]} and {keys[-1]} differ, and Polyhead's model has one model.{name}")
        settings[name] = config[keys[0]]
    if settings["activation"] == "silu":
        settings["activation"] = "swish"
    return ModelConfig.model_validate(settings)


def _weights(theirs: dict[str, Tensor], shape: ModelConfig, config: dict[str, Any]) -> dict[str, Tensor]:
    # Which of the tied matrices a file holds depends on the release that saved it.
    tied = [theirs[name] for name in (marian.EMBEDDING, *_COPIES) if name in theirs]
    embedding, *copies = tied or [theirs[marian.EMBEDDING]]
    if not all(torch.equal(embedding, copy) for copy in copies):
        raise _Unsupported("its output layer is not its embedding, and Polyhead's model has one matrix for both")
    for table in (theirs[name].float() for name in marian.POSITION_TABLES if name in theirs):
        if (table - marian.position_table(len(table), shape.width)).abs().max() > 0.01:
            raise _Unsupported("its positions are learned, not sinusoidal")
    known = {*marian.their_names(shape), *_COPIES, *marian.POSITION_TABLES, marian.OUTPUT_BIAS}
    if spare := sorted(theirs.keys() - known):
        raise _Unsupported(f"it holds {spare[0]}, for which its config.json has no place")
    weights = marian.to_ours(theirs | {marian.EMBEDDING: embedding}, shape)
    if not config.get("scale_embedding", False):
        # We always scale the embeddings up, so store them smaller and let the last norm restore the logits.
        last = "decoder_norm" if shape.norm == "pre" else f"decoder.{shape.decoder_layers - 1}.feed_forward_norm"
        for name, power in (("embedding", -0.5), (f"{last}.weight", 0.5), (f"{last}.bias", 0.5)):
            weights[name] = weights[name] * shape.width**power
    return weights


def _ids(
    table: dict[str, Any], size: int, config: dict[str, Any], tokenizer: dict[str, Any]
) -> tuple[list[int], list[str]]:
    """For each of our ids, their id and its piece."""
    unknown, end = tokenizer.get("unk_token") or "<unk>", config["eos_token_id"]
    specials = [
        table[unknown["content"] if isinstance(unknown, dict) else unknown],
        config["decoder_start_token_id"],
        end[0] if isinstance(end, list) else end,
        config["pad_token_id"],
    ]
    if not all(isinstance(number, int) and 0 <= number < size for number in (*specials, *table.values())):
        raise _Unsupported(f"its vocab.json or config.json names ids beyond its {size:,} embeddings")
    named = {number: piece for piece, number in table.items() if piece not in _SPECIALS}
    rest = [number for number in range(size) if number not in specials]
    return [*specials, *rest], [*_SPECIALS, *(named.get(number, f"<unused{number}>") for number in rest)]
