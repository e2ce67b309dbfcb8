"""Tokenise text for an imported model with its Hugging Face `tokenizer.json`, in the model's own ids."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from polyhead.data_pipeline.atomic import write_record
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.vocab.tokenizer import TABLE, VERSION, Specials

FILE = "tokenizer.json"

OURS = "polyhead_"  # Settings that start so are added on import, such as T5's start token, and are not exported.

_CODE = re.compile(r"[a-z]{2,3}_[A-Z][A-Za-z\d_]+")
_MOST_IDS = 1 << 24


class TokenizerJson:
    """This tokenizer wraps the `tokenizers` library, with truncation, padding and BPE dropout turned off."""

    def __init__(self, serialized: str, size: int, settings: dict[str, Any]) -> None:
        """Load the contents of a `tokenizer.json`, or raise ValueError with a reason that can end a sentence.

        `size` is the number of the model's embeddings, which may exceed that of the tokens, or leave out the last
        special tokens. `settings` is the `tokenizer_config.json` of `transformers`, which names the special tokens.
        """
        self.serialized, self.settings = serialized, settings
        library = require("tokenizers", "tokenizers")
        try:
            self._tokenizer = tokenizer = library.Tokenizer.from_str(serialized)
        except Exception as error:  # The library has no exception class of its own.
            raise ValueError(f"its {FILE} is damaged: {error}") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # A special token that a text spells out is tokenised as plain text.
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None

        special = {number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        if beyond := {number for number in tokenizer.get_vocab().values() if number >= size} - special:
            raise ValueError(f"its tokenizer has ids up to {max(beyond):,}, and the model only {size:,} embeddings")
        self.pieces: list[str] = [tokenizer.id_to_token(number) or f"<unused{number}>" for number in range(size)]
        self.specials = self._find_specials(sorted(number for number in special if number < size))
        self.codes = [self.pieces[n] for n in sorted(special) if n < size and _CODE.fullmatch(self.pieces[n])]
        self._reserved = sorted((special | set(self.specials.ids)) - {self.specials.unknown})

    def _find_specials(self, special: list[int]) -> Specials:
        def named(*roles: str) -> int | None:
            tokens = (self.settings.get(f"{role}_token") for role in roles)
            numbers = (self._tokenizer.token_to_id(token) for token in tokens if isinstance(token, str))
            return next((number for number in numbers if number is not None and number < len(self.pieces)), None)

        if (end := named("eos", "sep")) is None:
            raise ValueError("its tokenizer names no EOS or SEP token")
        start, separator, unknown = named(f"{OURS}start", "bos", "cls"), named("sep"), named("unk")
        framed = self._tokenizer.encode("a")
        opening = tuple(framed.ids[: [*framed.special_tokens_mask, 0].index(0)])
        # A byte-level model names an unknown token, but never produces it.
        spells_all = getattr(self._tokenizer.model, "unk_token", True) in (None, "")
        taken = {end, separator, *opening, None if spells_all else unknown}
        return Specials(
            start=end if start is None else start,
            end=end,
            separator=end if separator is None else separator,
            mask=named("mask"),
            padding=named("pad"),
            unknown=unknown,
            opening=opening,
            spare=tuple(number for number in special if number not in taken),
        )

    def tokenize(self, texts: list[bytes], side: str) -> Field:
        encoded = self._tokenizer.encode_batch_fast([text.decode() for text in texts], add_special_tokens=False)
        field = Examples.of(text=[encoding.ids for encoding in encoded])["text"]
        if np.isin(field.tokens, self._reserved).any():  # Some models also have special tokens as ordinary subwords.
            return Examples.of(text=[[n for number in row for n in self._spelt(number)] for row in field.tolist()])[
                "text"
            ]
        return field

    def _spelt(self, number: int) -> list[int]:
        """Return an ordinary id as it is, and a special token's id as the ids of its characters."""
        if number not in self._reserved:
            return [number]
        letters = (token.id for letter in self.pieces[number] for token in self._tokenizer.model.tokenize(letter))
        return [letter for letter in letters if letter not in self._reserved]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))

    def normalised(self, text: str, side: str) -> str:
        return str(normalizer.normalize_str(text)) if (normalizer := self._tokenizer.normalizer) else text

    def identity(self) -> Sequence[bytes]:
        return self.serialized.encode(), json.dumps([len(self.pieces), asdict(self.specials)]).encode()

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(self.serialized.encode())
        write_record(folder / TABLE, "vocabulary", VERSION, {"size": len(self.pieces), "settings": self.settings})

    @classmethod
    def load(cls, folder: Path, record: dict[str, Any]) -> "TokenizerJson":
        size, settings = TypeAdapter(tuple[int, dict[str, Any]]).validate_python((record["size"], record["settings"]))
        if not 0 < size <= _MOST_IDS:
            raise ValueError("no model has that many embeddings")
        return cls((folder / FILE).read_bytes().decode(), size, settings)
