"""The record of a prepared data folder. It is written last, so a folder that has one is complete."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import read_record, write_record

FILE = "manifest.json"
_VERSION = 1


class Shard(BaseModel):
    name: str
    packs: int
    bytes: int
    crc32: int


class Split(BaseModel):
    pairs: int
    tokens: dict[str, int]  # by field, end-of-sentence marks included
    longest: int
    shards: list[Shard]

    @property
    def packs(self) -> int:
        return sum(shard.packs for shard in self.shards)


class Manifest(BaseModel):
    origin: dict[str, Any]  # the settings and the digests of the text, by config key
    vocab_size: int
    vocab_digest: str = ""
    generated: bool
    dropped: dict[str, int]  # training pairs, by reason
    splits: dict[str, Split]

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        try:
            return cls.model_validate(read_record(folder / FILE, "shards", _VERSION))
        except ValidationError:
            raise InputError(f"{folder / FILE} is damaged. Delete {folder} to have it prepared again.") from None

    def save(self, folder: Path) -> None:
        write_record(folder / FILE, "shards", _VERSION, self.model_dump())
