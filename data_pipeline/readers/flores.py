"""Read FLORES+, which has a file of records for each language, such as `dev/eng_Latn.jsonl`.

The earlier FLORES sets are line-aligned text, and differ from other such files only in their names.
"""

from collections.abc import Iterator
from itertools import zip_longest

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.naming import extension
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions
from polyhead.data_pipeline.readers import json, parquet, records


def read(source: File, target: File, reading: ReadOptions) -> Iterator[Pair]:
    """Yield the texts of the two files' records, which must have the same ids in the same order."""
    for number, (first, second) in enumerate(zip_longest(_texts(source, reading), _texts(target, reading)), 1):
        if not (first and second and first[0] == second[0]):
            raise InputError(f"{source.name} and {target.name} part at record {number:,}, so they cannot be paired.")
        yield first[1], second[1]


def _texts(file: File, reading: ReadOptions) -> Iterator[tuple[str, str]]:
    """Yield each record's id and text."""
    is_parquet = extension(file.label) == ".parquet"
    found = parquet.read_records(file) if is_parquet else json.read_values(file, reading, bool, columnar=False)[1]
    for number, record in enumerate(found, 1):
        if not (isinstance(record, dict) and "text" in record):
            raise InputError(f"{file.name} is named for one language, but its record {number:,} has no field text.")
        yield records.text(record.get("id")), records.text(record["text"])
