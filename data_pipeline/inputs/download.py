"""Downloads that are kept in the cache, continued after a break, and verified."""

import hashlib
import logging
import re
from pathlib import Path

from filelock import FileLock

from polyhead.data_pipeline import remote
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.files import make_folder, read_record, sync, write_record
from polyhead.data_pipeline.progress import progress

log = logging.getLogger(__name__)

_RECORD, _VERSION = ".download.json", 1


def place_of(url: str, cache: Path) -> Path:
    name = re.sub(r"[^\w.-]|^\.", "_", remote.shown(url).rpartition("/")[2])[-60:] or "file"
    return cache / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:16] / name


def download(url: str, cache: Path, md5: str | None = None, server: remote.Server | None = None) -> Path:
    """A local copy. With a checksum, a copy that has it is final; without, the server is asked whether it changed."""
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
    same = bool(stat.version or md5) and record.exists() and read_record(record, "download", _VERSION) == stamp
    if same and not md5 and path.exists() and stat.size in (None, path.stat().st_size):
        return
    path.unlink(missing_ok=True)
    if not same:
        partial.unlink(missing_ok=True)
        write_record(record, "download", _VERSION, stamp)

    log.info("downloading %s%s", name, f", from byte {partial.stat().st_size:,}" if partial.exists() else "")
    fetch(url, partial, stat.size, server)
    if md5 and (found := _md5(partial)) != md5:
        partial.unlink()
        raise InputError(f"{name} came with the MD5 {found}, not {md5}, and was discarded.{by_hand}")
    if not md5 and stat.version and server.stat(url) != stat:
        partial.unlink()
        raise Failure(f"{name} changed while it was downloaded. Run the command again.")
    sync(partial)
    partial.replace(path)


def fetch(url: str, partial: Path, size: int | None, server: remote.Server) -> None:
    """Add to `partial` what it lacks."""
    with partial.open("ab") as file, progress("downloading", size, "bytes", file.tell()) as advance:

        def attempt() -> bool:
            """Whether the file is whole. An attempt that brought something does not count as a failure."""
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
