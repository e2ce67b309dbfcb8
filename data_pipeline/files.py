"""Files and folders that are written whole or not at all, and versioned JSON records."""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.errors import Failure, InputError


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the folder {path}: {error.strerror}.") from None


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends well."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` if the block ends well."""
    partial, old = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "old"))
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        yield partial
        for file in [*partial.iterdir(), partial]:
            sync(file)
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        partial.rename(path)
        sync(path.parent)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror or error}. Earlier files are untouched.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """Take the folder's name away first, so that an interruption cannot leave half of it under that name."""
    doomed = path.with_name(f".{path.name}.old")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(path.rename(doomed))


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_record(path: Path, kind: str, version: int, record: dict[str, Any]) -> None:
    stamped = {"format": f"polyhead-{kind}", "version": version, **record}
    write_text(path, json.dumps(stamped, indent=2, ensure_ascii=False) + "\n")


class NewerFormat(InputError):
    """A file that is whole, but from a later release."""


def read_record(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_record` wrote in `version` or an earlier one."""
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if not isinstance(record, dict) or record.pop("format", None) != f"polyhead-{kind}":
        raise InputError(f"{path} does not describe Polyhead's {kind} format.")
    found = record.pop("version", None)
    if not isinstance(found, int):
        raise InputError(f"{path} is damaged: it has no version.")
    if found > version:
        raise NewerFormat(f"{path} has format version {found}, and this Polyhead reads up to {version}. Upgrade it.")
    return record


def checksum(path: Path) -> int:
    """CRC-32, which keeps up with a fast disk."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
    return crc
