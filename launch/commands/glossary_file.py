"""A glossary as a table in text: TSV or CSV."""

import csv
import re
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.commands import inputs
from polyhead.train.scoring.languages import base

_HEADER_WITHIN = 10  # rows


def read_glossary(path: Path, source_lang: str, target_lang: str) -> dict[str, str]:
    """Two columns; or any number, under a header that names two by language or as source and target.

    Of several entries for one term, the first counts.
    """
    lines = inputs.text_lines(path)
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in lines))
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL  # in a TSV, a quote is text
    try:
        table = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        rows = [[cell.strip() for cell in row] for row in table]
    except csv.Error as error:
        raise InputError(f"{path} is no table: {error}.") from None

    start, source, target = _layout(rows, path, source_lang, target_lang)
    glossary: dict[str, str] = {}
    for row in rows[start:]:
        if len(row) > max(source, target) and row[source] and row[target]:
            glossary.setdefault(row[source], row[target])
    if not glossary:
        raise InputError(f"{path} holds no pair of terms.")
    return glossary


def _layout(rows: list[list[str]], path: Path, source_lang: str, target_lang: str) -> tuple[int, int, int]:
    """The first row of terms, and their two columns."""
    for start, row in enumerate(rows[:_HEADER_WITHIN], 1):
        source, target = _column(row, "source", source_lang), _column(row, "target", target_lang)
        if source is not None and target is not None and source != target:
            return start, source, target
    filled = sorted({place for row in rows for place, cell in enumerate(row) if cell})
    if len(filled) != 2:
        raise InputError(
            f"{path} has {len(filled)} columns. A glossary has two, or a header that names two of them "
            f"{source_lang} and {target_lang}, or source and target."
        )
    return 0, filled[0], filled[1]


def _column(header: list[str], side: str, language: str) -> int | None:
    pattern = rf"{side}[ _-]?(term|text|string)?s?"
    named = (
        place for place, cell in enumerate(header) if re.fullmatch(pattern, cell, re.I) or base(cell) == base(language)
    )
    return next(named, None)
