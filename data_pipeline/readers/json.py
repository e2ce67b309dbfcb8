"""Read JSON Lines, and JSON that is a list of records, an object around such a list, or an object of columns."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.decoding import chunks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers import chat, columns, records
from polyhead.data_pipeline.readers.table import Table

_SPACE = re.compile(r"(?:[\s\ufeff]+|```+[a-zA-Z]*)*+")  # JSON that was copied from a chat stands in a code fence
_FILLED = re.compile(r"[^\s\ufeff`]")
_LIST_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")
_LIST_OF_MESSAGES = re.compile(r'\[\s*\{\s*"(role|from|content|value)"\s*:')
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)  # a number stays as it was written
_IsRecord = Callable[[dict[str, Any]], bool]  # whether an object with a list is a record, and not a wrapper


class _TooLong(InputError):
    """Says that one JSON value exceeds the size limit. It may still be a wrapper whose list can be streamed."""


class _Scanner:
    """Parses JSON values one at a time from a sliding window on the text, so that memory stays bounded."""

    def __init__(self, file: File, reading: ReadOptions) -> None:
        self._name, self._chunks = file.name, chunks(file, reading)
        self._text, self._at, self._line = "", 0, 1

    def _extend(self) -> bool:
        """Drop what has been parsed, and at least double the rest. Return whether there was more text."""
        more, size = [], 0
        while size <= len(self._text) - self._at and (chunk := next(self._chunks, None)) is not None:
            more.append(chunk)
            size += len(chunk)
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return bool(more)

    def place(self, at: int | None = None) -> str:
        line = self._line + self._text.count("\n", 0, self._at if at is None else at)
        return f"{self._name}, line {line:,}"

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if len(self._text) - self._at > 1000 or not self._extend():
                return self._text[self._at : self._at + 1]

    def skip(self, mark: str, *, needed: bool = False) -> bool:
        """Consume `mark` if it comes next, and return whether it did."""
        found = self.peek() == mark
        if needed and not found:
            raise InputError(f"{self.place()}: the JSON is cut or malformed; {mark!r} is missing.")
        self._at += found
        return found

    def at_list_of_records(self) -> bool:
        return self.peek() == "[" and bool(_LIST_OF_RECORDS.match(self._text, self._at))

    def at_conversation(self) -> bool:
        """Return whether the next value is one conversation's list of messages, and so one record."""
        if not _LIST_OF_MESSAGES.match(self._text, self._at):
            return False
        try:
            return bool(chat.messages(self.value(advance=False), paired=False))
        except _TooLong:
            return False

    def is_last(self) -> bool:
        """Return whether only white space follows the next value, which must be within the size limit."""
        self.value(advance=False)
        size = _DECODER.raw_decode(self._text, self._at)[1] - self._at
        while not _FILLED.search(self._text, self._at + size):
            if len(self._text) - self._at > 2 * limits.RECORD or not self._extend():
                return True
        return False

    def value(self, *, advance: bool = True) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise limits.exceeded(self.place(), "the nesting", limits.NESTING, "levels") from None
            except json.JSONDecodeError as error:
                if error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20:
                    if len(self._text) - self._at > limits.RECORD:
                        raise _TooLong(
                            *limits.exceeded(self.place(), "a value", limits.RECORD, "characters").args
                        ) from None
                    if self._extend():
                        continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                raise InputError(f"{self.place(error.pos)}: the JSON is cut or malformed; {cause}.") from None
            self._at = end if advance else self._at
            return value

    def items(self) -> Iterator[Any]:
        self.skip("[", needed=True)
        while not self.skip("]"):
            yield self.value()
            if not self.skip(","):
                self.skip("]", needed=True)
                return

    def wrapped_items(self) -> Iterator[Any]:
        """Yield the items of the one list of records in an object."""
        start, found = self.place(), []
        self.skip("{", needed=True)
        while not self.skip("}"):
            key = self.value()
            self.skip(":", needed=True)
            if self.at_list_of_records():
                items = self.items()
                for first in items:
                    found.append(str(key)[:40])
                    if len(found) > 1:
                        raise InputError(
                            f"{start} has the lists {' and '.join(found)}. Save each in a file of its own."
                        )
                    yield from chain([first], items)
            else:
                self.value()
            self.skip(",")
        if not found:
            raise limits.exceeded(start, "a value", limits.RECORD, "characters")


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    def is_pair(record: dict[str, Any]) -> bool:
        texts = [key for key, value in record.items() if isinstance(value, str)]
        return None not in columns.named(texts, file.name, reading)

    keyed, values = read_values(file, reading, is_pair)
    if keyed:
        return records.pairs(values, file.name, reading)
    return iter(Table(([*map(records.text, row)] for row in values), file.name, reading))


