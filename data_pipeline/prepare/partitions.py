"""Shuffle and deduplicate a corpus in bounded memory.

Pairs are scattered to partition files by a hash of their text, so duplicates land in the same file. Each file is small
enough to be shuffled in memory.
"""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np
import xxhash

from polyhead.data_pipeline.inputs.reading import Pair

PAIRS_IN_PARTITION, BYTES_IN_PARTITION = 100_000, 32 << 20
BETWEEN = b"\xff"  # A record is one line: the source, this byte, which UTF-8 never uses, and the target.


def hashes(texts: list[bytes]) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))


def count_for(pairs: int, size: int) -> int:
    """Return the number of partitions for a corpus of `pairs` pairs and `size` bytes."""
    return max(1, -(-pairs // PAIRS_IN_PARTITION), -(-size // BYTES_IN_PARTITION))


def records(sources: list[bytes], targets: list[bytes], kept: np.ndarray, prefix: bytes) -> list[bytes]:
    """Return a record for each pair that the mask `kept` selects, with `prefix` before its source."""
    joined = compress(map(BETWEEN.join, zip(sources, targets, strict=True)), kept.tolist())
    return list(map(prefix.__add__, joined) if prefix else joined)


def sides(records: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Split records into their sources and their targets."""
    texts = BETWEEN.join(records).split(BETWEEN) if records else []
    return texts[::2], texts[1::2]


def pair(record: bytes) -> Pair:
    source, target = record.decode(errors="surrogateescape").split("\udcff")
    return source, target


def path_of(folder: Path, number: int) -> Path:
    return folder / f"{number}.partition"


def append(folder: Path, records: list[bytes], numbers: np.ndarray) -> None:
    """Append each record to the partition of its number. Only one file is open at a time, however many there are."""
    order = np.argsort(numbers, kind="stable")
    ordered = np.array(records, object)[order]
    present, starts = np.unique(numbers[order], return_index=True)
    for number, group in zip(present.tolist(), np.split(ordered, starts[1:]), strict=False):
        with path_of(folder, number).open("ab") as file:
            file.write(b"\n".join([*group.tolist(), b""]))


def size_of(folder: Path, number: int) -> int:
    try:
        return os.stat(path_of(folder, number)).st_size
    except FileNotFoundError:
        return 0


def shuffled(path: Path, unique: bool) -> tuple[list[bytes], int, Iterator[bytes]]:
    """Read a partition, and shuffle its records by sorting them by hash. If `unique` is set, drop duplicates.

    Return the records, the number of duplicates that were dropped, and the records that had duplicates.
    """
    counts: Counter[bytes] = Counter()
    found: list[bytes] = []
    with path.open("rb") as file:
        # The file is read in blocks, because one pair may repeat without bound.
        while data := file.read(1 << 22) + file.readline():
            (counts.update if unique else found.extend)(data.split(b"\n")[:-1])
    found = found or list(counts)
    repeated = [record for record, count in counts.items() if count > 1] if counts.total() > len(counts) else []
    return np.array(found, object)[np.argsort(hashes(found))].tolist(), counts.total() - len(counts), iter(repeated)
