"""Read a file on a disk or in an archive, through whatever compression its first bytes show."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.inputs import limits

_CHUNK = 1 << 18


def _zstd(stream: IO[bytes]) -> Any:
    return require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "formats").open(stream)


_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|P\*M\x18", _zstd),
}


def _compression(head: bytes) -> str | None:
    return next((kind for kind, (magic, _) in _COMPRESSIONS.items() if re.match(magic, head)), None)


class _Layer(io.RawIOBase):
    """Wraps a stream to count its bytes, limit its decompression ratio, and name the file and offset in errors."""

    def __init__(self, stream: IO[bytes], file: "File", kind: str = "", packed: "_Layer | None" = None) -> None:
        self._stream, self._file, self._kind, self._packed = stream, file, kind, packed
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        name = self._file.name
        try:
            data = self._stream.read(min(len(buffer), _CHUNK))
        except Failure:
            raise
        except Exception as error:  # each decompressor has errors of its own
            if self._packed:
                place = f"within its first {self._packed.count:,} bytes"
                raise InputError(f"{name} is a damaged {self._kind} file, {place}: {error}.") from None
            raise InputError(f"cannot read {name} past byte {self.count:,}: {error}.") from None
        self.count += len(data)
        if self._packed:
            limits.check_ratio(name, self.count, min(self._packed.count, self._file.stored))
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True, eq=False)
class File:
    """Describes an input file that can be opened any number of times, on a disk or inside an archive."""

    name: str  # for messages; that of a member starts with its archive's
    label: str  # the name that tells its format, its language and its partner
    opener: Callable[[], AbstractContextManager[IO[bytes]]]
    stored: int  # the bytes of the file on the disk that is, or holds, this one
    path: Path | None = None
    depth: int = 0  # the number of archives around it

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> "File":
        """Return the file at `path`, which messages call `name`."""
        name = name or str(path)
        try:
            size = path.stat().st_size if path.is_file() else sys.maxsize
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}.") from None
        return cls(name, name, lambda: path.open("rb"), size, path)

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> "File":
        return cls(name, name, lambda: io.BytesIO(data), len(data))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. Reading it raises only Polyhead's own errors."""
        with ExitStack() as stack:
            try:
                layer = _Layer(stack.enter_context(self.opener()), self)
            except OSError as error:
                raise InputError(f"cannot read {self.name}: {error.strerror or error}.") from None
            for _ in range(limits.WRAPPERS + 1):
                stream = io.BufferedReader(layer, 1 << 16)
                if not (kind := _compression(stream.peek(16))):
                    yield stream
                    return
                layer = _Layer(stack.enter_context(_COMPRESSIONS[kind][1](stream)), self, kind, layer)
            raise limits.exceeded(self.name, "the nesting of compressions", limits.WRAPPERS, "levels")

    def hash_into(self, digest: Any) -> None:
        """Feed the bytes to `digest` as they are stored, without decompressing them."""
        try:
            with self.opener() as stream:
                while data := stream.read(1 << 20):
                    digest.update(data)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}.") from None

    def head(self, size: int = 1 << 12) -> bytes:
        """Return the first `size` decompressed bytes, or all of them if `size` is -1."""
        with self.open() as stream:
            return stream.read(size)

    def probe(self) -> None:
        """Refuse a file whose start exceeds the decompression ratio, before time is spent on parsing it."""
        if self.path and not self.plain_path():
            with self.open() as stream:
                for _ in range(limits.RATIO_FROM // _CHUNK + 1):
                    if not stream.read(_CHUNK):
                        break

    def plain_path(self) -> Path | None:
        """Return the file's path if it lies uncompressed on a disk, else None."""
        if self.path is None:
            return None
        try:
            with self.path.open("rb") as file:
                return None if _compression(file.read(16)) else self.path
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}.") from None

    def seekable(self) -> IO[bytes]:
        """Open a seekable stream, for formats that are read from their end.

        A compressed file or an archive's member is first copied to a temporary file.
        """
        if path := self.plain_path():
            return path.open("rb")
        with self.open() as stream:
            try:
                copy = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
            except OSError as error:
                cause = f"{error.strerror}. Set TMPDIR to a folder with room for it"
                raise Failure(f"cannot unpack {self.name} to a temporary file: {cause}.") from None
        return copy
