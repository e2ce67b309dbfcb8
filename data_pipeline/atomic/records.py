"""Read and write versioned JSON records, and verify stored files by their checksums."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

from polyhead.data_pipeline.atomic.files import write_text
from polyhead.data_pipeline.errors import InputError

CHECKSUMS, CHECKSUMS_VERSION = "checksums.json", 1  # A model folder lists the checksums of its files in this record.


class Damaged(InputError):
    """A stored file is missing, or is not as it was written."""


class OtherFormat(Damaged):
    """The file is valid JSON, but no record of the kind that was expected."""


class NewerFormat(InputError):
    """The file is intact, but a later release wrote it in a format that this one cannot read."""


def write_record(path: Path, kind: str, version: int, record: dict[str, Any], *, sealed: bool = False) -> None:
    """Write a JSON object atomically, stamped with the name and the version of its format.

    A `sealed` record also holds a checksum of its values, so it is not for editing by hand.
    """
    seal = {"checksum": json_digest(record)} if sealed else {}
    stamped = {"format": f"polyhead-{kind}", "version": version, **record, **seal}
    write_text(path, json.dumps(stamped, indent=2, ensure_ascii=False) + "\n")


def read_record(path: Path, kind: str, version: int, *, verify: bool = True) -> dict[str, Any]:
    """Read what `write_record` wrote in `version` or an earlier one, and verify it if it was sealed."""
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise _unreadable(path, error) from None
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from None
    if not isinstance(record, dict) or record.pop("format", None) != f"polyhead-{kind}":
        raise OtherFormat(f"{path} does not describe Polyhead's {kind} format.")
    found = record.pop("version", None)
    if not isinstance(found, int):
        raise Damaged(f"{path} is damaged: it has no version.")
    if found > version:
        raise NewerFormat(f"{path} has format version {found}, and this Polyhead reads up to {version}. Upgrade it.")
    if "checksum" in record and record.pop("checksum") != json_digest(record) and verify:
        raise Damaged(f"{path} is damaged or was edited: its checksum does not match.")
    return record


def _unreadable(path: Path, error: OSError) -> InputError:
    """Return the error for a file that cannot be read. One that is only forbidden may well be whole."""
    kind = InputError if isinstance(error, PermissionError) else Damaged
    return kind(f"cannot read {path}: {error.strerror}.")


def json_digest(value: Any) -> str:
    """Return a hash of a JSON value, whatever the order of its keys and the spelling of its numbers."""
    plain = json.loads(json.dumps(value), parse_int=float)
    return xxhash.xxh3_64_hexdigest(json.dumps(plain, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    """Return a file's XXH3 hash. It is several times as fast as `checksum`, which counts when a model is loaded."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def checksum(path: Path) -> int:
    """Return the file's CRC-32, a checksum that is quick enough to keep up with a fast disk."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
    return crc


def read_checksums(folder: Path) -> dict[str, Any] | None:
    """Return a folder's `checksums.json`, or None if it has none. Its key `files` is for `verify_files`."""
    if not (folder / CHECKSUMS).exists():
        return None
    record = read_record(folder / CHECKSUMS, "checksums", CHECKSUMS_VERSION)
    if not isinstance(record.get("files"), dict):
        raise Damaged(f"{folder / CHECKSUMS} is damaged: it lists no files.")
    return record


def verify_files(folder: Path, expected: Mapping[str, int | str]) -> None:
    """Raise `Damaged` unless each named file has its expected `checksum`, a number, or its `file_digest`, a string."""
    for name, value in expected.items():
        path = folder / name
        try:
            if not path.is_file() or (checksum if isinstance(value, int) else file_digest)(path) != value:
                raise Damaged(f"{path} is missing or damaged.")
        except OSError as error:
            raise _unreadable(path, error) from None
