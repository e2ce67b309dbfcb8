"""Read plain text: a pair of line-aligned files, or the lines of one file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.decoding import line_blocks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions


def read(source: File, target: File, reading: ReadOptions) -> Iterator[Pair]:
    try:
        yield from zip(*(chain.from_iterable(line_blocks(file, reading)) for file in (source, target)), strict=True)
    except ValueError:
        (sources, last_source), (targets, last_target) = _count(source, reading), _count(target, reading)
        if last_source != last_target:  # else one file merely ends in more blank lines
            raise InputError(
                f"{source.name} has {sources:,} lines and {target.name} has {targets:,}, so they cannot be paired. "
                "Nothing was written."
            ) from None


def _count(file: File, reading: ReadOptions) -> tuple[int, int]:
    """Return the number of lines, and the number of the last line that is not blank."""
    count = last = 0
    for lines in line_blocks(file, reading):
        last = next((count + number for number in range(len(lines), 0, -1) if lines[number - 1].strip()), last)
        count += len(lines)
    return count, last


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file, compressed or not, without a BOM or the white space at their ends."""
    return map(str.strip, chain.from_iterable(line_blocks(File.at(path))))
