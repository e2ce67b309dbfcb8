"""Learn SentencePiece models, and tokenise text with them.

A model that is learnt here is lossless: it does not normalise, and it falls back to bytes for rare characters, so
decoding gives back every character. `SentencePieces` also takes models from elsewhere, such as Marian's, which may have
one model for each side and a separate table of ids.
"""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from polyhead.data_pipeline.atomic import write_record
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Field
from polyhead.data_pipeline.vocab.tokenizer import SIDES, TABLE, VERSION, Specials

UNK, BOS, EOS, PAD = range(4)
SPACE_MARK = "▁"

_FIXED = 4 + 256  # Every learnt vocabulary has the four special tokens and the 256 bytes.
_COVERAGE = 0.9999
_ALPHABET_SHARE = 2 / 3  # Single characters get at most this fraction of the remaining subwords.
_ALPHABET_SAMPLE = 20_000  # Characters are counted in up to this many sentences.
_THREADED_TEXTS = 64  # For fewer texts, starting threads takes longer than they save.

OPTIONS: dict[str, Any] = {
    "hard_vocab_limit": False,
    "byte_fallback": True,
    "character_coverage": _COVERAGE,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "max_sentence_length": 1 << 15,
    "unk_id": UNK,
    "bos_id": BOS,
    "eos_id": EOS,
    "pad_id": PAD,
    "minloglevel": 2,
}

FILE = "sentencepiece.model"  # This is the only file if one model serves both sides with its own ids.
SIDE_FILES = ("source.spm", "target.spm")  # Otherwise these are stored, with the table of ids.

_SPECIALS = ["<unk>", "<s>", "</s>", "<pad>"]
_CODE = re.compile(r"__[a-z]{2,3}(_\w+)?__")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def learn(sentences: Sequence[bytes], size: int, kind: str = "bpe", tags: Sequence[str] = ()) -> bytes:
    """Return a serialized SentencePiece model of `size` subwords, or of as many as the text supports.

    Rare characters are spelt in bytes, and each of `tags` becomes one subword.
    """
    room = size - _FIXED - len(tags)
    if room < 3:
        raise InputError(
            f"data.vocab_size={size} is too small: the 256 bytes and the special tokens alone take "
            f"{size - room} pieces."
        )
    symbols: dict[str, Any] = {"user_defined_symbols": [SPACE_MARK + tag for tag in tags]} if tags else {}
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(_within_alphabet(sentences, int(room * _ALPHABET_SHARE))),
            model_writer=model,
            vocab_size=size,
            model_type=kind,
            num_threads=cores(),
            **OPTIONS,
            **symbols,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot learn a vocabulary of data.vocab_size={size} from this text: {error}") from None
    return model.getvalue()


