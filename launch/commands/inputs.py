"""The text that commands read: files, which may be compressed, and stdin."""

import bz2
import codecs
import gzip
import lzma
import re
import select
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.errors import InputError

_CHUNK = 1 << 16
_PAUSE = 0.05  # seconds of silence, after which whoever writes is taken to wait for an answer
_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ\0": lzma}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def lines_and_pauses(path: Path | None) -> Iterator[str | None]:
    """Lines without a BOM or trailing white space, and a None whenever a pipe or a terminal goes quiet.

    Only a line feed ends a line. A byte that is not UTF-8 becomes a lone surrogate, so that it spoils only its line.
    """
    name = "the input" if _is_stdin(path) else path
    decoder = None
    pending: list[str] = []
    for chunk in _chunks(path, name):
        if chunk is None:
            yield None
            continue
        decoder = decoder or _decoder(chunk, name)
        *whole, rest = decoder.decode(chunk).split("\n")
        for line in whole:
            yield "".join([*pending, line]).removeprefix("\ufeff").rstrip()
            pending = []
        pending.append(rest)
    if decoder and (last := "".join([*pending, decoder.decode(b"", True)]).removeprefix("\ufeff")):
        yield last.rstrip()


def lines(path: Path) -> Iterator[str]:
    return (line for line in lines_and_pauses(path) if line is not None)


def text_lines(path: Path) -> list[str]:
    """Of a file in which every line matters."""
    found = list(lines(path))
    for number, line in enumerate(found, 1):
        if _NOT_TEXT.search(line):
            raise InputError(f"{path}, line {number:,} is not UTF-8 text. Save the file as UTF-8.")
    return found


def aligned(paths: Sequence[Path]) -> list[list[str]]:
    texts = [text_lines(path) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        _check_counts(paths[0], len(texts[0]), path, len(text))
    if not texts[0]:
        raise InputError(f"{paths[0]} is empty, so there is nothing to score.")
    return texts


def pairs(source: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Files are counted first. A pipe can be read only once, so its length shows at its end."""
    if source.is_file() and target.is_file():
        _check_counts(source, sum(1 for _ in lines(source)), target, sum(1 for _ in lines(target)))

    def read() -> Iterator[tuple[str, str]]:
        sources = targets = 0
        for first, second in zip_longest(lines(source), lines(target)):
            sources, targets = sources + (first is not None), targets + (second is not None)
            if sources == targets:
                yield first, second
        _check_counts(source, sources, target, targets)

    return read()


def _check_counts(one: Path, ones: int, other: Path, others: int) -> None:
    if ones != others:
        raise InputError(f"{one} has {ones:,} lines and {other} has {others:,}, so they cannot be paired.")


def _is_stdin(path: Path | None) -> bool:
    return path is None or str(path) == "-"


def _chunks(path: Path | None, name: object) -> Iterator[bytes | None]:
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if path is None or _is_stdin(path) else stack.enter_context(path.open("rb"))
            may_pause = not stream.seekable()
            if not may_pause and hasattr(stream, "peek"):
                start = stream.peek(16)
                for magic, compression in _COMPRESSIONS.items():
                    if re.match(magic, start):
                        stream = stack.enter_context(compression.open(stream))
            while chunk := stream.read1(_CHUNK):
                yield chunk
                if may_pause and not select.select([stream], [], [], _PAUSE)[0]:
                    yield None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def _decoder(start: bytes, name: object) -> codecs.IncrementalDecoder:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return codecs.getincrementaldecoder("utf-16")("replace")
    packed = any(re.match(magic, start) for magic in (*_COMPRESSIONS, rb"PK\x03\x04", rb"\x28\xb5\x2f\xfd"))
    if packed or start.count(0) > max(4, len(start) / 3):
        raise InputError(f"{name} is not text. " + ("Unpack it first." if packed else "Save it as UTF-8."))
    return codecs.getincrementaldecoder("utf-8")("surrogateescape")
