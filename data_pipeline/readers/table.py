"""Turn rows of cells into pairs, for the formats that may have a title, a header, both or neither."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers import chat, columns
from polyhead.data_pipeline.readers.orientation import Orientation

Row = Sequence[str]

SAMPLE = 200  # rows that decide the layout
TITLE_ROWS = 20
_PLAIN_NAME = re.compile(r"((col(umn)?|field|sentence|text|lang(uage)?)[ _]?[\dab])?", re.I)


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def named_header(sample: Sequence[Row], place: str, reading: ReadOptions) -> int | None:
    """Return the index of the first row that names both sides and has only a title above it."""
    for number, row in enumerate(sample[:TITLE_ROWS]):
        if len(row) > limits.COLUMNS:
            return None
        wide = sum(_filled(above) >= _filled(row) and not above[0].startswith("#") for above in sample[:number])
        if wide <= 2 and (chat.is_header(row, reading) or None not in columns.named(row, place, reading)):
            return number
    return None


class Table:
    """Finds a table's header and its source and target columns from the first rows, and iterates over its pairs."""

    def __init__(self, rows: Iterable[Row], place: str, reading: ReadOptions, *, ragged: bool = True) -> None:
        """Read the first rows. Unless `ragged`, a row with extra cells is an error: it has an unquoted separator."""
        self._place, self._reading, self._ragged = place, reading, ragged or bool(reading.columns)
        self._rows = ((number, row) for number, row in enumerate(rows, 1) if "".join(row).strip())
        head, size = [], 0
        for entry in self._rows:
            head.append(entry)
            size += sum(map(len, entry[1])) + len(entry[1])
            if len(head) == SAMPLE or size > limits.LINE:
                break
        if not head:
            raise NoCorpus(f"{place} is empty.")
        sample = [row for _, row in head]
        if max(map(len, sample)) > limits.COLUMNS:
            raise limits.exceeded(place, "a row", limits.COLUMNS, "cells")
        start, self.has_header = self._start(sample, [number for number, _ in head])
        self._names = sample[start] if self.has_header else None
        self._head = head[start + self.has_header :]
        body = [row for _, row in self._head]
        self._is_chat = bool(self._names) and chat.is_header(sample[start], reading)
        self._columns = (0, 0) if self._is_chat else columns.choose(self._names, body, place, reading)
        widths = Counter(map(len, body))
        self._width = len(self._names) if self._names else max(widths, key=widths.__getitem__)

    def _start(self, sample: list[Row], numbers: list[int]) -> tuple[int, bool]:
        """Return the index of the first row after the title, and whether that row is a header."""
        reading = replace(self._reading, columns=None) if columns.numbered(self._reading) else self._reading
        if reading.header is not False:
            try:
                found = named_header(sample, self._place, reading)
            except InputError:
                if reading is self._reading:
                    raise
                return next(i for i, row in enumerate(sample) if _filled(row) > 1), True
            if found is not None:
                return found, True
        is_title = [len(row) == 1 or (row[0].startswith("# ") and _filled(row) == 1) for row in sample[:TITLE_ROWS]]
        start = is_title.index(False) if False in is_title else 0
        wide = next((i for i, row in enumerate(sample[:TITLE_ROWS]) if _filled(row) > 1), start)
        if reading.header or (reading.header is None and self._is_header(sample[wide], sample[wide + 1 :], reading)):
            return wide, True
        # A spreadsheet pads its title with empty cells, so only a blank row below shows that it is no pair.
        return wide if wide and numbers[wide] > numbers[wide - 1] + 1 else start, False

    def _is_header(self, row: Row, body: list[Row], reading: ReadOptions) -> bool:
        cells = [cell.strip() for cell in row]
        if all(map(_PLAIN_NAME.fullmatch, cells)) or cells in (["0", "1"], ["", "0", "1"]):
            return True
        if columns.are_known(cells, reading.languages) and not reading.first_edition:
            return True
        sides = [i for i in columns.named(row, self._place, reading) if i is not None]
        others = columns.other_languages(row, reading.languages)
        if (sides and others) or len({reading.languages.code_of(cells[i]) or cells[i] for i in others}) > 1:
            return True
        # One language is named. Of two columns, a code alone may be a word, as "no" is.
        if max(map(len, cells)) < 20 and any(len(cells) > 2 or len(cells[i]) > 3 for i in sides):
            return True
        # A word above a column of numbers, beside two of text.
        below = [[other[i] for other in body if i < len(other)] for i in range(len(row))]
        numeric = [i for i, column in enumerate(below) if len(column) > 1 and all(map(str.isdecimal, column))]
        return len(row) > 2 and any(not cells[i].isdecimal() for i in numeric)

    def __iter__(self) -> Iterator[Pair]:
        names, rows = self._names or [], self._body()
        if self._is_chat:
            records = (dict(zip(names, row, strict=False)) for row in rows)
            yield from chat.pairs(list(islice(records, len(self._head))), records, self._place, self._reading)
            return
        (source, target), orient = self._columns, Orientation(self._place, self._reading)
        by_row = None if self._reading.columns else columns.of_languages(names)
        for row in rows:
            if by_row is None or len(row) <= max(by_row):
                yield row[source], row[target]
            elif pair := orient((row[source], row[target]), row[by_row[0]], row[by_row[1]]):
                yield pair
        orient.finish()

    def _body(self) -> Iterator[Row]:
        """Yield the rows below the header, each with at least the cells that are needed."""
        width, needed = self._width, self._width if self._is_chat else max(self._columns) + 1
        for number, row in chain(self._head, self._rows):
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                problem = f"{self._place}, row {number:,} has {len(row)} cells where others have {width}"
                if not self._ragged:
                    raise InputError(f"{problem}. Quote text that holds the separator, or set data.columns.")
                self._reading.warn(f"{problem}, as later rows may. The further cells are left out.")
                width = limits.LINE
            elif len(row) < needed:
                if len(row) == 1 and row[0].startswith("#"):
                    continue
                row = [*row, *[""] * (needed - len(row))]
            if row != self._names:  # concatenated files repeat the header
                yield row
