"""Read the pairs in the visible sheets of an Excel workbook."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.inputs.archives import open_zip
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.naming import is_note
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers.table import Row, Table

_LAST_ROW = 1 << 20  # Excel's own limit
_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f]|005[Ff])_")  # how Excel writes control characters


def is_workbook(archive: File) -> bool:
    return "xl/workbook.xml" in open_zip(archive).namelist()


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    with open_sheets(file) as sheets:
        tables, problems = {}, []
        for title, (place, rows) in sheets.items():
            try:
                tables[title] = Table(rows, place, reading)
            except NoCorpus as problem:
                problems.append(problem)
        if not tables:
            raise problems[0]
        chosen = [title for title, table in tables.items() if table.has_header]
        chosen = chosen or [title for title in tables if not is_note(title)] or list(tables)
        if others := [title for title in tables if title not in chosen]:
            reading.warn(f"{file.name}: the sheets {', '.join(others)} have no header, and are passed over.")
        for title in chosen:
            yield from tables[title]


@contextmanager
def open_sheets(file: File) -> Iterator[dict[str, tuple[str, Iterator[Row]]]]:
    """Open the visible sheets, and map each title to the sheet's name in messages and its rows."""
    openpyxl = require("openpyxl", "formats")
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
    with file.seekable() as stream:
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        except Failure:
            raise
        except Exception as error:  # the library has no error class of its own
            raise InputError(f"{file.name} is a damaged workbook: {error.__cause__ or error}.") from None
        if not sheets:
            raise NoCorpus(f"{file.name} has no visible sheet.")
        places = [f"{file.name}, sheet {sheet.title}" for sheet in sheets]
        yield {sheet.title: (place, _rows(sheet, place)) for sheet, place in zip(sheets, places, strict=True)}


def _rows(sheet: Any, place: str) -> Iterator[Row]:
    number = 0
    try:
        sheet.reset_dimensions()  # some writers state them wrongly
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > _LAST_ROW:
                raise ValueError("a sheet has no such row")
            yield [_text(cell) for cell in cells]
    except Failure:
        raise
    except Exception as error:
        raise InputError(f"{place} is damaged after row {number:,}: {error}.") from None


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # such as #N/A
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    return str(value).upper() if isinstance(value, bool) else str(value).removesuffix(" 00:00:00")
