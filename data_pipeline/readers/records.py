"""Turn records with keys into pairs, for the readers of JSON, Parquet and WebDataset samples."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers import chat, columns
from polyhead.data_pipeline.readers.orientation import Orientation
from polyhead.data_pipeline.readers.table import SAMPLE


def flat(record: Mapping[Any, Any], place: str, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Return the record with its nested keys joined by dots, as in `translation.en`."""
    if depth > limits.NESTING:
        raise limits.exceeded(place, "the nesting", limits.NESTING, "levels")
    values = {}
    for key, value in record.items():
        if isinstance(value, dict):
            values.update(flat(value, place, f"{prefix}{key}.", depth + 1))
        else:
            values[f"{prefix}{key}"] = value
    return values


def text(value: Any) -> str:
    """Return a field's value as a string. A list, such as a document's sentences, is joined with spaces."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list):
        return " ".join(text(item).strip() for item in value if not isinstance(item, list | dict))
    return "" if value is None or value != value else str(value)  # NaN is how pandas writes an empty cell


def _size(record: Mapping[str, Any]) -> int:
    sizes = (len(repr(v) if isinstance(v, list) and v and isinstance(v[0], dict) else text(v)) for v in record.values())
    return sum(size + 50 for size in sizes)


def sample_of(records: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    """Take the first few records, which decide what the keys are."""
    sample, size = [], 0
    for record in islice(records, SAMPLE):
        sample.append(record)
        if (size := size + _size(record)) > limits.LINE:
            break
    return sample


def pairs(records: Iterable[Mapping[Any, Any]], place: str, reading: ReadOptions) -> Iterator[Pair]:
    """Yield each record's source and target, under the keys that the first records suggest."""
    rest = (flat(record, place) for record in records)
    sample = sample_of(rest)
    # A key may change its case from one record to the next.
    names = list({name.casefold(): name for record in reversed(sample) for name in record}.values())[:1000]
    if not names:
        raise NoCorpus(f"{place} is empty.")
    is_settled = reading.columns or reading.first_edition or columns.name_both_sides(names, reading)
    if not is_settled and chat.holds_conversations(sample):
        yield from chat.pairs(sample, rest, place, reading)
        return
    if (
        len(sample) == 1
        and _size(sample[0]) <= limits.LINE
        and not reading.columns
        and None in columns.named(names, place, reading)
    ):
        raise NoCorpus(f"{place} holds one record, whose keys do not name {reading.languages}. {columns.ADVICE}")
    rows = [[text(record.get(name)) for name in names] for record in sample]
    keys = [names[i] for i in columns.choose(names, rows, place, reading)]
    by_row = None if reading.columns else columns.of_languages(names)
    orient = Orientation(place, reading)
    for record in chain(sample, rest):
        source, target = keys
        if source not in record or target not in record:
            own = list(record)
            found = columns.named(own, place, reading)
            source, target = (key if i is None or key in record else own[i] for key, i in zip(keys, found, strict=True))
            if source not in record and target not in record and not (reading.columns or reading.first_edition):
                reading.guessed.setdefault(place, f"is read by the keys of its first records, {keys[0]} and {keys[1]}")
        pair = text(record.get(source)), text(record.get(target))
        if by_row is None:
            yield pair
        elif turned := orient(pair, *(text(record.get(names[i])) for i in by_row)):
            yield turned
    orient.finish()