def _within_alphabet(sentences: Sequence[bytes], most: int) -> Iterable[bytes]:
    """Replace all but the `most` commonest characters with spaces.

    Otherwise a large alphabet, such as that of Chinese, would leave no room for longer subwords.
    """
    counts = Counter(b"".join(sentences[:: len(sentences) // _ALPHABET_SAMPLE + 1]).decode())
    kept = dict(counts.most_common(most))
    if len(kept) == len(counts) or sum(kept.values()) > _COVERAGE * counts.total():
        return sentences
    rare = re.compile(f"[^ {re.escape(''.join(kept))}]+")
    return (rare.sub(" ", sentence.decode()).encode() for sentence in sentences)


class _Model:
    """This class wraps one SentencePiece model, and encodes text into that model's own ids."""

    def __init__(self, serialized: bytes) -> None:
        self.processor = p = sentencepiece.SentencePieceProcessor(model_proto=serialized, num_threads=cores())
        self.pieces: list[str] = p.id_to_piece(list(range(p.get_piece_size())))
        self.specials = (p.unk_id(), p.bos_id(), p.eos_id(), p.pad_id())
        self._spells_bytes = p.is_byte(p.piece_to_id("<0x00>"))

    def encode(self, texts: list[bytes]) -> list[np.ndarray]:
        encode = partial(self.processor.encode, return_type="numpy")
        rows = list(map(encode, texts)) if len(texts) < _THREADED_TEXTS else encode(texts)
        mark = SPACE_MARK.encode()
        if self._spells_bytes and mark in b"".join(texts):
            return [
                self._encode_literal_space_marks(t.decode()) if mark in t else row
                for t, row in zip(texts, rows, strict=True)
            ]
        return list(rows)

    def _encode_literal_space_marks(self, text: str) -> np.ndarray:
        """Encode a text that contains U+2581, which is spelt in bytes because SentencePiece would make it a space."""
        id_of = self.processor.piece_to_id
        stand_in = next(c for c in map(chr, count(0xF0000)) if c not in text and id_of(c) == self.specials[UNK])
        ids = self.processor.encode(text.replace(SPACE_MARK, stand_in))
        old, new = ("".join(chr(id_of(f"<0x{byte:02X}>")) for byte in c.encode()) for c in (stand_in, SPACE_MARK))
        return np.array([ord(c) for c in "".join(map(chr, ids)).replace(old, new)], np.int32)


class SentencePieces:
    """This tokenizer maps the SentencePiece models of the source and the target side to one set of ids.

    Ids 0 to 3 are UNK, BOS, EOS and PAD. No batch has padding, so PAD serves as the mask token too.
    """

    specials = Specials(start=BOS, end=EOS, separator=EOS, mask=PAD, padding=PAD, unknown=UNK, spare=(BOS, PAD))

    def __init__(self, source: bytes, target: bytes, pieces: list[str] | None) -> None:
        if not (source and target):
            raise ValueError("a SentencePiece model is empty")
        self.models = (source, target)
        first = _Model(source)
        self._sides = dict(zip(SIDES, (first, first if target == source else _Model(target)), strict=True))
        one = target == source and first.specials == (UNK, BOS, EOS, PAD)
        self.is_native = one and pieces in (None, first.pieces)  # If so, the model's own ids are used.
        if self.is_native:
            pieces = first.pieces
        elif pieces is None:
            ordinary = (p for m in self._sides.values() for i, p in enumerate(m.pieces) if i not in m.specials)
            pieces = [*_SPECIALS, *dict.fromkeys(ordinary)]
        if len(pieces) <= PAD or not all(isinstance(piece, str) for piece in pieces):
            raise ValueError("the table of pieces lacks the four special tokens")
        self.pieces = list(pieces)
        self._ids = {piece: number for number, piece in enumerate(pieces) if number > PAD}
        self._tables = {
            side: np.array([self._ids.get(piece, UNK) for piece in model.pieces], np.int32)
            for side, model in self._sides.items()
        }
        # M2M-100's language codes are in its table alone. They are special tokens, so no search writes them.
        self.codes = [
            code
            for code in filter(_CODE.fullmatch, self._ids)
            if first.processor.piece_to_id(code) == first.specials[UNK]
        ]
        self.specials = replace(self.specials, spare=(BOS, PAD, *map(self._ids.__getitem__, self.codes)))

    def save(self, folder: Path) -> None:
        for name, model in zip([FILE] if self.is_native else SIDE_FILES, self.models, strict=False):
            (folder / name).write_bytes(model)
        if not self.is_native:
            write_record(folder / TABLE, "vocabulary", VERSION, {"pieces": self.pieces})

    def identity(self) -> Sequence[bytes]:
        return (*self.models, json.dumps(self.pieces).encode())

    def tokenize(self, texts: list[bytes], side: str) -> Field:
        rows = self._sides[side].encode(texts)
        tokens, lengths = _flatten(rows)
        if not self.is_native:
            tokens = self._tables[side][tokens]
            if self._foreign or self._tags:
                rows = np.split(tokens, np.cumsum(lengths))
                rows = [self._respell(text, row, side) for text, row in zip(texts, rows, strict=False)]
                tokens, lengths = _flatten(rows)
        return Field(tokens, lengths)

    def decode(self, ids: Sequence[int]) -> str:
        if self.is_native:
            return str(self._sides["target"].processor.decode(list(ids)))
        return b"".join(self._spellings[i] for i in ids).decode(errors="replace").removeprefix(" ")

    @cached_property
    def _spellings(self) -> list[bytes]:
        def spell(piece: str) -> bytes:
            byte = _BYTE.fullmatch(piece)
            return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE_MARK, " ").encode()

        silent = set(self.specials.ids)
        return [" ⁇ ".encode(), *(b"" if n in silent else spell(piece) for n, piece in enumerate(self.pieces[1:], 1))]

    def normalised(self, text: str, side: str) -> str:
        return str(self._sides[side].processor.normalize(text)).replace(SPACE_MARK, " ")

    @cached_property
    def _foreign(self) -> bool:
        """Tell whether the table has subwords that a side's model lacks and cannot spell with byte fallback."""
        return any("<0x00>" not in m.pieces and self._ids.keys() - set(m.pieces) for m in self._sides.values())

    @cached_property
    def _tags(self) -> set[str]:
        return {piece for piece in self._ids if piece.startswith(">>") and piece.endswith("<<")}

    def _respell(self, text: bytes, ids: np.ndarray, side: str) -> np.ndarray:
        """Use the table for a leading tag such as >>fra<< and for text that the model does not know, as Marian does."""
        name, end, rest = text.decode().partition("<<")  # No space need follow the tag.
        first = name + end
        tagged = first in self._tags
        if not tagged and UNK not in ids:
            return ids
        pieces = self._sides[side].processor.encode(rest if tagged else text.decode(), return_type=str)
        return np.array([self._ids.get(piece, UNK) for piece in [first] * tagged + pieces], np.int32)


def _flatten(rows: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate int32 arrays, and return the result with their lengths."""
    return np.frombuffer(b"".join(rows), np.int32), np.fromiter(map(len, rows), np.int32, len(rows))
