"""This module defines the interface that every tokenizer implements, and the ids of its special tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from polyhead.data_pipeline.examples import Field

SIDES = ("source", "target")
TABLE, VERSION = "vocabulary.json", 1  # A tokenizer stores this record beside its library's own files.


@dataclass(frozen=True)
class Specials:
    """This class holds the ids of the special tokens, in which `start` is BOS and `end` is EOS.

    No text is tokenised into them, whatever it spells, except for `unknown`. One id may have several roles.
    """

    start: int
    end: int
    separator: int
    mask: int | None
    padding: int | None
    unknown: int | None
    opening: tuple[int, ...] = ()  # The model expects these before each text, as BART expects BOS.
    spare: tuple[int, ...] = ()  # These never occur in an encoded text, so they are free to serve as speaker tags.

    @property
    def ids(self) -> list[int]:
        named = (self.start, self.end, self.separator, self.mask, self.padding, self.unknown)
        return sorted({number for number in (*named, *self.opening, *self.spare) if number is not None})


class Tokenizer(Protocol):
    """A tokenizer is the backend of a `Vocabulary`. Its `pieces` lists the subword of each id."""

    specials: Specials
    pieces: list[str]
    codes: list[str]  # These are the special tokens that name languages, as in M2M-100, NLLB and mBART.

    def tokenize(self, texts: list[bytes], side: str) -> Field:
        """Turn UTF-8 texts into int32 ids, without special tokens."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def normalised(self, text: str, side: str) -> str:
        """Return a text as it is before it is split into subwords."""

    def identity(self) -> Sequence[bytes]:
        """Return everything that the ids depend on, for the vocabulary's digest."""

    def save(self, folder: Path) -> None: ...
