"""Download files into the cache, resume interrupted downloads, and verify them."""

import hashlib
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from polyhead.data_pipeline.atomic import make_folder, read_record, sync, write_record
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.progress import progress

log = logging.getLogger(__name__)

_RECORD, _VERSION = ".download.json", 1


def place_of(url: str, cache: Path) -> Path:
    """Return the path in the cache at which the download of `url` is kept."""
    name = re.sub(r"[^\w.-]|^\.", "_", remote.shown(url).rpartition("/")[2])[-60:] or "file"
    return cache / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:16] / name


def download(url: str, cache: Path, md5: str | None = None, server: remote.Server | None = None) -> Path:
    """Return the path of a local copy of `url`, downloading it if need be.

    A cached copy that matches `md5` is final. Without a checksum, the server is asked whether the file has changed.
    """
    path = place_of(url, cache)
    make_folder(path.parent)
    try:
        with FileLock(path.parent / ".lock"):
            if not (md5 and path.exists() and _md5(path) == md5):
                _refresh(url, path, md5, server or remote.Server.of(url))
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}. Set data.cache_dir to another disk.") from None
    return path


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _refresh(url: str, path: Path, md5: str | None, server: remote.Server) -> None:
    name, partial, record = remote.shown(url), path.with_name(f".{path.name}.partial"), path.with_name(_RECORD)
    by_hand = f" A copy that you fetch elsewhere is used if you put it at {path}." if md5 else ""
    earlier = _earlier(record)
    # A file with a checksum may have been put here by hand, so it is ours only if the record says that we wrote it.
    is_ours = earlier.pop("written", bool(earlier) and not md5)
    if path.exists() and md5 and not is_ours:
        raise InputError(f"{path} has the MD5 {_md5(path)}, and {name} should have {md5}. Move it away, or replace it.")
    if path.exists() and not is_ours:
        raise InputError(f"{path} is in the place of a download, and Polyhead did not write it. Move it away.")
    try:
        stat = server.stat(url)
    except remote.Unreachable as error:
        if md5 or not path.exists():
            raise InputError(f"{error}{by_hand}") from None
        log.warning("%s Using the earlier copy.", error)
        return
    if stat is None:
        raise InputError(f"there is no {name}.{by_hand}")
    stamp = {"size": stat.size, "stamp": stat.version}
    same = bool(stat.version or md5) and earlier == stamp
    # An earlier copy stays until the new one is whole. Meanwhile the partial file shows that it is out of date.
    if same and not (md5 or partial.exists()) and path.exists() and stat.size in (None, path.stat().st_size):
        return
    if not same:
        partial.write_bytes(b"")
    write_record(record, "download", _VERSION, stamp | {"written": path.exists()})

    done = partial.stat().st_size if partial.exists() else 0
    log.info("downloading %s%s", name, f", from byte {done:,}" if done else "")
    fetch(url, partial, stat.size, server)
    if md5 and (found := _md5(partial)) != md5:
        partial.unlink()
        raise InputError(f"{name} came with the MD5 {found}, not {md5}, and was discarded.{by_hand}")
    if not md5 and stat.version and server.stat(url) != stat:
        partial.write_bytes(b"")
        raise Failure(f"{name} changed while it was downloaded. Run the command again.")
    sync(partial)
    write_record(record, "download", _VERSION, stamp | {"written": True})
    partial.replace(path)


def _earlier(record: Path) -> dict[str, Any]:
    """Return the record of an earlier download. A damaged one matches no file on a server."""
    with suppress(InputError):
        return read_record(record, "download", _VERSION)
    return {"stamp": None} if record.exists() else {}


def fetch(url: str, partial: Path, size: int | None, server: remote.Server) -> None:
    """Append to `partial` the bytes of `url` that it still lacks."""
    with partial.open("ab") as file, progress("downloading", size, "bytes", file.tell()) as advance:

        def attempt() -> bool:
            """Return whether the file is complete. An attempt that made progress does not count as a failure."""
            start = file.tell()
            try:
                for data in server.stream(url, start, None) if start != size else ():
                    advance(file.write(data))
                if size is not None and file.tell() < size:
                    raise remote.Interrupted("the connection closed early")
            except remote.Interrupted:
                if file.tell() == start:
                    raise
                return False
            return True

        try:
            while not remote.retried(url, attempt):
                pass
        except remote.Unreachable as error:
            raise Failure(f"{error} The same command continues the download.") from None
