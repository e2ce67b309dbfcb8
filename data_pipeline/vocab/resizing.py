"""Add subwords to a tokenizer or take some out, so that the library which made it still reads the result."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab.sentence_pieces import PAD, SPACE_MARK, SentencePieces
from polyhead.data_pipeline.vocab.tokenizer_json import TokenizerJson
from polyhead.data_pipeline.vocab.vocabulary import Vocabulary

_MARK = re.compile(r"__\w+__|>>.+<<")  # M2M-100 and Marian have these in their table of ids alone.


@dataclass(frozen=True)
class Change:
    """A change lists the subwords to add, or the ordinary ones to keep. Special tokens always stay."""

    characters: Sequence[str] = ()
    tags: Sequence[str] = ()  # Text that spells a tag becomes that one subword.
    codes: Sequence[str] = ()  # These are special tokens, which no text becomes.
    kept: Collection[str] | None = None


def resized(vocabulary: Vocabulary, change: Change) -> Vocabulary:
    """Return the changed vocabulary. Its old subwords keep their order, and text of kept ones is split as before."""
    tokenizer = vocabulary.tokenizer
    if isinstance(tokenizer, SentencePieces):
        return Vocabulary(_sentence_pieces(tokenizer, change))
    assert isinstance(tokenizer, TokenizerJson)
    return Vocabulary(_tokenizer_json(tokenizer, change))


def _with_parts(pieces: Collection[str]) -> set[str]:
    """Return the pieces and all their substrings, since BPE reaches a piece only by merging smaller ones."""
    return {piece[start:end] for piece in pieces for end in range(len(piece) + 1) for start in range(end)}


def _sentence_pieces(tokenizer: SentencePieces, change: Change) -> SentencePieces:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    in_table = [tag for tag in change.tags if tag.startswith(">>") and tag.endswith("<<") and not tokenizer.is_native]
    tags = [SPACE_MARK + tag for tag in change.tags if tag not in in_table]
    normal, remaining, models = ModelProto.SentencePiece.NORMAL, set(change.kept or ()), []
    for serialized in tokenizer.models:
        model = ModelProto.FromString(serialized)
        if (kept := change.kept) is not None:
            kept = _with_parts(kept) if model.trainer_spec.model_type == TrainerSpec.BPE else kept
            staying = [piece for piece in model.pieces if piece.type != normal or piece.piece in kept]
            model.ClearField("pieces")
            model.pieces.extend(staying)
        own, lowest = {piece.piece for piece in model.pieces}, min(piece.score for piece in model.pieces)
        for piece in (piece for piece in (*change.characters, *tags) if piece not in own):
            is_tag = piece in tags
            kind = ModelProto.SentencePiece.USER_DEFINED if is_tag else normal
            model.pieces.add(piece=piece, score=0 if is_tag else lowest, type=kind)
        remaining |= own
        models.append(model.SerializeToString())
    if tokenizer.is_native:
        return SentencePieces(models[0], models[1], None)
    pieces = [
        piece
        for number, piece in enumerate(tokenizer.pieces)
        if change.kept is None or number <= PAD or piece in remaining or _MARK.fullmatch(piece)
    ]
    added = dict.fromkeys((*change.characters, *tags, *in_table, *change.codes))
    return SentencePieces(models[0], models[1], [*pieces, *(piece for piece in added if piece not in pieces)])


def _tokenizer_json(tokenizer: TokenizerJson, change: Change) -> TokenizerJson:
    tree = json.loads(tokenizer.serialized)
    model = tree["model"]
    if model["type"] not in ("Unigram", "BPE") or model.get("continuing_subword_prefix"):
        raise InputError(
            f"a {model['type']} tokenizer of this kind cannot be extended or trimmed. "
            "Set data.extend_vocabulary=false and data.trim_vocabulary=false."
        )
    scores, added = dict(model["vocab"]), {token["content"]: token for token in tree["added_tokens"]}
    kept = change.kept if change.kept is None or model["type"] == "Unigram" else _with_parts(change.kept)
    # Embeddings that the tokenizer has no subword for are dropped.
    pieces = [p for p in tokenizer.pieces if p in added or (p in scores and (kept is None or p in kept))]
    pieces = list(dict.fromkeys((*pieces, *change.characters, *change.tags, *change.codes)))
    ids = {piece: number for number, piece in enumerate(pieces)}

    if model["type"] == "Unigram":
        lowest = min(scores.values())
        model["unk_id"] = None if model["unk_id"] is None else ids[model["vocab"][model["unk_id"]][0]]
        model["vocab"] = [[piece, scores.get(piece, lowest)] for piece in pieces]
    else:
        merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["vocab"], model["merges"] = ids, [[a, b] for a, b in merges if a in ids and b in ids and a + b in ids]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added |= {new: {"content": new, **plain, "special": new in change.codes} for new in (*change.tags, *change.codes)}
    tree["added_tokens"] = [added[piece] | {"id": ids[piece]} for piece in pieces if piece in added]
    _renumber(tree.get("post_processor") or {}, ids)

    settings = {key: value for key, value in tokenizer.settings.items() if key != "added_tokens_decoder"}
    if change.codes:
        key = "additional_special_tokens" if "additional_special_tokens" in settings else "extra_special_tokens"
        settings[key] = [*(settings.get(key) or ()), *change.codes]
    return TokenizerJson(json.dumps(tree, ensure_ascii=False), len(pieces), settings)


def _renumber(processor: dict[str, Any], ids: dict[str, int]) -> None:
    """Give the special tokens that a post-processor puts round each text their new ids."""
    for inner in processor.get("processors", ()):
        _renumber(inner, ids)
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [ids[token] for token in special["tokens"]]
    for role in processor.keys() & {"sep", "cls"}:
        processor[role][1] = ids[processor[role][0]]
