"""Two aligned UTF-8 text files, plain or gzipped."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from polyhead.data_pipeline.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"


def decode_lines(raw_lines: Iterable[bytes], name: object) -> Iterator[str]:
    """Lines without a BOM or the white space at their ends.

    Only a line feed ends a line. A lone CR, U+0085 or U+2028 is text; splitting there would shift one side.
    """
    for number, raw in enumerate(raw_lines, 1):
        try:
            line = raw.decode()
        except UnicodeDecodeError as error:
            raise InputError(
                f"{name}, line {number:,}: the byte 0x{raw[error.start]:02x} is not UTF-8. Save the file as UTF-8."
            ) from None
        if "\0" in line:
            raise InputError(f"{name}, line {number:,} holds a NUL byte, as UTF-16 does. Save the file as UTF-8.")
        yield line.removeprefix("\ufeff").strip()


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(_GZIP_MAGIC)
            yield from decode_lines(gzip.GzipFile(fileobj=file) if zipped else file, path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


@dataclass(frozen=True)
class AlignedFiles:
    source: Path
    target: Path

    @classmethod
    def find(cls, name: str, source_lang: str, target_lang: str) -> "AlignedFiles":
        """The files of the prefix `name`, which may also be the name of either file."""
        prefix = str(Path(name).expanduser())
        if Path(prefix).is_file():
            for lang in (source_lang, target_lang):
                if (stem := prefix.removesuffix(".gz")).endswith(f".{lang}"):
                    prefix = stem.removesuffix(f".{lang}")
                    break
        return cls(_side(prefix, source_lang), _side(prefix, target_lang))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        pairs = zip_longest(read_lines(self.source), read_lines(self.target))
        for paired, (source, target) in enumerate(pairs):
            if source is None or target is None:
                longer = paired + 1 + sum(1 for _ in pairs)
                sources, targets = (paired, longer) if source is None else (longer, paired)
                hint = "".join(
                    f" {path} seems to end its lines with CR alone; save it with LF or CRLF."
                    for path, count in ((self.source, sources), (self.target, targets))
                    if count == 1 and "\r" in next(read_lines(path))
                )
                raise InputError(
                    f"{self.source} has {sources:,} lines and {self.target} has {targets:,}, so they cannot be paired."
                    f"{hint} Nothing was written."
                )
            yield source, target


def _side(prefix: str, lang: str) -> Path:
    for path in (Path(f"{prefix}.{lang}"), Path(f"{prefix}.{lang}.gz")):
        if path.is_file():
            return path
    raise InputError(
        f"there is no file {prefix}.{lang} or {prefix}.{lang}.gz. A corpus is the prefix of two aligned text files "
        "that end in data.source_lang and data.target_lang, or {source: FILE, target: FILE}."
    )
