"""Read TSV and CSV files, which differ in their separator and in whether a quote is text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.decoding import line_blocks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.naming import extension
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers.table import SAMPLE, TITLE_ROWS, Row, Table, named_header

_TAB, _BARS = "\t", " ||| "
_SEPARATORS = (_TAB, _BARS, ";", ",", "|")
_QUOTED_CELL = re.compile(r'(?:^|(?<=\t))"(?:[^"]|"")*+"(?=\t| *\r?$)', re.M)
_OPEN_CELL = re.compile(r'(?:^|(?<=\t))"(?:[^"]|"")*+\Z', re.M)
_FENCE, _RULE = re.compile(r"\s*(```+|~~~+)\w*\s*"), re.compile(r"[\s:]*---[-\s:]*")
_INTRODUCTION = 2  # lines that may stand above an opening fence
_CR = "\ud800"  # stands in for a lone CR, at which the csv module would end the row; no decoded text holds it


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    def separator_of(lines: list[str]) -> str:
        found = find_separator(lines, file, lambda rows: named_header(rows, file.name, reading) is not None)
        if found is None:
            raise NoCorpus(
                f"{file.name} holds one text a line, not pairs. Aligned files end in the codes of "
                f"{reading.languages}, or are named as {{source:FILE,target:FILE}}."
            )
        return found

    separator, rows = read_rows(file, reading, separator_of)
    return iter(Table(rows, file.name, reading, ragged=is_ragged(separator)))


def read_rows(
    file: File, reading: ReadOptions, separator_of: Callable[[list[str]], str | None]
) -> tuple[str | None, Iterator[Row]]:
    """Return the separator, which `separator_of` picks from the first lines, and the rows.

    Without a separator, each line is a row of one cell.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    blocks = line_blocks(file, reading)
    first = next(blocks, [""])
    if stated := re.fullmatch(r'"?sep=([^\w"\r])"?\s*', first[0]):  # Excel's own hint
        separator, first[0] = stated[1], ""
    else:
        separator = separator_of(first)
    if separator is None:
        return None, ([line] for line in chain(first, chain.from_iterable(blocks)))
    is_drawn = separator == "|" and any(_RULE.fullmatch(line.replace("|", "")) for line in first[:TITLE_ROWS])
    if reading.first_edition or not (is_drawn or any(map(_FENCE.fullmatch, first))):
        return separator, _rows(chain([first], blocks), separator, file.name, reading.quoted)
    rows = _rows(chain([first], blocks), separator, file.name, bool(reading.quoted) if is_drawn else reading.quoted)
    return separator, _without_markdown(rows, file.name, reading)


def _without_markdown(rows: Iterator[Row], name: str, reading: ReadOptions) -> Iterator[Row]:
    """Blank out what Markdown adds to a table that was copied from a page or a chat.

    That is the rule below the header, the code fences, and, if a fence opens the table, the remarks around it.
    """

    def is_fence(row: Row) -> bool:
        return bool(row and _FENCE.fullmatch(row[0]) and not "".join(row[1:]).strip())

    head = list(islice(rows, TITLE_ROWS))
    filled = [row for row in head if "".join(row).strip()]
    is_fenced = outside = any(map(is_fence, filled[: _INTRODUCTION + 1]))
    for number, row in enumerate(chain(head, rows), 1):
        if is_fence(row):
            outside = is_fenced and not outside
        elif outside and "".join(row).strip():
            reading.warn(f"{name}: the text outside its ``` fences is left out.")
        elif not (number <= TITLE_ROWS and len(row) > 1 and _RULE.fullmatch("".join(row))):
            yield row
            continue
        yield []


def is_ragged(separator: str | None) -> bool:
    """Return whether a row may have extra cells. If not, they show that its text holds an unquoted separator."""
    return separator in (_TAB, _BARS)


def find_separator(lines: list[str], file: File, has_header: Callable[[Sequence[Row]], bool]) -> str | None:
    """Return the separator that yields a header or else the most regular rows, or None for plain text."""
    lines = [line.replace("\r", " ") for line in lines if line.strip()][:SAMPLE]
    if not lines:
        raise NoCorpus(f"{file.name} is empty.")
    kind, shares = extension(file.label), {}
    for separator in _SEPARATORS:
        rows = [line.split(separator) for line in lines]
        if separator != _BARS and (separator != _TAB or kind == ".csv" or _is_quoted(lines)):
            try:
                rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row]
            except csv.Error:
                continue
        if has_header(rows):
            return separator
        widths = Counter(len(row) for row in rows if len(row) > 1)
        shares[separator] = (widths.total() if separator == _TAB else max(widths.values(), default=0)) / len(rows)
    if shares.get(_TAB, 0) > (0 if kind in (".tsv", ".tab") else 0.5):
        return _TAB
    best = max(shares, key=shares.__getitem__, default=_TAB)
    # Prose has commas too, so a file that is not named as CSV must be very regular.
    if kind == ".csv" or (shares.get(best, 0) >= 0.95 and (len(lines) >= 10 or best == _BARS or kind == ".tsv")):
        return best
    return None


def _is_quoted(lines: list[str]) -> bool | None:
    """Return whether a spreadsheet quoted the cells of these tab-separated lines, or None if they do not show it."""
    text = "\n".join(lines)
    if '"' not in text:
        return None
    cells, rest = _QUOTED_CELL.findall(text), _QUOTED_CELL.sub("", text)
    if '"' in (_OPEN_CELL.sub("", rest) if len(lines) >= SAMPLE else rest):
        return False

    def is_even(text: str) -> bool:
        return len({line.count("\t") for line in text.split("\n") if line.strip(" \r")}) == 1

    only_numbers_are_bare = not re.search(r"[^\W\d]", rest)
    commas_are_quoted = len(cells) > 2 and "," not in rest and all("," in cell for cell in cells)
    doubled = any('""' in cell[1:-1] for cell in cells)
    return doubled or only_numbers_are_bare or commas_are_quoted or (is_even(rest) and not is_even(text)) or None


def _rows(blocks: Iterator[list[str]], separator: str, name: str, quoted: bool | None) -> Iterator[Row]:
    if quoted is None and separator != _TAB:
        quoted = True
    done = 0
    for lines in blocks:
        if quoted is None:
            quoted = _is_quoted(lines)
        if quoted and separator != _BARS:
            yield from _quoted_rows(chain(lines, chain.from_iterable(blocks)), separator, name, done)
            return
        yield from (line.split(separator) for line in lines)
        done += len(lines)


def _quoted_rows(lines: Iterable[str], separator: str, name: str, done: int) -> Iterator[Row]:
    start = done + 1

    def hidden() -> Iterator[str]:
        size = 0
        for number, line in enumerate(lines, done + 1):
            if (size := len(line) + size * (number > start)) > limits.RECORD:
                raise limits.exceeded(f"{name}, line {start:,}", "the row", limits.RECORD, "characters")
            yield line.rstrip(" \r").replace("\r", _CR) + "\n"

    reader = csv.reader(hidden(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            start = done + reader.line_num + 1
            yield [cell.replace(_CR, "\r") for cell in row]
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start:,}: a quoted cell does not end as it should ({error}). "
            "If the file's quotes are text, set data.quoted=false."
        ) from None
