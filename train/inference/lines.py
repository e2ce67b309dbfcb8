"""This module defines the input lines and the results of text-to-text inference, and groups lines into windows."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from polyhead.data_pipeline.errors import InputError

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_WINDOW_LINES, _WINDOW_CHARACTERS = 2000, 1 << 19
_MAX_WARNINGS = 20  # of each kind
_NUMBER = re.compile("[0-9][0-9,]*")


@dataclass(frozen=True)
class Line:
    """A line is one input text, with an optional prefix and terms that its output must start with and contain."""

    number: int  # counts from 1; names the line in warnings, and seeds its samples
    text: str
    prefix: str = ""
    terms: Sequence[str] = ()


@dataclass(frozen=True)
class Translation:
    """A translation is one output text with its scores."""

    text: str
    log_probability: float  # the natural logarithm, for the whole text including EOS
    score: float  # the log-probability divided by the length penalty, which ranks an n-best list


@dataclass
class Answer:
    """An answer holds one line's translations, and the warnings that arose from that line."""

    line: Line
    translations: list[Translation] = field(default_factory=list)  # at least one, once the line is decoded
    warnings: list[str] = field(default_factory=list)
    refusal: str | None = None  # the limit that the line is past; its only translation is then empty


def windows(items: Iterable[Item | None], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Group the items into lists that are bounded in lines and in characters, so that memory stays bounded.

    A None signals that the input has paused, and closes the current window early.
    """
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


def log_warnings(
    answers: Iterable[Answer], name: Callable[[Line], str] = lambda line: f"line {line.number:,}"
) -> Iterator[Answer]:
    """Pass the answers through, logging the first warnings of each kind and counting the lines that have others.

    So a frequent kind cannot hide a rare one. Warnings that differ only in their numbers are of one kind.
    """
    seen, unlogged = Counter[str](), 0
    for answer in answers:
        hidden = False
        for warning in answer.warnings:
            seen[kind := _NUMBER.sub("", warning)] += 1
            if seen[kind] <= _MAX_WARNINGS:
                log.warning(f"{name(answer.line)} {warning}")
            else:
                hidden = True
        unlogged += hidden
        yield answer
    if unlogged:
        log.warning(f"{unlogged:,} more lines had warnings")


@contextmanager
def refusals_last(answers: Iterable[Answer]) -> Iterator[Iterator[Answer]]:
    """Give the block all answers, and only after it raise an InputError if a line was past a limit.

    A command thus writes its whole output, with every other line in its place, and still exits with a failure.
    """
    first, count = "", 0

    def noted() -> Iterator[Answer]:
        nonlocal first, count
        for answer in answers:
            if answer.refusal:
                first, count = first or f"line {answer.line.number:,} {answer.refusal}", count + 1
            yield answer

    yield noted()
    if count:
        raise refusal_error(first, count)


def refusal_error(first: str, count: int) -> InputError:
    """Return the error for `count` lines that are past a limit, of which the `first` is described."""
    others = f", as is that of {count - 1:,} more past a limit" * (count > 1)
    return InputError(f"{first}. Its line of output is empty{others}. Any other line was answered.")
