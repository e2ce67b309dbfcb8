"""A SentencePiece vocabulary that gives back every character it was given."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import sentencepiece

from polyhead.data_pipeline.errors import InputError

FILE = "sentencepiece.model"
UNK, BOS, EOS, PAD = range(4)
_SPACE_MARK = "▁"


class Vocabulary:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int) -> "Vocabulary":
        """Learn `size` BPE pieces, or as many as the text supports. Rare characters are spelt in bytes."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                max_sentence_length=1 << 15,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                pad_id=PAD,
                num_threads=len(os.sched_getaffinity(0)),
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
                raise InputError(
                    f"data.vocab_size={size} is too small: this text's characters, the 256 bytes and the special "
                    f"symbols alone take {needed[1]} pieces."
                ) from None
            raise InputError(f"cannot learn a vocabulary of data.vocab_size={size} from this text: {error}") from None
        return cls(model.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        try:
            if serialized := (folder / FILE).read_bytes():
                return cls(serialized)
        except (OSError, RuntimeError, ValueError):
            pass
        raise InputError(f"{folder / FILE} is missing or damaged.")

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(self.serialized)

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    def pieces(self) -> list[str]:
        return list(self._processor.id_to_piece(list(range(len(self)))))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, closed by EOS."""
        encoded = self._processor.encode(list(texts), add_eos=True) if texts else []
        return [
            self._encode_marks(text) if _SPACE_MARK in text else ids for text, ids in zip(texts, encoded, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(list(ids)))

    def _encode_marks(self, text: str) -> list[int]:
        """SentencePiece would turn a U+2581 in the text into a space, so that character is spelt in bytes."""
        candidates = map(chr, count(0xF0000))
        stand_in = next(c for c in candidates if c not in text and self._processor.piece_to_id(c) == UNK)
        ids = self._processor.encode(text.replace(_SPACE_MARK, stand_in), add_eos=True)
        old, new = (
            "".join(chr(self._processor.piece_to_id(f"<0x{byte:02X}>")) for byte in character.encode())
            for character in (stand_in, _SPACE_MARK)
        )
        return [ord(c) for c in "".join(map(chr, ids)).replace(old, new)]
