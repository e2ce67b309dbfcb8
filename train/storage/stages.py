"""Name and describe what back-translation and distillation leave inside a run folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from polyhead.data_pipeline.atomic import explained, read_record, verify_files, write_record
from polyhead.data_pipeline.inputs.reading import describe_counts

BACKWARD, BACK_TRANSLATED, DISTILLED, EXPORT = "backward", "back-translated", "distilled", "export"
PAIRS, COMPARISON = "synthetic.json", "distillation.json"
_VERSION = 1
_COLUMNS = {
    "weights": ("Weights", "{:,}"),
    "megabytes": ("MB", "{:,.1f}"),
    "sentences_per_s": ("Sentences/s", "{:,.0f}"),
    "bleu": ("BLEU", "{:.2f}"),
    "chrf": ("chrF", "{:.2f}"),
    "capitals": ("BLEU kept in capitals", "{:.0%}"),
    "typo": ("With a typo", "{:.0%}"),
    "spans": ("Numbers, URLs etc. kept", "{:.0%}"),
}


class Table(NamedTuple):
    """A table has a title and rows of text, the first of which holds the headings."""

    title: str
    rows: list[list[str]]

    def lines(self) -> Iterator[str]:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        yield self.title
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.rows)


def load(path: Path) -> dict[str, Any]:
    """Return a stage's record, which is empty if the stage has not begun."""
    return read_record(path, path.stem, _VERSION) if path.exists() else {}


def save(path: Path, record: dict[str, Any]) -> None:
    with explained(f"write {path}"):
        write_record(path, path.stem, _VERSION, record, sealed=True)


def verify_pairs(folder: Path) -> None:
    verify_files(folder, load(folder / PAIRS).get("files", {}))


def of_pairs(folders: list[Path]) -> Table:
    """Describe folders of synthetic pairs."""
    rows = [["Folder", "Translated by", "Lines", "Pairs", "Dropped"]]
    for folder in folders:
        record = load(folder / PAIRS)
        counts = ["", "unfinished", ""]
        if "files" in record:
            counts = [f"{record['lines']:,}", f"{record['pairs']:,}", describe_counts(record["dropped"])]
        rows.append([folder.name, ", ".join(record["models"]), *counts])
    return Table("Synthetic pairs", rows)


def tables(run: Path) -> Iterator[Table]:
    """Yield the tables of a run's stages other than training. An ordinary run has none."""
    if folders := [run / name for name in (BACK_TRANSLATED, DISTILLED) if (run / name / PAIRS).exists()]:
        yield of_pairs(folders)
    if record := load(run / COMPARISON):
        rows = [["Model", "Engine", "Beam", *(heading for heading, _ in _COLUMNS.values())]]
        for row in record["rows"]:
            cells = ("" if row[key] is None else form.format(row[key]) for key, (_, form) in _COLUMNS.items())
            rows.append([row["model"], row["engine"], str(row["beam"]), *cells])
        yield Table(f"Teacher against student, on the {record['split']} set and {record['device']}", rows)
