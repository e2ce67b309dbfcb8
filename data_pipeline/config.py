"""This module defines the `data` section of the config, and the base class of every section."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, PrivateAttr

from polyhead.data_pipeline.imports import modules_in

GENERATED, AUTO, PAIRS = "generated", "auto", "pairs"
NAMED = (GENERATED, "multi30k", "wmt14_en_de", "wmt14_en_fr")
SPLITS = ("train", "valid", "test")
GENERAL = "general"  # Pairs may have this further set, on which a fine-tuned model is watched for forgetting.
# This numbers the rules of reading and cleaning. It rises when the same files come to give other shards, and an origin
# that lacks it is of the first edition. `inputs/first_edition.py` says what depends on it.
EDITION = 2

Text = Annotated[str, Field(min_length=1)]


def default_cache() -> Path:
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "polyhead")


class Section(BaseModel):
    """Every config section derives from this class. It is immutable, and refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _FileFormat(Section):
    """These keys say how to parse a file that can be read in several ways. None means that the reader detects it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    header: bool | None = None
    quoted: bool | None = None
    encoding: Text | None = None
    # An entry's repr is part of its stored fingerprint, which a new key must not change.
    keep_tags: bool | None = Field(default=None, repr=False)


class Entry(_FileFormat):
    """An entry names one corpus of a split. A key that it leaves out takes its value from the `data` section."""

    columns: tuple[Text, Text] | None = None
    path: Text | None = None
    source: Text | None = None
    target: Text | None = None
    source_lang: Text | None = None
    target_lang: Text | None = None
    weight: PositiveFloat | None = None
    tag: Annotated[str, Field(pattern=r"^\S+$")] | None = None
    # The other keys describe the files as they are. With this one, their targets are then taken as the sources.
    reverse: bool | None = Field(default=None, repr=False)
    # A model wrote one side. Such pairs are never held out or filtered, and may share no side with an evaluated set.
    synthetic: bool | None = Field(default=None, repr=False)


Corpora = Text | Entry | list[Text | Entry] | None


class Data(Section):
    """This class holds the keys that every kind of data has.

    Each kind is a subclass in `kinds/`, and the keys that it adds determine the contents of its shards.
    """

    unit: ClassVar[str] = "examples"  # Messages call the examples by this word.
    splits: ClassVar[tuple[str, ...]] = SPLITS
    counted: ClassVar[str] = "tokens"  # `train.batch_tokens` counts the tokens of this field.
    builder: ClassVar[Literal["pairs", "streams"]] = "streams"  # This module of `prepare/` writes the shards.
    # These keys say where files are or how to read them. `settings` leaves them out, because the digests of the splits
    # cover whatever they change.
    incidental: ClassVar[set[str]] = {*SPLITS, "dir", "cache_dir", "cache_gb", "vocabulary", "columns"}

    kind: Text
    train: Corpora
    valid: Corpora
    test: Corpora
    dir: Text
    pack_tokens: PositiveInt
    cache_dir: Text | None
    cache_gb: NonNegativeFloat
    _edition: int = PrivateAttr(EDITION)

    @property
    def edition(self) -> int:
        return self._edition

    def in_edition_of(self, origin: Mapping[str, Any] | None) -> Self:
        """Return a copy that reads and cleans by the rules that the shards or the run of this origin began with."""
        copy = self.model_copy()
        if origin is not None:
            copy._edition = origin.get("edition", 1)
        return copy

    def corpora(self, split: str) -> list[Entry]:
        """Return the entries of a split, with their missing keys filled in from this section.

        For the validation and test sets, `auto` stands for the named data sets that `data.train` lists.
        """
        named = getattr(self, split)
        if named == AUTO and split != "train":
            return [e.model_copy(update={"weight": None}) for e in self.corpora("train") if e.path in NAMED]
        names = [] if named is None else named if isinstance(named, list) else [named]
        entries = [Entry(path=name) if isinstance(name, str) else name for name in names]
        languages = () if getattr(self, "directions", None) else ("source_lang", "target_lang")
        shared = self.model_dump(include={*languages, "columns", *_FileFormat.model_fields})
        return [entry.model_copy(update=shared | entry.model_dump(exclude_none=True)) for entry in entries]

    def settings(self) -> dict[str, Any]:
        """Return the settings that the shards depend on, apart from the input files."""
        return self.model_dump(mode="json", exclude={*self.incidental, *_FileFormat.model_fields})

    def facts(self) -> dict[str, Any]:
        """Return the metadata that a model needs, such as class names. It is stored with the shards and the model."""
        return {}

    def not_downloaded(self) -> list[str]:
        """Return the named data sets that preparing would have to fetch."""
        return []

    @property
    def cache(self) -> Path:
        return Path(os.path.expanduser(self.cache_dir)) if self.cache_dir else default_cache()


class TextData(Data, _FileFormat):
    """This class adds the keys that every kind of text has: those of its file format and of its vocabulary."""

    vocabulary: Text | None
    vocab_size: PositiveInt
    vocab_kind: Literal["bpe", "unigram"]
    vocab_sample: PositiveInt


def kinds() -> list[str]:
    """List the values that `data.kind` can take."""
    return modules_in("polyhead.data_pipeline.kinds")


def kind_of(name: str) -> type[Data]:
    """Return the config class of the kind of data that has this name."""
    if name not in kinds():
        raise ValueError(f"unknown data.kind {name}. The choices are {', '.join(kinds())}")
    return import_module(f"polyhead.data_pipeline.kinds.{name}").Config
