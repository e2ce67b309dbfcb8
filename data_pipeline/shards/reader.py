"""Read any pack of a split's WebDataset shards by random access, through the split's index."""

import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import safetensors.numpy

from polyhead.data_pipeline.atomic import Damaged
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.shards.manifest import REMEDY, Shard, Split
from polyhead.data_pipeline.shards.writer import INDEX_ROW, LENGTHS, index_of


class Storage(Protocol):
    """A storage reads byte ranges of shards, from a local disk or from a remote store."""

    @property
    def readers(self) -> int:
        """Return the number of reads that are worth making concurrently."""

    def place(self, name: str) -> str:
        """Return a file's path or URL, as messages show it."""

    def check(self, shards: Sequence[Shard]) -> None:
        """Raise InputError if a shard is found to be missing or of the wrong size."""

    def read(self, shard: Shard, offset: int, size: int, crc: int) -> bytes:
        """Return `size` bytes from `offset` on. `crc` is their expected CRC-32, for a storage that can retry."""


@dataclass(frozen=True)
class Disk:
    """This storage reads shards from a local folder."""

    folder: Path
    readers: int = 1

    def place(self, name: str) -> str:
        return str(self.folder / name)

    def check(self, shards: Sequence[Shard]) -> None:
        for shard in shards:
            path = self.folder / shard.name
            check_size(str(path), path.stat().st_size if path.is_file() else None, shard)

    def read(self, shard: Shard, offset: int, size: int, crc: int) -> bytes:
        try:
            with (self.folder / shard.name).open("rb", buffering=0) as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise damaged(self.place(shard.name), f"cannot be read ({error.strerror})") from None


class SplitReader:
    """This reader returns a split's packs by their number.

    Tar readers stop silently at the end of a truncated file, so sizes and checksums are checked here.
    """

    def __init__(self, folder: Path, name: str, split: Split, storage: Storage) -> None:
        self._shards, self._storage = split.shards, storage
        self.fetch: Callable[..., Iterator[Examples]] = map
        if storage.readers > 1:
            self.fetch = ThreadPoolExecutor(storage.readers, "shards").map
        storage.check(split.shards)
        index = index_of(folder, name)
        try:
            self._index = np.load(index, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError):
            raise damaged(str(index), "is missing or damaged") from None
        if self._index.dtype != INDEX_ROW or len(self._index) != split.packs:
            raise damaged(str(index), "does not match the manifest")

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> Examples:
        # The import is deferred because it imports torch, which preparation does not need.
        from webdataset.tariterators import tar_file_iterator

        place, offset, size, crc = self._index[number].item()
        shard = self._shards[min(place, len(self._shards) - 1)]
        member = self._storage.read(shard, offset, size, crc)
        if zlib.crc32(member) != crc:
            raise damaged(self._storage.place(shard.name), f"is damaged near byte {offset:,}")
        data = next(tar_file_iterator(io.BytesIO(member), skip_meta=None))["data"]
        stored = safetensors.numpy.load(data).items()
        arrays = {key: values if values.dtype == np.uint8 else values.astype(np.int32) for key, values in stored}
        names = sorted(key for key in arrays if not key.endswith(LENGTHS))
        return Examples({name: Field(arrays[name], arrays[name + LENGTHS]) for name in names})

    def __iter__(self) -> Iterator[Examples]:
        for start in range(0, len(self), 64):
            yield from self.fetch(self.__getitem__, range(start, min(start + 64, len(self))))


def check_size(place: str, size: int | None, shard: Shard) -> None:
    if size != shard.bytes:
        raise damaged(place, "is missing" if size is None else f"has {size:,} bytes instead of {shard.bytes:,}")


def damaged(place: str, how: str) -> Damaged:
    """Return the error for a missing or damaged file of a data folder, which says how to recover."""
    return Damaged(f"{place} {how}. {REMEDY}")
