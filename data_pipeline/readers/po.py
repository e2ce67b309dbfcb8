"""Read gettext's PO files, in which translators edit a program's messages."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.decoding import line_blocks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions
from polyhead.data_pipeline.readers import catalogues

_START = re.compile(r'(?:\s*#.*)*+\s*(?:msgctxt|msgid)\s+".*"\s*\n\s*(?:"|msg)')
_STRING_LINE = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)?\s*("(?:[^"\\]|\\.)*+")')
_FUZZY = re.compile(r"#[,=].*(?<![\w-])fuzzy(?![\w-])")
# polib ends a line wherever `splitlines` does, so these stand in meanwhile. No decoded text holds a surrogate.
_HIDE = {ord(end): 0xD800 + number for number, end in enumerate("\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")}
_SHOW = {hidden: end for end, hidden in _HIDE.items()}


def is_po(start: str) -> bool:
    return bool(_START.match(start))


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    catalogues.check_folder(file, reading)
    declared = catalogues.declared_encoding(file.head(catalogues.HEAD))
    catalogue = parsed("\n".join([*checked_lines(file, replace(reading, declared=declared)), ""]), file)
    for source, target in catalogues.pairs(catalogue, file, reading, Counter()):
        yield shown(source), shown(target)


def parsed(text: str, file: File) -> Any:
    """Return polib's catalogue for the file's text. Its strings must go through `shown`."""
    import polib

    try:
        return polib.pofile(text.translate(_HIDE), encoding="utf-8", wrapwidth=79)
    except OSError as error:
        line = f", line {int(found[1]):,}" if (found := re.search(r"\(line (\d+)\)", str(error))) else ""
        raise InputError(f"{file.name}{line}: the PO file is malformed; a keyword is out of place.") from None


def shown(text: str) -> str:
    return text.translate(_SHOW)


def checked_lines(file: File, reading: ReadOptions) -> list[str]:
    """Return the lines in the form that polib needs, after checking their quotes, which polib takes for granted.

    Obsolete entries and all comments but the flag `fuzzy` become blank lines, since polib loses the last entry if a
    comment follows it.
    """
    lines: list[str] = []
    size, keyword, flag_at = 0, "", None
    for number, line in enumerate(map(str.strip, chain.from_iterable(line_blocks(file, reading)))):
        if (size := size + len(line) + 1) > limits.CATALOGUE:
            raise limits.exceeded(file.name, "the catalogue", limits.CATALOGUE, "bytes")
        if not line or line.startswith("#"):
            flag_at = None if line.startswith("#~") else number if _FUZZY.match(line) else flag_at
            lines.append("")
        elif found := _STRING_LINE.fullmatch(line):
            if flag_at is not None:
                lines[flag_at], flag_at = "#, fuzzy", None
            keyword = found[1] or keyword
            lines.append(f"{found[1] or ''} {found[2]}")
        else:
            raise InputError(f"{file.name}, line {number + 1:,}: the PO file is cut or malformed; expected a string.")
    if keyword and not keyword.startswith("msgstr"):
        raise InputError(f"{file.name} is cut: its last entry has no msgstr.")
    return lines
