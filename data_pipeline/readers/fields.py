"""Read named fields from a file of any format, for the tasks whose examples are not pairs of two languages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.config import Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.decoding import is_encoding
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import locate
from polyhead.data_pipeline.inputs.naming import extension
from polyhead.data_pipeline.inputs.reading import NoCorpus, ReadOptions
from polyhead.data_pipeline.readers import chat, columns, delimited, formats, json, parquet, records, samples, xlsx
from polyhead.data_pipeline.readers.table import SAMPLE, TITLE_ROWS, Row

TEXT = "text"  # the one field of a plain text file, whose lines are its records

Value = str | list[Any]  # a list holds strings, lists, or dicts of such
Record = tuple[Value, ...]
OfChat = Callable[[list[chat.Message]], Iterable[Sequence[Any]]]  # turns a conversation into records

_TABLES = (".csv", ".tsv", ".tab")


class Fields:
    """Iterates over the records of one entry of the config, each as a tuple of the wanted fields.

    A wanted field is a name, a dotted path, or a column's number from 1; or several of these, of which the first that a
    file has counts. A record that lacks a field which others have gives an empty string. The constructor locates the
    files, and opens none.
    """

    def __init__(
        self,
        entry: Entry,
        wanted: Sequence[str | Sequence[str]],
        split: str,
        cache: Path,
        key: str = "data.columns",
        of_chat: OfChat | None = None,
    ) -> None:
        """Locate the files. `key` is the config key or flag that names the fields, for error messages.

        With `of_chat`, chat and instruction data that has no text in the first wanted field is read as conversations.
        """
        self._of_chat = of_chat
        if entry.path is None:
            raise InputError(f"data.{split} takes the name of a file here, not a source and a target.")
        if entry.encoding and not is_encoding(entry.encoding):
            raise InputError(f"data.encoding={entry.encoding} is unknown.")
        self._wanted = [[names] if isinstance(names, str) else list(names) for names in wanted]
        self._numbered = all(names[0].isdecimal() for names in self._wanted)
        self._split, self._place = split, locate(entry.path, None, cache)
        self._key, self.files = key, self._place.files
        self.plain: set[str] = set()  # the files that turned out to be plain text
        self.reading = ReadOptions(header=entry.header, quoted=entry.quoted, encoding=entry.encoding)

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(found for _, found in self.parts())

    def texts(self) -> Iterator[tuple[str, ...]]:
        """Yield the records with each list, such as a document's sentences, joined by spaces."""
        return (tuple(map(records.text, record)) for record in self)

    def parts(self) -> Iterator[tuple[str, Iterator[Record]]]:
        """Yield each file's name and records. If any file has the fields, the others are skipped with a warning."""
        files = formats.for_split(formats.opened(self._place, None), self._split, self.reading)
        passed = []
        for file in files:
            found = self._checked(self._read(file), file.name)
            try:
                first = next(found, None)
            except NoCorpus as problem:
                passed.append(problem)
                continue
            if first is None:
                passed.append(NoCorpus(f"{file.name} has no records."))
            else:
                yield file.name, chain([first], found)
        if len(passed) == len(files):
            raise passed[0] if passed else InputError(f"{self.files[0].name} holds no files.")
        for reason in passed[:5]:
            self.reading.warn(f"passed over: {reason}")

    def _checked(self, found: Iterable[Sequence[Any]], name: str) -> Iterator[Record]:
        for number, record in enumerate(found, 1):
            try:
                yield tuple(_plain(value, name) for value in record)
            except UnicodeEncodeError:
                problem = "holds bytes or half a character that are no Unicode text"
                raise InputError(f"{name}, record {number:,} {problem}.") from None

    def _read(self, file: File) -> Iterator[Sequence[Any]]:
        reader = formats.reader_of(file)
        if reader is parquet.read:
            yield from self._of_records(parquet.read_records(file), file.name)
        elif reader is samples.read:
            yield from self._of_records(samples.read_records(file, self.reading), file.name)
        elif reader is json.read:
            columnar = extension(file.label) not in (".jsonl", ".ndjson")
            keyed, values = json.read_values(file, self.reading, lambda keys: self._has_all([*keys]), columnar=columnar)
            yield from (self._of_records if keyed else self._of_rows)(values, file.name)
        elif reader is xlsx.read:
            yield from self._of_sheets(file)
        elif reader is delimited.read:
            yield from self._of_lines(file)
        else:
            raise NoCorpus(f"{file.name} is a format of translations, and has no named fields.")

    def _find(self, names: Sequence[str]) -> list[int | None]:
        def find(name: str) -> int | None:
            if (number := columns.asked(name, names)) is None and name.isdecimal() and 0 < int(name) <= len(names):
                return int(name) - 1
            return number

        return [next((number for number in map(find, one) if number is not None), None) for one in self._wanted]

    def _has_all(self, names: Sequence[str]) -> bool:
        return len(names) <= limits.COLUMNS and None not in self._find(names)

    def _choose(self, names: Sequence[str], place: str) -> list[int]:
        found = self._find(names[: limits.COLUMNS])
        if None in found:
            raise NoCorpus(
                f"{place} has no field {' or '.join(self._wanted[found.index(None)])}. It has "
                f"{columns.listed(names, range(len(names))) or 'none'}. Name what to read in {self._key}."
            )
        return [number for number in found if number is not None]

    def _of_records(self, found: Iterator[Mapping[Any, Any]], place: str) -> Iterator[Sequence[Any]]:
        flat = (records.flat(record, place) for record in found)
        sample = records.sample_of(flat)
        if not (names := list(dict.fromkeys(name for record in sample for name in record))):
            raise NoCorpus(f"{place} is empty.")
        if self._of_chat and not self._has_text(names, sample) and chat.holds_conversations(sample):
            self.reading.tell(f"{place} is read as chat or instruction data")
            standing = chat.standing_instruction(sample)
            for record in chain(sample, flat):
                yield from self._of_chat(chat.conversation(record, standing))
            return
        keys = [names[number] for number in self._choose(names, place)]
        for record in chain(sample, flat):
            if all(key in record for key in keys):
                yield [record[key] for key in keys]
            else:  # a key may change its case from one record to the next
                folded = {key.casefold(): value for key, value in record.items()}
                yield [record.get(key, folded.get(key.casefold())) for key in keys]

    def _has_text(self, names: Sequence[str], sample: Sequence[Mapping[str, Any]]) -> bool:
        """Tell whether the records have all the wanted fields, and most of them text in the first."""
        first, *others = self._find(names[: limits.COLUMNS])
        if first is None or None in others:
            return False
        filled = sum(bool(records.text(record.get(names[first])).strip()) for record in sample)
        return 2 * filled >= len(sample) or self.reading.first_edition

    def _header(self, rows: Sequence[Sequence[Any]]) -> int | None:
        """Return the index of the first row that names every field. A title may stand above it."""
        names = ([*map(records.text, row)] for row in rows[:TITLE_ROWS])
        return next((number for number, row in enumerate(names) if self._has_all(row)), None)

    def _of_rows(self, rows: Iterable[Sequence[Any]], place: str, *, ragged: bool = True) -> Iterator[Sequence[Any]]:
        """Yield each row's wanted cells.

        A table has a header, unless its columns are asked for by number or `data.header` says otherwise.
        """
        filled = ((number, row) for number, row in enumerate(rows, 1) if any(str(cell).strip() for cell in row))
        if not (head := list(islice(filled, TITLE_ROWS))):
            raise NoCorpus(f"{place} is empty.")
        sample = [row for _, row in head]
        if has_header := not self._numbered if self.reading.header is None else self.reading.header:
            if (start := self._header(sample)) is None:
                start = next((i for i, row in enumerate(sample) if sum(map(bool, row)) > 1), 0)
            names, head = [*map(records.text, sample[start])], head[start + 1 :]
        else:
            names = [str(number + 1) for number in range(max(map(len, sample)))]
        chosen = self._choose(names, place)
        for number, row in chain(head, filled):
            if not ragged and any(cell.strip() for cell in row[len(names) :]):
                raise InputError(
                    f"{place}, row {number:,} has {len(row)} cells where others have {len(names)}. "
                    "Quote text that holds the separator."
                )
            if not (has_header and row == names):  # concatenated files repeat the header
                yield [row[column] if column < len(row) else "" for column in chosen]

    def _of_sheets(self, file: File) -> Iterator[Sequence[Any]]:
        with xlsx.open_sheets(file) as sheets:
            problems = []
            for place, rows in sheets.values():
                try:
                    yield from self._of_rows(rows, place)
                except NoCorpus as problem:
                    problems.append(problem)
            if len(problems) == len(sheets):
                raise problems[0]

    def _of_lines(self, file: File) -> Iterator[Sequence[Any]]:
        is_table = extension(file.label) in _TABLES

        def is_header(rows: Sequence[Row]) -> bool:
            start = None if self._numbered else self._header(rows)
            return start is not None and (len(rows[start]) > 1 or len(self._wanted) > 1)

        def separator_of(lines: list[str]) -> str | None:
            if not is_table and self._has_all([TEXT]):  # prose has commas, and the word "text" between two of them
                first = lines[0].rstrip("\r").split("\t")
                return "\t" if len(first) > 1 and is_header([first]) else None
            if not any(map(str.strip, lines[:SAMPLE])):
                return "\t"
            return delimited.find_separator(lines, file, is_header) or ("\t" if is_table else None)

        separator, rows = delimited.read_rows(file, self.reading, separator_of)
        if separator:
            yield from self._of_rows(rows, file.name, ragged=delimited.is_ragged(separator))
        else:
            self.plain.add(file.name)
            chosen = self._choose([TEXT], f"{file.name}, which is plain text,")
            yield from ([line.removesuffix("\r")] * len(chosen) for (line,) in rows)


def _plain(value: Any, place: str, depth: int = 0) -> Any:
    """Return the value with every number and missing value in it turned into a string."""
    if depth > limits.NESTING:
        raise limits.exceeded(place, "the nesting", limits.NESTING, "levels")
    if isinstance(value, list):
        return [_plain(item, place, depth + 1) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item, place, depth + 1) for key, item in value.items()}
    if len(text := records.text(value)) > limits.RECORD:
        raise limits.exceeded(place, "a field", limits.RECORD, "characters")
    return text if text.isascii() else text.encode().decode()  # encoding refuses a lone surrogate
