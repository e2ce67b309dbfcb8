"""WebDataset shards of packs, with an index for reading any one pack.

A pack is one sample with one member, `KEY.safetensors`: for each field, the arrays NAME and NAME_lengths.
"""

import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from webdataset import TarWriter
from webdataset.tariterators import tar_file_iterator

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.files import checksum
from polyhead.data_pipeline.manifest import Shard, Split

_INDEX_ROW = np.dtype([("shard", "<u4"), ("offset", "<u8"), ("bytes", "<u4"), ("crc32", "<u4")])
_LENGTHS = "_lengths"


class SplitWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._split = Split(pairs=0, tokens={}, longest=0, shards=[])
        self._index: list[np.ndarray] = []

    def add_shard(self, packs: Iterable[Examples]) -> None:
        split, number, first = self._split, len(self._split.shards), self._split.packs
        path = self._folder / f"{self._name}-{number:05d}.tar"
        spans = []
        with path.open("wb") as file, TarWriter(file, user="", group="", mtime=0) as tar:
            for key, pack in enumerate(packs, first):
                start = tar.tarstream.offset
                tar.write({"__key__": f"{key:09d}", "safetensors": _serialize(pack)})
                spans.append((start, tar.tarstream.offset - start))
                split.pairs += len(pack)
                split.longest = max(split.longest, int(pack.sizes.max()))
                for name, field in pack.fields.items():
                    split.tokens[name] = split.tokens.get(name, 0) + len(field.tokens)
        with path.open("rb") as written:
            rows = [(number, start, size, zlib.crc32(written.read(size))) for start, size in spans]
        self._index.append(np.array(rows, _INDEX_ROW))
        split.shards.append(Shard(name=path.name, packs=len(rows), bytes=path.stat().st_size, crc32=checksum(path)))

    def finish(self) -> Split:
        index = np.concatenate([np.empty(0, _INDEX_ROW), *self._index])
        np.save(self._folder / f"{self._name}.index.npy", index, allow_pickle=False)
        return self._split


class SplitReader:
    """A split's packs by number. Tar readers end silently at a cut, so sizes and checksums are checked here."""

    def __init__(self, folder: Path, name: str, split: Split) -> None:
        self._paths = [folder / shard.name for shard in split.shards]
        for path, shard in zip(self._paths, split.shards, strict=True):
            if not path.is_file():
                raise _damaged(path, "is missing")
            if path.stat().st_size != shard.bytes:
                raise _damaged(path, f"has {path.stat().st_size:,} bytes instead of {shard.bytes:,}")
        index = folder / f"{name}.index.npy"
        try:
            self._index = np.load(index, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError):
            raise _damaged(index, "is missing or damaged") from None
        if self._index.dtype != _INDEX_ROW or len(self._index) != split.packs:
            raise _damaged(index, "does not match the manifest")

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> Examples:
        shard, offset, size, crc = self._index[number].item()
        path = self._paths[shard]
        try:
            with path.open("rb", buffering=0) as file:
                file.seek(offset)
                member = file.read(size)
        except OSError as error:
            raise _damaged(path, f"cannot be read ({error.strerror})") from None
        if zlib.crc32(member) != crc:
            raise _damaged(path, f"is damaged near byte {offset:,}")
        return _deserialize(next(tar_file_iterator(io.BytesIO(member), skip_meta=None))["data"])

    def __iter__(self) -> Iterator[Examples]:
        return (self[number] for number in range(len(self)))


def _serialize(pack: Examples) -> bytes:
    arrays = {}
    for name, field in pack.fields.items():
        for key, values in ((name, field.tokens), (name + _LENGTHS, field.lengths)):
            arrays[key] = values.astype(np.uint16 if values.max() < 1 << 16 else np.int32)
    return safetensors.numpy.save(arrays)


def _deserialize(data: bytes) -> Examples:
    arrays = {key: values.astype(np.int32) for key, values in safetensors.numpy.load(data).items()}
    names = sorted(key for key in arrays if not key.endswith(_LENGTHS))
    return Examples({name: Field(arrays[name], arrays[name + _LENGTHS]) for name in names})


def _damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} {how}. Restore it, or delete {path.parent} to have it prepared again.")
