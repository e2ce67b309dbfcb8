"""Convert M2M-100 (Fan et al., 2021) and NLLB-200 (NLLB Team, 2022), which share one pre-norm architecture.

NLLB has a tokenizer.json. M2M-100 has a SentencePiece model and a table of ids, after which come its language codes.
"""

from typing import Any

import torch

from polyhead.data_pipeline.vocab import BOS, EOS, PAD, UNK, Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import SentencePieces
from polyhead.train.exchange import seq2seq, usage
from polyhead.train.exchange.architectures import Exported, Unsupported, expect
from polyhead.train.exchange.card import pipeline_of
from polyhead.train.exchange.hub import Repository
from polyhead.train.exchange.tokenizer import SETTINGS, m2m_codes
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn import expressible
from polyhead.train.storage.model_folder import StoredModel

MODEL_TYPES = ("m2m_100",)

_FIXED = {"norm": "pre", "positions": "sinusoidal_fairseq"}
_MODEL, _TABLE = "sentencepiece.bpe.model", "vocab.json"
_SPECIALS = ["<unk>", "<s>", "</s>", "<pad>"]
_THEIR_ORDER = [BOS, PAD, EOS, UNK]
_PADDING = 1  # Their positions start after the padding token's id, so our table holds only for this one.
_TABLES = ("model.encoder.embed_positions.weights", "model.decoder.embed_positions.weights")  # Old files hold these.


def read(repository: Repository) -> StoredModel:
    config = repository.record("config.json")
    expect(config, pad_token_id=_PADDING, tie_word_embeddings=True)
    shape = seq2seq.read_shape(config, **_FIXED, scale_embeddings=config.get("scale_embedding", True))
    weights = seq2seq.to_ours(seq2seq.with_prefix(repository.weights()), shape, _TABLES)
    if repository.find(_TABLE) and repository.find(_MODEL):
        rows, vocabulary = _sentence_pieces(repository, len(weights["embedding"]))
        weights["embedding"] = weights["embedding"][rows]
    else:
        vocabulary = repository.vocabulary(len(weights["embedding"]))
    expect(config, decoder_start_token_id=config.get("eos_token_id", 2))
    directions = seq2seq.language_codes(vocabulary, "code_first")
    return seq2seq.translator(repository, shape, weights, vocabulary, directions, config)


def _sentence_pieces(repository: Repository, size: int) -> tuple[list[int], Vocabulary]:
    """Return their id for each of ours, and M2M-100's vocabulary with our four special tokens first."""
    table = repository.record(_TABLE)
    codes = m2m_codes(repository.record(SETTINGS, optional=True).get("language_codes", "m2m100"))
    names = {number: piece for piece, number in table.items()} | dict(enumerate(codes, len(table)))
    if max(names) >= size:
        raise Unsupported(f"its {_TABLE} and its language codes have more ids than its {size:,} embeddings")
    rows = list(dict.fromkeys([*(table[piece] for piece in _SPECIALS), *range(size)]))
    model = repository.read(_MODEL)
    return rows, Vocabulary.of_models(model, model, [names.get(row, f"<unused{row}>") for row in rows])


def fits(stored: StoredModel) -> bool:
    return isinstance(stored.model, Seq2Seq) and stored.metadata.model.positions == _FIXED["positions"]


def write(stored: StoredModel) -> Exported:
    shape, vocabulary = stored.metadata.model, stored.vocabulary
    seq2seq.require(shape, "M2M-100", _FIXED | {"output_bias": False})
    expressible.check(
        shape, "Hugging Face", positions=[shape.positions], scale_embeddings=[False], activation=["gelu_tanh"]
    )
    if not (stored.metadata.directions and stored.metadata.directions.codes):
        raise Unsupported("with these positions it could only be M2M-100, whose tokenizer has language codes")
    weights = seq2seq.to_theirs(stored.model.state_dict(), shape)
    del weights[seq2seq.OUTPUT_BIAS]
    files: dict[str, dict[str, Any] | bytes] = {}
    token_ids = seq2seq.token_ids(vocabulary, vocabulary.specials.end)
    if isinstance(vocabulary.tokenizer, SentencePieces):
        rows, files = _tokenizer_files(vocabulary)
        weights[seq2seq.EMBEDDING] = weights[seq2seq.EMBEDDING][torch.tensor(rows)]
        token_ids = {key: rows.index(number) for key, number in token_ids.items()}
    if token_ids["pad_token_id"] != _PADDING:
        raise Unsupported(f"M2M-100 needs a tokenizer whose padding token has the id {_PADDING}")
    config = {
        "model_type": "m2m_100",
        "architectures": ["M2M100ForConditionalGeneration"],
        **seq2seq.write_shape(shape),
        **dict.fromkeys(("encoder_layerdrop", "decoder_layerdrop"), 0.0),
        "vocab_size": len(vocabulary),
        "max_position_embeddings": expressible.POSITIONS,
        "scale_embedding": shape.scale_embeddings,
        "is_encoder_decoder": True,
        **token_ids,
    }
    files["generation_config.json"] = token_ids | seq2seq.write_search(stored.metadata)
    return Exported(config, weights, pipeline_of(stored.metadata.task), usage.of_transformers(stored), files)


def _tokenizer_files(vocabulary: Vocabulary) -> tuple[list[int], dict[str, dict[str, Any] | bytes]]:
    """Return our id for each of theirs, and the files of `M2M100Tokenizer`.

    That class numbers its own list of codes after the table, so a code that was added goes into the table.
    """
    ids = {piece: number for number, piece in enumerate(vocabulary.pieces())}
    kind = "m2m100" if ids.keys() >= set(m2m_codes("m2m100")) else "wmt21"
    after = [*m2m_codes(kind), *(piece for piece in ids if piece.startswith("<unused"))]
    first = [_SPECIALS[number] for number in _THEIR_ORDER]
    placed = {*first, *after}
    listed = [*first, *(piece for piece in ids if piece not in placed)]
    settings = {"tokenizer_class": "M2M100Tokenizer", "language_codes": kind, "model_max_length": expressible.POSITIONS}
    table = {piece: number for number, piece in enumerate(listed)}
    return [ids[piece] for piece in (*listed, *after)], {
        _MODEL: vocabulary.models[0],
        _TABLE: table,
        SETTINGS: settings,
    }
