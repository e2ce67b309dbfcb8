"""Convert BART (Lewis et al., 2020), which is our encoder-decoder with learned positions and an embedding norm."""

import logging
from typing import Any

import torch

from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.tokenizer_json import TokenizerJson
from polyhead.train.config import DecodeConfig
from polyhead.train.exchange import seq2seq, usage
from polyhead.train.exchange.architectures import Exported, Unsupported, expect
from polyhead.train.exchange.card import pipeline_of
from polyhead.train.exchange.hub import Repository
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn import expressible
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel
from polyhead.train.tasks.summarization_config import TransformersSearch

log = logging.getLogger(__name__)

MODEL_TYPES = ("bart",)

_FIXED = {"norm": "post", "positions": "learned", "embedding_norm": True}
_SPECIAL_TOKENS = 2  # <s> and </s>, around each text
_DEFAULT_LENGTH = 21  # the default `max_length` of `transformers`, counting the decoder start token
# Polyhead lacks these generation settings. Each maps to the value at which it has no effect.
_UNSUPPORTED_SEARCH = {
    "do_sample": False,
    "repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
}
_UNSUPPORTED_SEARCH |= dict.fromkeys(
    ("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"), False
)


def read(repository: Repository) -> StoredModel:
    """Import BART as a summarization model, with its generation settings."""
    config = repository.record("config.json")
    expect(config, is_encoder_decoder=True, tie_word_embeddings=True, normalize_before=False)
    shape, weights = seq2seq.read_learned(config, repository.weights(), _FIXED)
    vocabulary = repository.vocabulary(len(weights["embedding"]))
    search = repository.record("generation_config.json", optional=True) or config
    search = {key: value for key, value in search.items() if value is not None}
    decode, rules = _read_search(_token_ids(config) | search, vocabulary, shape.max_positions)
    metadata = ModelMetadata(
        task="summarization",
        options={"transformers_search": rules.model_dump()},
        model=shape,
        vocab_size=len(vocabulary),
        source_lang="en",
        target_lang="en",
        decode=decode,
        imported_from=repository.title,
    )
    return StoredModel(metadata, metadata.build(weights, torch.device("cpu")), vocabulary)


def _token_ids(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in ("decoder_start_token_id", "eos_token_id") if key in config}


def _read_search(
    search: dict[str, Any], vocabulary: Vocabulary, positions: int
) -> tuple[DecodeConfig, TransformersSearch]:
    """Convert their generation settings to our `decode` section and `task.transformers_search`."""
    end, opening = vocabulary.specials.end, vocabulary.opening
    if len(opening) != 1:
        raise Unsupported("its tokenizer does not open a text with one special token, as BART's does with <s>")
    ends = (end, [end])
    expect(search, decoder_start_token_id=end, eos_token_id=ends, forced_eos_token_id=ends, forced_bos_token_id=opening)
    if unsupported := [key for key, neutral in _UNSUPPORTED_SEARCH.items() if (search.get(key) or neutral) != neutral]:
        log.warning(
            "Polyhead's search has no %s, so its outputs will differ from the model's own", ", ".join(unsupported)
        )
    rules = TransformersSearch(
        early_stopping=search.get("early_stopping", False),
        forced_start="forced_bos_token_id" in search,
        forced_end="forced_eos_token_id" in search,
    )
    # Their lengths count the decoder start token and the forced BOS and EOS. Ours count only the text.
    longest = search["max_new_tokens"] + 1 if "max_new_tokens" in search else search.get("max_length", _DEFAULT_LENGTH)
    shortest = search["min_new_tokens"] + 1 if "min_new_tokens" in search else search.get("min_length", 0)
    most = max(1, longest - 1 - rules.forced_start - rules.forced_end)
    decode = DecodeConfig(
        beam=search.get("num_beams", 1),
        alpha=search.get("length_penalty", 1.0),
        penalty="fairseq",
        max_source_length=max(8, positions - _SPECIAL_TOKENS),
        min_length=min(most, max(0, shortest - 1 - rules.forced_start)),
        max_length=most,
        no_repeat_ngram=search.get("no_repeat_ngram_size", 0),
    )
    return decode, rules


def fits(stored: StoredModel) -> bool:
    if not (isinstance(stored.model, Seq2Seq) and isinstance(stored.vocabulary.tokenizer, TokenizerJson)):
        return False
    return not (stored.vocabulary.tokenizer.codes or "relative_bias" in stored.metadata.model.variants)


def write(stored: StoredModel) -> Exported:
    metadata, shape, specials = stored.metadata, stored.metadata.model, stored.vocabulary.specials
    seq2seq.require(shape, "BART", _FIXED)
    if len(specials.opening) != 1 or specials.padding is None:
        raise Unsupported("its tokenizer lacks BART's BOS and padding tokens")
    also = {key: [value] for key, value in _FIXED.items()}
    expressible.check(shape, "Hugging Face", **also, scale_embeddings=[False], activation=["gelu_tanh"])

    sizes, weights = seq2seq.write_learned(stored)
    token_ids = {"bos_token_id": specials.opening[0], "pad_token_id": specials.padding}
    token_ids |= {"eos_token_id": specials.end, "decoder_start_token_id": specials.end}
    config = {"model_type": "bart", "architectures": ["BartForConditionalGeneration"], **sizes, **token_ids}
    search = token_ids | _write_search(metadata, specials.opening[0], specials.end)
    return Exported(
        config, weights, pipeline_of(metadata.task), usage.of_transformers(stored), {"generation_config.json": search}
    )


def _write_search(metadata: ModelMetadata, opening: int, end: int) -> dict[str, Any]:
    """Return the model's search settings as keys of generation_config.json."""
    decode, rules = (
        metadata.decode,
        TransformersSearch.model_validate(metadata.options.get("transformers_search") or {}),
    )
    most = decode.max_length or metadata.model.max_positions - _SPECIAL_TOKENS
    return {
        "num_beams": decode.beam,
        **({"length_penalty": decode.alpha, "early_stopping": rules.early_stopping} if decode.beam > 1 else {}),
        "min_length": decode.min_length + 1 + rules.forced_start,
        "max_length": most + 1 + rules.forced_start + rules.forced_end,
        "no_repeat_ngram_size": decode.no_repeat_ngram,
        "forced_bos_token_id": opening if rules.forced_start else None,
        "forced_eos_token_id": end if rules.forced_end else None,
    }
