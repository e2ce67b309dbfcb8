"""Access a data folder behind a URL. Its small files are copied to the cache, and its shards are read by byte range."""

import hashlib
import os
import shutil
import uuid
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from polyhead.data_pipeline.atomic import atomic_write, checksum, make_folder
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.inputs.download import fetch
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.shards import manifest
from polyhead.data_pipeline.shards.manifest import Manifest, Shard
from polyhead.data_pipeline.shards.reader import check_size, damaged

BLOCK = 1 << 19  # This many bytes are fetched and cached together.
_READERS = 16


class Store:
    """A store is a remote data folder. This class mirrors its small files, and uploads newly prepared shards to it."""

    def __init__(self, url: str, cache: Path) -> None:
        self.url, self.server, self._cache = url, remote.Server.of(url), cache

    @property
    def upload_folder(self) -> Path:
        """Return the local folder in which shards are prepared before they are uploaded."""
        return self._cache / "uploads" / hashlib.sha256(self.url.encode()).hexdigest()[:16]

    def stat(self, name: str) -> remote.Stat | None:
        try:
            return self.server.stat(remote.join(self.url, name))
        except remote.Unreachable as error:
            raise InputError(str(error)) from None

    def mirror(self) -> Path | None:
        """Copy all but the shards to a local folder and return it, or return None if the store has no manifest."""
        if (stat := self.stat(manifest.FILE)) is None:
            return None
        record = self.server.read(remote.join(self.url, manifest.FILE), 0, stat.size)
        folder = self._cache / "shards" / hashlib.sha256(record).hexdigest()[:16]
        make_folder(folder)
        try:
            with FileLock(folder / ".lock"):
                with atomic_write(folder / manifest.FILE) as partial:
                    partial.write_bytes(record)
                for name, crc in self._load(folder).files.items():
                    if not (folder / name).exists() or checksum(folder / name) != crc:
                        self._copy(name, folder / name, crc)
        except OSError as error:
            raise Failure(f"cannot write in {folder}: {error.strerror}. Set data.cache_dir to another disk.") from None
        return folder

    def _load(self, folder: Path) -> Manifest:
        try:
            return Manifest.load(folder)
        except InputError as error:
            raise InputError(str(error).replace(str(folder), remote.shown(self.url))) from None

    def _copy(self, name: str, path: Path, crc: int) -> None:
        url = remote.join(self.url, name)
        if (stat := self.stat(name)) is None:
            raise damaged(remote.shown(url), "is missing")
        with atomic_write(path) as partial:
            fetch(url, partial, stat.size, self.server)
            if checksum(partial) != crc:
                raise damaged(remote.shown(url), "is damaged")

    def upload(self, folder: Path) -> None:
        """Upload a prepared folder. The manifest goes last, so the store is complete once it has one."""
        assert isinstance(self.server, remote.FileSystem)
        record = Manifest.load(folder)
        names = list(record.checksums())
        with progress("uploading", len(names), "files") as advance:
            for name in [*names, manifest.FILE]:
                self.server.write(remote.join(self.url, name), folder / name)
                advance(1)


class CachedShards:
    """This storage reads shards from a remote store, through a disk cache of bounded size.

    The blocks in the first `room` bytes of the shards are kept on disk, and packs beyond them are fetched one by one.
    Packs are read in random order, so no other choice of blocks would have a higher hit rate. A fixed choice never
    evicts, and keeps the bound for any number of ranks without any coordination between them.
    """

    readers = _READERS

    def __init__(self, store: Store, folder: Path, room: int) -> None:
        self._store, self._blocks = store, folder / "blocks"
        self._kept: dict[str, int] = {}  # This many bytes from each shard's start are cached.
        left = room
        for split in Manifest.load(folder).splits.values():
            for shard in split.shards:
                self._kept[shard.name] = shard.bytes if shard.bytes <= left else left - left % BLOCK
                left -= self._kept[shard.name]
        if room:
            with suppress(OSError):
                self._make_room(left)

    def _make_room(self, for_others: int) -> None:
        """Delete blocks beyond the bound, and evict other datasets, oldest first, down to `for_others` bytes."""
        self._blocks.mkdir(exist_ok=True)
        os.utime(self._blocks)
        for block in self._blocks.iterdir():  # An earlier run may have had a higher bound.
            name, _, start = block.name.rpartition("@")
            if start.isdecimal() and int(start) >= self._kept.get(name, 0):
                block.unlink(missing_ok=True)
        mirrors = self._blocks.parent.parent.glob(f"{'[0-9a-f]' * 16}/blocks")  # `data.cache_dir` may hold more.
        others = set(mirrors) - {self._blocks}
        for other in sorted(others, key=os.path.getmtime, reverse=True):
            for_others -= sum(block.stat().st_size for block in other.iterdir())
            if for_others < 0:
                shutil.rmtree(other, ignore_errors=True)

    def place(self, name: str) -> str:
        return remote.shown(remote.join(self._store.url, name))

    def check(self, shards: Sequence[Shard]) -> None:
        """Check the sizes of only a few shards, because every rank does this. Each pack's checksum guards the rest."""
        some = shards[:: len(shards) // _READERS + 1]
        with ThreadPoolExecutor(_READERS) as pool:
            for shard, stat in zip(some, pool.map(self._store.stat, (shard.name for shard in some)), strict=True):
                if stat is None or stat.size is not None:
                    check_size(self.place(shard.name), stat.size if stat else None, shard)

    def read(self, shard: Shard, offset: int, size: int, crc: int) -> bytes:
        url = remote.join(self._store.url, shard.name)
        if offset + size <= self._kept[shard.name]:
            starts = range(offset - offset % BLOCK, offset + size, BLOCK)
            data = b"".join(self._from_block(url, shard, start, offset, offset + size) for start in starts)
            if zlib.crc32(data) == crc:
                return data
            for start in starts:
                with suppress(OSError):
                    (self._blocks / f"{shard.name}@{start}").unlink()
        for _ in range(3):
            if zlib.crc32(data := self._store.server.read(url, offset, offset + size)) == crc:
                break
        return data

    def _from_block(self, url: str, shard: Shard, start: int, first: int, stop: int) -> bytes:
        """Return the part of bytes `first` to `stop` that lies in the block at `start`, and cache that block."""
        path, skip = self._blocks / f"{shard.name}@{start}", max(0, first - start)
        with suppress(OSError), path.open("rb", buffering=0) as file:
            file.seek(skip)
            return file.read(stop - start - skip)
        data = self._store.server.read(url, start, min(start + BLOCK, shard.bytes))
        partial = path.with_name(f".{uuid.uuid4().hex}")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        except OSError:  # A full disk, or a job on other data that evicted this cache, costs only speed.
            with suppress(OSError):
                partial.unlink()
        return data[skip : stop - start]
