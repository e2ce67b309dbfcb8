"""Turn bytes into text, for every command and task. Files, pipes and terminals all go through `decode`.

A byte order mark (BOM) decides the encoding, and then `data.encoding`. Otherwise the input is UTF-8 if it can be, and
chardet names the encoding if it cannot. The input is streamed, so the choice rests on a sample that starts at the
first byte that is not ASCII.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import ReadOptions

_CHUNK = 1 << 18  # bytes that are read and decoded at a time
_SAMPLE = 1 << 18  # bytes that are held back to choose an encoding
_CONTEXT = 200  # bytes of ASCII that chardet sees before the sample
_MIN_CONFIDENCE = 0.005  # chardet names an encoding even for stray bytes, but with next to no confidence
_LONG_RUN = 24  # valid multi-byte characters with no bad byte between them
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_XML_DECLARATION = re.compile(rb"\s*<\?xml[^>]{0,200}>|")
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)


def is_encoding(name: str) -> bool:
    """Return whether Python has a text encoding of this name."""
    try:
        return b"\n".decode(name, "replace") is not None and "a".encode(name).decode(name) == "a"
    except (LookupError, ValueError):
        return False


def chunks(file: File, reading: ReadOptions | None = None) -> Iterator[str]:
    """Yield the file's text in pieces. A byte that cannot be decoded is an error that names its line."""
    with file.open() as stream:
        yield from filter(None, decode(iter(partial(stream.read, _CHUNK), b""), file.name, reading or ReadOptions()))


def line_blocks(file: File, reading: ReadOptions | None = None) -> Iterator[list[str]]:
    """Yield the file's lines, many at a time, without their line ends."""
    texts = chunks(file, reading)
    first = next(texts, "")
    end = line_end(first)
    rest, count = "", 0
    for text in chain([first], texts):
        lines = text.split(end)
        lines[0] = rest + lines[0]
        if len(lines[0]) > limits.LINE:
            raise limits.exceeded(f"{file.name}, line {count + 1:,}", "the line", limits.LINE, "characters")
        if "\ufeff" in text or rest.startswith("\ufeff"):  # concatenated files leave BOMs behind
            lines = [line.removeprefix("\ufeff") for line in lines]
        rest = lines.pop()
        count += len(lines)
        if lines:
            yield lines
    if rest:
        yield [rest]


def line_end(start: str) -> str:
    """Return the character that ends a line, given the start of the text.

    It is the line feed. A lone CR, U+0085 or U+2028 is text, since splitting there would misalign a parallel corpus.
    Only in a text with several CRs and no line feed, as old Macs wrote them, does CR end a line.
    """
    return "\r" if "\n" not in start and start.count("\r") > 1 else "\n"


def decode(
    blocks: Iterable[bytes | None], name: str, reading: ReadOptions, *, strict: bool = True
) -> Iterator[str | None]:
    """Yield the text of a stream of bytes in pieces, without its BOM.

    A None among the blocks says that the writer has paused. It is passed on after all the whole lines before it.
    Unless `strict`, a byte that cannot be decoded spoils only its line: it becomes a lone surrogate in UTF-8, and
    U+FFFD in other encodings.
    """
    current, line = "", 1
    for data, encoding in _with_encodings(blocks, name, reading):
        if data is None:
            yield None
            continue
        if encoding != current:
            errors = "strict" if strict else "surrogateescape" if encoding == "utf-8" else "replace"
            current, decoder = encoding, codecs.getincrementaldecoder(encoding)(errors)
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise _undecodable(name, line, error, encoding) from None
        if strict and "\0" in text and "\0\0" in text:
            line += text.count("\n", 0, text.index("\0\0"))
            raise InputError(f"{name}, line {line:,} holds NUL bytes: the file is damaged, or is not text.")
        if text:
            yield text.removeprefix("\ufeff") if line == 1 else text
        line += text.count("\n")


def _with_encodings(
    blocks: Iterable[bytes | None], name: str, reading: ReadOptions
) -> Iterator[tuple[bytes | None, str]]:
    """Yield the bytes with their encoding, holding them back until it can be chosen. An empty block ends them.

    ASCII passes without a choice. A pause forces one on little evidence, so a legacy encoding then holds only for the
    lines at hand, and one damaged line cannot garble the UTF-8 that follows it.
    """
    held, encoding, declaration, context, evidence = b"", None, None, b"", b""
    for block in chain(blocks, [b""]):
        held += block or b""
        # At a pause, an unfinished line waits for its rest, since it may stop within a character.
        ready = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1 if block is None else len(held)
        if declaration is None and ready and (not block or ready >= _SAMPLE):
            declaration = _XML_DECLARATION.match(held)[0]  # type: ignore[index]
            encoding = _stated_encoding(held[:_SAMPLE], name, reading)
        for_now = "utf-8"
        if encoding:
            ready = len(held)
        elif declaration is None:
            ready = 0
        elif not held[:ready].isascii():
            first = _NOT_ASCII.search(held).start()  # type: ignore[union-attr]
            if block and ready < first + _SAMPLE:
                continue
            sample = (context + held[:first])[-_CONTEXT:] + held[first : min(ready, first + _SAMPLE)]
            evidence += sample
            for_now = "utf-8" if _is_utf8(sample) else guess_encoding(evidence, name, reading, declaration)
            if block is not None or for_now == "utf-8" or len(evidence) >= _SAMPLE:
                encoding, ready = for_now, len(held)
        for start in range(0, ready, _CHUNK):
            yield held[start : min(start + _CHUNK, ready)], encoding or for_now
        context = (context + held[max(0, ready - _CONTEXT) : ready])[-_CONTEXT:] if for_now == "utf-8" else b""
        held = held[ready:]
        if not block:
            yield block, encoding or for_now