def read_values(
    file: File, reading: ReadOptions, is_record: _IsRecord, *, columnar: bool = True
) -> tuple[bool, Iterator[Any]]:
    """Return whether the records are objects rather than lists, and the records.

    If `columnar`, a file's only object may be a table of columns.
    """
    values = _values(_Scanner(file, reading), file.name, is_record, columnar, not reading.first_edition)
    if not reading.first_edition:
        values = ({"messages": v} if isinstance(v, list) and chat.messages(v) else v for v in values)
    first = next(values, None)
    if not isinstance(first, dict | list):
        raise NoCorpus(f"{file.name} holds no JSON objects or lists.")

    def alike() -> Iterator[Any]:
        for number, value in enumerate(chain([first], values), 1):
            if type(value) is not type(first):
                raise InputError(f"{file.name}, record {number:,} is another kind of JSON value than the first.")
            yield value

    return isinstance(first, dict), alike()


def _values(scanner: _Scanner, name: str, is_record: _IsRecord, columnar: bool, chats: bool) -> Iterator[Any]:
    """Yield the file's records. Unless `chats`, a list of messages is taken for a list of records like any other."""
    if scanner.peek() == "{":
        if _is_wrapper(scanner, name, is_record, chats):
            yield from scanner.wrapped_items()
        else:
            first = scanner.value()
            is_whole = scanner.peek() or not columnar or (chats and _is_chat(first))
            yield from [first] if is_whole else _transposed(first, name)
    while scanner.peek():
        if scanner.at_list_of_records() and not (chats and scanner.at_conversation()):
            yield from scanner.items()
        elif not scanner.skip(","):
            yield scanner.value()


def _is_chat(record: dict[str, Any]) -> bool:
    """Return whether an object has messages with speakers, or a prompt. A list of prompts is a list of records."""
    has_speakers = any(chat.messages(value, paired=False) for value in record.values())
    return has_speakers or bool(chat.conversation({k: v for k, v in record.items() if isinstance(v, str)}))


def _is_wrapper(scanner: _Scanner, name: str, is_record: _IsRecord, chats: bool) -> bool:
    """Return whether the next object only wraps the list of records. The first of several objects is a record."""
    try:
        first = scanner.value(advance=False)
    except _TooLong:
        return True
    has_list = any(isinstance(v, list) and v and isinstance(v[0], dict | list) for v in first.values())
    if not has_list or is_record(records.flat(first, name)):
        return False
    return not chats or (scanner.is_last() and not _is_chat(first))


def _transposed(only: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return the records in a file's only object, which may hold columns: as lists, or keyed by row as in pandas."""
    values = list(only.values())
    if len(values) > 1 and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if not all(map(str.isdecimal, values[0])):
            return values if all(key[-1:].isdecimal() for key in only) else [only]
        values = [[value[row] for row in values[0]] for value in values]
    elif len(values) < 2 or not all(isinstance(value, list) for value in values):
        return [only]
    if len(set(map(len, values))) > 1:
        sizes = ", ".join(f"{key[:40]} {len(value):,}" for key, value in list(only.items())[:12])
        raise InputError(f"{name} has lists of unequal lengths, so they cannot be paired: {sizes}.")
    return [dict(zip(only, row, strict=True)) for row in zip(*values, strict=True)]
