"""Bytes to text, in bounded pieces."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from polyhead.data_pipeline import limits
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import Reading
from polyhead.data_pipeline.languages import primary

_CHUNK = 1 << 18
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Detectors mistake one Latin code page for another, and so misspell in silence. The languages are known, and decide.
_CODE_PAGES = {
    "cp1252": "af ca da de es eu fi fo fr ga gl id is it ms nl nn no pt sv sw",
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251 koi8_r": "be bg mk ru sr uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp874": "th",
    "gb18030 cp950": "zh",
    "cp932 euc_jp": "ja",
    "cp949": "ko",
}
_UTF8_LETTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_ODD_IN_CP1252 = re.compile("[ÿþÃÂŸŠš¤¦ƒ†‡‰ˆ˜¬¯¸]")  # what stray bytes and other code pages turn into
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def is_encoding(name: str) -> bool:
    try:
        return b"\n".decode(name, "replace") is not None and "a".encode(name).decode(name) == "a"
    except (LookupError, ValueError):
        return False


def chunks(file: File, reading: Reading | None = None) -> Iterator[str]:
    """The text in pieces, without a BOM. Without `reading`, only Unicode encodings are recognised."""
    with file.open() as stream:
        head = data = stream.read(_CHUNK)
        encoding = marked_encoding(head) or (reading.encoding if reading else None)
        decoder, line = None, 1
        while True:
            if encoding is None and not data.isascii():  # until now it made no difference
                data += stream.read(1 << 14)
                encoding = _choose(data, head, file.name, reading)
            if encoding and decoder is None:
                decoder = codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(data, not data) if decoder else data.decode("ascii")
            except UnicodeError as error:
                raise _undecodable(file.name, line, error, str(encoding), reading) from None
            if "\0" in text and "\0\0" in text:
                line += text.count("\n", 0, text.index("\0\0"))
                raise InputError(f"{file.name}, line {line:,} holds NUL bytes: the file is damaged, or is no text.")
            if text:
                yield text.removeprefix("\ufeff") if line == 1 else text
            if not data:
                return
            line += text.count("\n")
            data = stream.read(_CHUNK)


def line_blocks(file: File, reading: Reading | None = None) -> Iterator[list[str]]:
    """The lines, many at a time.

    Only a line feed ends a line. A lone CR, U+0085 or U+2028 is text; splitting there would shift one side. But in a
    file that has many CRs and no line feed, as old Macs wrote them, CR does.
    """
    texts = chunks(file, reading)
    first = next(texts, "")
    end = "\r" if "\n" not in first and first.count("\r") > 1 else "\n"
    rest, count = "", 0
    for text in chain([first], texts):
        lines = text.split(end)
        lines[0] = rest + lines[0]
        if len(lines[0]) > limits.LINE:
            raise limits.exceeded(f"{file.name}, line {count + 1:,}", "the line", limits.LINE, "characters")
        if "\ufeff" in text or rest.startswith("\ufeff"):  # where files were joined
            lines = [line.removeprefix("\ufeff") for line in lines]
        rest = lines.pop()
        count += len(lines)
        if lines:
            yield lines
    if rest:
        yield [rest]


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a BOM shows, or the zeros of UTF-16."""
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    head = head[: 1 << 12]
    if head.count(0) > max(1, len(head) // 200):
        gaps = {name: len(re.findall("[\n\t <]", head.decode(name, "replace"))) for name in ("utf-16-le", "utf-16-be")}
        if max(gaps.values()) >= max(1, head.count(b"\n") / 4):
            return max(gaps, key=gaps.__getitem__)
    return None


def _choose(data: bytes, head: bytes, name: str, reading: Reading | None) -> str:
    """UTF-8, unless the text is plainly in a code page. A wrong choice of UTF-8 ends in an error with the place."""
    as_utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(data)
    if reading is None or not (bad := len(re.findall("[\udc80-\udcff]", as_utf8))):
        return "utf-8"
    if declared := _XML_DECLARATION.match(head):
        encoding = declared[1].decode().lower()
        return encoding if is_encoding(encoding) and not encoding.startswith("utf") else "utf-8"
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - bad >= bad:
        return "utf-8"
    wanted = {primary(reading.languages.source), primary(reading.languages.target)} - {"en"} or {"de"}
    fitting = [pages.split() for pages, languages in _CODE_PAGES.items() if wanted <= set(languages.split())]
    if not fitting:
        return "utf-8"
    pages = fitting[0]
    if len(pages) > 1:
        from charset_normalizer import from_bytes

        best = from_bytes(data[: data.rfind(b"\n") + 1] or data, cp_isolation=pages, threshold=0.5).best()
        pages = [best.encoding if best else "utf-8"]
    elif pages == ["cp1252"]:
        letters = re.sub(rb"[\0-\x7f]+", b"", data).decode("cp1252", "replace")
        if _UTF8_LETTER.search(data) or 3 * len(_ODD_IN_CP1252.findall(letters)) > len(letters) or "\ufffd" in letters:
            return "utf-8"
    if pages != ["utf-8"]:
        reading.warn(f"{name} is not UTF-8, and is read as {pages[0]}. If that is wrong, set data.encoding.")
    return pages[0]


def _undecodable(name: str, line: int, error: UnicodeError, encoding: str, reading: Reading | None) -> InputError:
    what = "the text"
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        what = f"the byte 0x{error.object[error.start]:02x}"
    advice = "Repair the file, or name its encoding in data.encoding." if reading else "Save the file as UTF-8."
    return InputError(f"{name}, line {line:,}: {what} is not {encoding.upper()}. {advice}")
