"""Read the input of commands from stdin or from files, which may be compressed."""

import re
import select
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import zip_longest
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.config import Entry, default_cache
from polyhead.data_pipeline.errors import InputError, first_sentence
from polyhead.data_pipeline.inputs.decoding import decode, line_blocks, line_end
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import ReadOptions
from polyhead.data_pipeline.text.sentences import one_line
from polyhead.train.inference.limits import LONGEST_LINE

_CHUNK = 1 << 16
_UNDECIDED = 1 << 16  # characters without a line feed, after which the line end is chosen without one
_PAUSE = 0.05  # seconds of silence, after which whoever writes is taken to wait for an answer
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04")


def lines_and_pauses(path: Path | None, reading: ReadOptions | None = None) -> Iterator[str | None]:
    """Yield lines without a BOM or trailing white space, and a None whenever a pipe or a terminal goes quiet.

    The input is decoded and split as a corpus is, but a byte that cannot be decoded spoils only its line. Of a line
    past `LONGEST_LINE`, one character more than that is yielded at once, and the rest is never held. Calls that share
    `reading` warn only once of a file's encoding.
    """
    line, is_yielded = "", False
    for text in _with_line_feeds(None if str(path) == "-" else path, reading or ReadOptions()):
        if text is None:
            yield None
            continue
        for number, piece in enumerate(text.split("\n")):
            if number:
                if not is_yielded:
                    yield line.rstrip()
                line, is_yielded = "", False
            if not is_yielded:
                line += piece if line else piece.removeprefix("\ufeff")
                if len(line) > LONGEST_LINE:
                    is_yielded, line = bool(line[LONGEST_LINE:].strip()), line[: LONGEST_LINE + 1]
                    if is_yielded:
                        yield line
    if line and not is_yielded:
        yield line.rstrip()


def _with_line_feeds(path: Path | None, reading: ReadOptions) -> Iterator[str | None]:
    """Yield the input's text and pauses, with a line feed for each CR that ends a line.

    As in a file, CRs end lines only if the text starts with several and no line feed, and how a pipe delivers that
    start makes no difference. The exception is a writer who pauses right after such CRs, and may be waiting for their
    answers. Whatever came before, from the first line feed on only line feeds end lines.
    """
    name, last = str(path or "the input"), b""

    def chunks() -> Iterator[bytes | None]:
        nonlocal last
        for chunk in _chunks(path, name):
            last = chunk or last
            yield chunk

    end, held, after_cr, is_first = None, "", False, True
    for text in decode(chunks(), name, reading, strict=False):
        if text and is_first:
            if text.count("\0") > max(4, len(text) / 3):  # a few NULs would be one bad line's
                raise InputError(f"{name} is not text. Save it as UTF-8.")
            is_first = False
        held += text or ""
        if end is None:
            awaits_answers = text is None and last.rstrip(b"\0").endswith(b"\r") and line_end(held) == "\r"
            end = line_end(held) if awaits_answers or "\n" in held or len(held) >= _UNDECIDED else None
        if end == "\r" and held:
            start, feed, rest = held.partition("\n")
            ends_pair = start.endswith("\r") or (after_cr and not start)  # The LF of a CR LF ends no second line.
            end, after_cr = feed or end, held.endswith("\r")
            held = start.replace("\r", "\n") + feed * (not ends_pair) + rest
        if end and held:
            yield held
            held = ""
        if text is None:
            yield None
    yield held.replace(line_end(held), "\n")


def lines(path: Path, reading: ReadOptions | None = None) -> Iterator[str]:
    return (line for line in lines_and_pauses(path, reading) if line is not None)


def whole(path: Path | None) -> bytes:
    """Return all the bytes of stdin or of a pipe."""
    return b"".join(filter(None, _chunks(None if str(path) == "-" else path, str(path or "the input"))))


def whole_lines(path: Path, name: str | None = None) -> list[str]:
    """Return the lines of a file in which every line matters, so that a byte that cannot be decoded is an error."""
    return [line.strip() for lines in line_blocks(File.at(path, name)) for line in lines]


def field_values(path: Path, names: Sequence[str], flag: str) -> Iterator[list[str]]:
    """Yield from each record the first of these fields that the file has, as a list of one or more texts."""
    from polyhead.data_pipeline.readers import fields, records  # slow to import

    if not path.is_file():
        raise InputError(f"{flag} needs a file, and {path} is none.")
    for (value,) in fields.Fields(Entry(path=str(path)), [names], "test", default_cache(), flag):
        yield [one_line(records.text(text)) for text in (value if isinstance(value, list) else [value])] or [""]


def pairs(source: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Return an iterator over the line pairs of two inputs, which may differ only in the blank lines at their ends.

    Files are checked first. A pipe can be read only once, so a mismatch shows only at its end.
    """
    reading = ReadOptions()

    def read() -> Iterator[tuple[str, str]]:
        sources = targets = 0
        is_short = False
        for first, second in zip_longest(lines(source, reading), lines(target, reading)):
            sources, targets = sources + (first is not None), targets + (second is not None)
            if sources == targets:
                yield first, second
            else:
                is_short = is_short or bool(first or second)
        if is_short:
            raise InputError(f"{source} has {sources:,} lines and {target} has {targets:,}, so they cannot be paired.")

    if source.is_file() and target.is_file():
        deque(read(), 0)
    return read()


def glossary(path: Path, source_lang: str, target_lang: str) -> dict[str, str]:
    """Read a glossary from any file that could be a corpus. Of several entries for one term, the first counts."""
    from polyhead.data_pipeline.readers.corpus import Corpus  # slow to import

    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    entry = Entry(path=str(path.absolute()), source_lang=source_lang, target_lang=target_lang)
    try:
        terms = [pair for pair in Corpus(entry, "train", default_cache()) if all(pair)]
    except InputError as error:
        raise InputError(
            f"{first_sentence(error)} A glossary is a table of two columns, "
            f"or has a header that names two of them {source_lang} and {target_lang}."
        ) from None
    if not terms:
        raise InputError(f"{path} holds no pair of terms.")
    found: dict[str, str] = {}
    for source, target in terms:
        found.setdefault(source, target)
    return found


def _open(path: Path | None) -> AbstractContextManager[Any]:
    """Open the input, decompressing only a regular file: that reads ahead, which would delay a pipe's answers."""
    if path is None:
        return nullcontext(sys.stdin.buffer)
    return File.at(path).open() if path.is_file() else path.open("rb")


def _chunks(path: Path | None, name: str) -> Iterator[bytes | None]:
    """Yield the input's bytes as they arrive, and a None whenever a pipe or a terminal goes quiet."""
    try:
        with _open(path) as stream:
            may_pause = not (path and path.is_file()) and not stream.seekable()
            is_first = True
            while chunk := stream.read1(_CHUNK):
                if is_first and _COMPRESSED.match(chunk):
                    raise InputError(f"{name} is not text. Unpack it first.")
                is_first = False
                yield chunk
                if may_pause and not select.select([stream], [], [], _PAUSE)[0]:
                    yield None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}.") from None
