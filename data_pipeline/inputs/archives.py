"""List and open the files inside zip and tar archives.

Nothing is extracted, so a member's name is never used as a path.
"""

import io
import tarfile
import threading
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import IO, Any

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.file import File


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\3\4", b"PK\5\6"))


def is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def members(archive: File) -> list[File]:
    """Return the archive's files in its own order, in which a compressed tar is read fastest."""
    if archive.depth >= limits.WRAPPERS:
        raise limits.exceeded(archive.name, "the nesting of archives", limits.WRAPPERS, "levels")
    openers: dict[str, Any]
    if is_zip(archive.head()):
        listed: list[Any] = [entry for entry in open_zip(archive).infolist() if not entry.filename.endswith("/")]
        openers = {entry.filename: partial(_zip_member, archive, entry) for entry in listed}
    else:
        listed = [(e.name, e.offset_data, e.size) for e, _ in islice(tar_entries(archive), limits.MEMBERS + 1)]
        openers = {name: partial(_tar_member, archive, start, size) for name, start, size in listed}
    if len(listed) > limits.MEMBERS:
        raise limits.exceeded(archive.name, "the archive", limits.MEMBERS, "files")
    names = {name: name.replace("\\", "/").removeprefix("./") for name in openers}
    return [
        File(f"{archive.name}/{name}", f"{archive.label}/{name}", openers[key], archive.stored, None, archive.depth + 1)
        for key, name in names.items()
    ]


@lru_cache(4)
def open_zip(archive: File) -> zipfile.ZipFile:
    try:
        opened = zipfile.ZipFile(archive.plain_path() or archive.seekable())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{archive.name} is a cut or damaged zip file: the list of files at its end cannot be read ({error})."
        ) from None
    limits.check_ratio(archive.name, sum(entry.file_size for entry in opened.infolist()), archive.stored)
    return opened


def _zip_member(archive: File, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise InputError(f"{archive.name} is encrypted. Unpack it with its password first.")
    try:
        return open_zip(archive).open(entry)
    except (zipfile.BadZipFile, OSError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{archive.name} is damaged at {entry.filename}, or packed in a rare way: {error}.") from None


class _StrictHeader(tarfile.TarInfo):
    """Raises an error at a damaged or missing tar header, which `tarfile` would take for the end of the archive."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Any:
        try:
            header = super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(str(error) if buf else "it has no end-of-archive marker") from None
        if header.size < 0 or (not header.isfile() and header.size > limits.LINE):
            raise tarfile.ReadError("impossible header")
        return header


def tar_entries(archive: File, read_up_to: int = -1) -> Iterator[tuple[tarfile.TarInfo, bytes | None]]:
    """Yield each regular file, with its content if it has at most `read_up_to` bytes."""
    place = "at its start"
    with archive.open() as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader, bufsize=1 << 14) as tar:
                while entry := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    place = f"in or after {entry.name}, from byte {entry.offset:,}"
                    if entry.issparse():
                        raise tarfile.ReadError("a sparse file holds no text")
                    if entry.isfile():
                        content = tar.extractfile(entry) if entry.size <= read_up_to else None
                        yield entry, content.read() if content else None
                    _skip(tar.fileobj, entry.offset_data + entry.size * entry.isfile() - tar.fileobj.tell())
                rest = tar.fileobj
                while tail := rest.read(1 << 14):  # to the end, where a compression keeps its checksum
                    if tail.strip(b"\0"):
                        raise tarfile.ReadError("data follows its end-of-archive marker")
        except (tarfile.TarError, EOFError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise InputError(f"{archive.name} is a cut or damaged tar file, {place}: {error}.") from None


def _skip(stream: Any, size: int) -> None:
    while size > 0:
        if not (data := stream.read(min(size, 1 << 18))):
            raise EOFError("it ends early")
        size -= len(data)


@dataclass(eq=False)
class _Cursor(io.RawIOBase):
    """Holds a position in an archive's decompressed stream, and reads from there up to `stop`."""

    archive: File
    stream: IO[bytes]
    cleanup: ExitStack
    position: int = 0
    stop: int = 0

    def read(self, size: int = -1) -> bytes:
        data = self.stream.read(min(size, self.stop - self.position))
        self.position += len(data)
        return data


# A compressed tar cannot seek, so the streams of members that were just read are kept for those that lie further on.
_idle: deque[_Cursor] = deque(maxlen=4)
_idle_lock = threading.Lock()


@contextmanager
def _tar_member(archive: File, start: int, size: int) -> Iterator[Any]:
    with _idle_lock:
        usable = [cursor for cursor in _idle if cursor.archive is archive and cursor.position <= start]
        if cursor := max(usable, key=lambda cursor: cursor.position, default=None):
            _idle.remove(cursor)
    if cursor is None:
        cleanup, path = ExitStack(), archive.plain_path()
        cursor = _Cursor(archive, cleanup.enter_context(path.open("rb") if path else archive.open()), cleanup)
    try:
        if cursor.stream.seekable():
            cursor.stream.seek(start)
        else:
            _skip(cursor.stream, start - cursor.position)
    except EOFError:
        raise Failure(f"{archive.name} changed while it was read.") from None
    cursor.position, cursor.stop = start, start + size
    yield cursor
    with _idle_lock:
        _idle.append(cursor)
