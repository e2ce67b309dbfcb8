"""Shuffling in bounded memory: pairs are scattered to files by a hash of their text, so duplicates meet too."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from polyhead.data_pipeline.corpus import Pair

PAIRS_IN_PARTITION = 200_000


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _lines(pair: Pair) -> str:
    return f"{pair[0]}\n{pair[1]}\n"


def scatter(pairs: Iterable[Pair], at_most: int, folder: Path) -> list[Path]:
    """Each file is a random sample of the pairs. `at_most` bounds their number, and so sets that of the files."""
    paths = [folder / f"{number}.partition" for number in range(-(-at_most // PAIRS_IN_PARTITION))]
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("w", encoding="utf-8", newline="\n")) for path in paths]
        for lines in map(_lines, pairs):
            files[text_hash(lines) % len(files)].write(lines)
    return paths


def stream(path: Path) -> Iterator[Pair]:
    with path.open(encoding="utf-8", newline="\n") as file:
        for source in file:
            yield source[:-1], next(file)[:-1]


def shuffled(path: Path) -> list[Pair]:
    return sorted(stream(path), key=lambda pair: text_hash(_lines(pair)))
