"""Named fields come out of every format as they went in."""

import csv
import gzip
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from polyhead.data_pipeline.config import Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.fields import Fields

ROWS = [
    {"id": 1, "Text": 'She said "no, text, never".', "label": 0},
    {"id": 2, "Text": "Two\nlines; ½ 😀", "label": 1},
    {"id": 3, "Text": "1+1 <s>", "label": 10},
]


def read(path, *wanted, **layout):
    return list(Fields(Entry(path=str(path), **layout), wanted, "train", path.parent))


def write(path, rows):
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [["A title"], *table]:
            book.active.append(row)
        book.create_sheet("notes").append(["nothing here"])
        book.save(path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(table)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    else:
        path.write_text(json.dumps({"version": 1, "data": rows}))
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.parquet", "a.json", "a.jsonl.gz"])
def test_each_format_gives_the_named_fields_and_names_a_missing_one(tmp_path, name):
    path = write(tmp_path / name, ROWS)
    assert read(path, ("class", "label"), "text") == [(str(row["label"]), row["Text"]) for row in ROWS]
    assert read(path, "text") == [(row["Text"],) for row in ROWS]
    with pytest.raises(InputError, match=f"{name}.* has no field summary or gist. It has "):
        read(path, "text", ("summary", "gist"))


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('ab,;"|\t é', min_size=1).map(lambda text: f"x{text}y"), min_size=1, max_size=5))
def test_any_text_survives(tmp_path, texts):
    for name in ("a.csv", "a.jsonl.gz"):
        path = write(tmp_path / name, [{"n": n, "body": text} for n, text in enumerate(texts)])
        assert read(path, "body", "n") == [(text, str(n)) for n, text in enumerate(texts)]


def test_lists_and_nested_keys_are_kept(tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "bot", "content": 7}]
    rows = [{"turns": turns, "doc": {"lines": ["One.", "Two."]}}, {"turns": []}]
    path = write(tmp_path / "a.jsonl.gz", rows)
    assert read(path, "turns", "doc.lines") == [
        ([turns[0], {"role": "bot", "content": "7"}], ["One.", "Two."]),
        ([], ""),
    ]
    assert list(Fields(Entry(path=str(path)), ["lines"], "train", tmp_path).texts()) == [("One. Two.",), ("",)]


def test_plain_text_has_one_field_whose_records_are_its_lines(tmp_path):
    (path := tmp_path / "book.txt").write_bytes(b"first, text, third\r\n\r\n  a\tb\r\n")
    assert read(path, ("body", "text")) == [("first, text, third",), ("",), ("  a\tb",)]
    with pytest.raises(InputError, match="plain text, has no field body. It has text"):
        read(path, "body")


def test_columns_without_a_header_are_numbered(tmp_path):
    (path := tmp_path / "a.tsv").write_text("good\tA fine film.\nbad\tDull.\n")
    assert read(path, "2", "1") == [("A fine film.", "good"), ("Dull.", "bad")]
    assert read(path, "2", header=True) == [("Dull.",)]
    with pytest.raises(InputError, match="has no field 3"):
        read(path, "3")


def test_a_bare_separator_and_half_a_character_are_errors(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label\nWell, no,0\n")
    with pytest.raises(InputError, match="row 2 has 3 cells"):
        read(path, "text", "label")
    with pytest.raises(InputError, match="record 2 holds"):
        read(write(tmp_path / "a.jsonl.gz", [{"text": "a"}, {"text": "\ud83d"}]), "text")