def _stated_encoding(head: bytes, name: str, reading: ReadOptions) -> str | None:
    """Return the encoding that the start of the input or `data.encoding` settles, if either does."""
    found, named = unicode_encoding(head), reading.encoding
    if head.startswith(_BOMS):
        return found or named
    # `data.encoding` covers all of a corpus's files. It yields to one in UTF-16 unless it names a byte order itself.
    if not found or (named and codecs.lookup(named).name.endswith(("-le", "-be"))):
        return named
    _warn(name, found, reading)
    return found


def unicode_encoding(head: bytes) -> str | None:
    """Return the encoding that a BOM shows, or the zero bytes of UTF-16 and UTF-32. Return None for other input."""
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8"
    if not (head.startswith(_BOMS) or b"\0" in head):
        return None
    found = _detect(head)
    if not found or not found.startswith(("utf-16", "utf-32")):
        return None
    # A few NULs in a damaged UTF-8 file can pass for UTF-16, but its line feeds would then vanish.
    return found if head.startswith(_BOMS) or b"\n" not in head or "\n" in head.decode(found, "replace") else None


def guess_encoding(sample: bytes, name: str, reading: ReadOptions, declaration: bytes = b"") -> str:
    """Return the encoding of a sample, with a warning unless it is UTF-8. `declaration` is that of an XML file.

    What chardet cannot place is taken for damaged UTF-8, so that decoding it reports the line.
    """
    if _is_utf8(sample):
        return "utf-8"
    if reading.declared and codecs.lookup(reading.declared).name not in ("utf-8", "ascii"):
        return reading.declared
    # chardet scores only the first 16 kB, which lines of plain ASCII would use up.
    telling = b"".join(line for line in sample.splitlines(keepends=True) if not line.isascii())
    found = None if b"\0" in sample else _detect(declaration + b"\n" + telling)
    if not found or found.startswith("utf"):
        return "utf-8"
    _warn(name, found, reading)
    return found


def _is_utf8(sample: bytes) -> bool:
    """Return whether the sample is UTF-8, perhaps damaged or joined to text in another encoding.

    chardet rules out UTF-8 at the first bad byte, which would garble all of such a file's sound text. Other encodings
    form valid UTF-8 only by chance, so never in most of their characters, nor in a long run of them.
    """
    beyond_ascii = re.sub("[\0-\x7f]+", "", codecs.utf_8_decode(sample, "surrogateescape", False)[0])
    runs = [len(run) for run in re.findall("[^\udc80-\udcff]+", beyond_ascii)]
    return 2 * sum(runs) >= len(beyond_ascii) or max(runs, default=0) >= _LONG_RUN


def _detect(sample: bytes) -> str | None:
    """Return chardet's best guess, or a Windows code page on its list that reads the sample in the same way.

    Past the sample may come curly quotes or dashes, which an ISO encoding would turn into control characters.
    """
    import chardet  # UTF-8 input never needs it

    best, *others = chardet.detect_all(
        sample, ignore_threshold=True, prefer_superset=True, compat_names=False, no_match_encoding=None
    )
    if not (found := best["encoding"]) or best["confidence"] < _MIN_CONFIDENCE:
        return None
    text = sample.decode(found, "replace")
    windows = (name for guess in (best, *others) if (name := guess["encoding"] or "").startswith("cp125"))
    return next((name for name in windows if sample.decode(name, "replace") == text), found)


def _warn(name: str, encoding: str, reading: ReadOptions) -> None:
    reading.warn(
        f"{name} is not UTF-8, and is read as {encoding}. "
        "If that is wrong, save it as UTF-8 or, for training data, set data.encoding."
    )


def _undecodable(name: str, line: int, error: UnicodeError, encoding: str) -> InputError:
    what = "the text"
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        what = f"the byte 0x{error.object[error.start]:02x}"
    return InputError(
        f"{name}, line {line:,}: {what} is not {encoding.upper()}. "
        "Repair the file and save it as UTF-8 or, for training data, name its encoding in data.encoding."
    )
