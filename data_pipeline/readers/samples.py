"""Read a user's own WebDataset tar, in which a pair is `KEY.en.txt` and `KEY.de.txt`, or `KEY.json`."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import groupby, islice
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.archives import tar_entries
from polyhead.data_pipeline.inputs.decoding import guess_encoding, unicode_encoding
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.naming import is_note
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions
from polyhead.data_pipeline.readers import records

_LOOK_AT, _SMALL = 24, 1 << 16  # the members that are inspected, and the most bytes of a sample's member
_GUESS_FROM = 200  # members that are not ASCII
_WHOLE_CORPORA = ("tsv", "csv", "jsonl", "tmx", "xlf", "xliff", "xml", "sgm", "gz", "bz2", "xz", "zst", "zip")


def _split(name: str) -> tuple[str, str]:
    """Return a member's key and field. As in WebDataset, the key runs to the first dot of the file's name."""
    folder, _, base = name.rpartition("/")
    key, _, field = base.partition(".")
    return f"{folder}/{key}", field


def _members(archive: File, largest: int) -> Iterator[tuple[str, bytes | None]]:
    entries = ((entry.name.removeprefix("./"), content) for entry, content in tar_entries(archive, largest))
    return ((name, content) for name, content in entries if not name.startswith(".") and "/." not in name)


def is_webdataset(archive: File) -> bool:
    """Return whether a tar holds samples rather than whole corpora, whose members have many lines each."""
    single, others, keys = 0, 0, set()
    for name, content in islice(_members(archive, _SMALL), _LOOK_AT):
        if is_note(name):
            continue
        if content is None or name.lower().endswith(_WHOLE_CORPORA):
            return False
        keys.add(_split(name)[0])
        if name.endswith(".json"):
            one = content.lstrip().startswith(b"{") and b"\n{" not in content.strip() and b"[{" not in content
        else:
            one = b"\n" not in content.strip()
        single, others = single + one, others + (not one)
    return single > others and len(keys) > 1


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    return records.pairs(read_records(file, reading), file.name, reading)


def read_records(file: File, reading: ReadOptions) -> Iterator[dict[str, Any]]:
    """Yield each sample as a record, with a field for each of its members and each key of its `json` member."""

    def members() -> Iterator[tuple[str, bytes | None]]:
        return (member for member in _members(file, limits.LINE) if not is_note(member[0]))

    @cache
    def shared_encoding() -> str:
        """Guess from many members together, since one sentence says too little."""
        telling = (content for _, content in members() if content and not content.isascii())
        lines = (content.removesuffix(b"\n") + b"\n" for content in telling if len(content) <= _SMALL)
        return guess_encoding(b"".join(islice(lines, _GUESS_FROM)), file.name, reading)

    def text_of(content: bytes) -> str:
        try:
            return content.decode(unicode_encoding(content) or reading.encoding or "utf-8")
        except UnicodeError:
            return content.decode(reading.encoding or shared_encoding())

    for _, group in groupby(members(), lambda member: _split(member[0])[0]):
        sample: dict[str, Any] = {}
        for name, content in group:
            field, place = _split(name)[1], f"{file.name}/{name}"
            if content is None:
                raise limits.exceeded(place, "the member", limits.LINE, "bytes")
            try:
                text = text_of(content).removeprefix("\ufeff")
                value = json.loads(text) if field.endswith("json") else text
            except (ValueError, RecursionError) as error:
                raise InputError(f"{place} is damaged, or is no text: {error}.") from None
            sample |= value if field == "json" and isinstance(value, dict) else {field.removesuffix(".txt"): value}
        yield sample
