"""Lines of input, as the translator takes them: numbered, and a window at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_WINDOW_LINES, _WINDOW_CHARACTERS = 2000, 1 << 19
_MOST_WARNINGS = 20


@dataclass(frozen=True)
class Line:
    number: int  # from 1; it names the line in warnings, and seeds its samples
    text: str
    prefix: str = ""
    terms: Sequence[str] = ()


@dataclass(frozen=True)
class Translation:
    text: str
    log_probability: float  # natural, of the whole text and its end mark
    score: float  # the log-probability over the length penalty; lists are ranked by it


@dataclass
class Answer:
    line: Line
    translations: list[Translation] = field(default_factory=list)  # at least one
    warnings: list[str] = field(default_factory=list)


def windows(items: Iterable[Item | None], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Runs that are bounded in lines and in characters. A None says that the input has paused, and closes a run."""
    window: list[Item] = []
    characters = 0
    for item in items:
        if item is not None:
            window.append(item)
            characters += size(item)
        if window and (item is None or len(window) >= _WINDOW_LINES or characters >= _WINDOW_CHARACTERS):
            yield window
            window, characters = [], 0
    if window:
        yield window


def warned(answers: Iterable[Answer]) -> Iterator[Answer]:
    """Log the warnings of the first lines that have any, and count the rest."""
    count = 0
    for answer in answers:
        count += bool(answer.warnings)
        for warning in answer.warnings if count <= _MOST_WARNINGS else ():
            log.warning(f"line {answer.line.number:,} {warning}")
        yield answer
    if count > _MOST_WARNINGS:
        log.warning(f"{count - _MOST_WARNINGS:,} more lines had warnings")
