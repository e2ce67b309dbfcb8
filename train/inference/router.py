"""Send each line to a direction of a multilingual model: the one that the caller chose, or that its own tag names."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from polyhead.data_pipeline.directions import Direction, Directions, LanguagePair, stated, target_of_tag
from polyhead.data_pipeline.errors import InputError

Result = TypeVar("Result")

_FIRST_WORD = re.compile(r">>\S+?<<|\S+")  # Marian's tags need no space after them.
_PROMPT = re.compile(r"translate [A-Z][\w ]{1,30} to [A-Z][\w ]{1,30}:")


@dataclass(frozen=True)
class Router:
    """A router knows a model's directions, its default languages, and the languages that a caller has asked for."""

    directions: Directions
    default: LanguagePair
    source: str | None = None
    target: str | None = None

    def toward(self, source: str | None, target: str | None) -> "Router":
        """Return a router for these languages. None leaves a side as it is."""
        return replace(self, source=source or self.source, target=target or self.target)

    @cached_property
    def chosen(self) -> Direction | None:
        """Return the direction of a line that has no tag, or None if such a line must be refused.

        A language that the model lacks is an `InputError`.
        """
        return self.directions.choose(self.source, self.target, self.default)

    @cached_property
    def _by_tag(self) -> dict[str, Direction]:
        """Map each tag to its direction. Where several share a tag, the one from the chosen source wins."""
        source = self.source or stated(self.default[0])
        listed = self.directions.listed
        preferred = self.directions.matching(source, None) if listed and not self.directions.codes else []
        return {one.tag: one for one in [*reversed(listed), *reversed(preferred)] if one.tag}

    def route(self, number: int, text: str) -> tuple[Direction, str]:
        """Return a line's direction, and its text without a tag that names it."""
        bare = text.removeprefix("\ufeff").lstrip()
        found = (_PROMPT if self.directions.marking == "prompt" else _FIRST_WORD).match(bare)
        tag = found[0] if found else ""
        if own := self._by_tag.get(tag):
            if self.target and self.chosen and self.chosen.tag != tag:
                raise InputError(f"line {number:,} starts with {tag}, but {self.chosen.name} was asked for.")
            return self.chosen if self.chosen and self.chosen.tag == tag else own, bare[len(tag) :]
        if self._by_tag and (target_of_tag(tag) or (tag and self.directions.marking == "prompt")):
            raise InputError(f"line {number:,} starts with {tag}, which the model lacks. {self.directions.describe()}.")
        if self.chosen is None:
            if not bare:
                return self._any(), text
            raise InputError(self._unsettled(f"nothing says which direction line {number:,} is for"))
        return self.chosen, text

    def each(
        self, numbered: Sequence[tuple[int, str]], work: Callable[[Direction, dict[int, str]], Sequence[Result]]
    ) -> list[Result]:
        """Call `work` with each direction's texts by their index, and return its results in the order of the lines."""
        groups = defaultdict[Direction, dict[int, str]](dict)
        for index, (number, text) in enumerate(numbered):
            direction, groups[direction][index] = self.route(number, text)
        found: dict[int, Result] = {}
        for direction, texts in groups.items():
            found.update(zip(texts, work(direction, texts), strict=True))
        return [found[index] for index in range(len(numbered))]

    def _any(self) -> Direction:
        code = next(iter(self.directions.codes), None)
        return Direction(source=code, target=code) if code else self.directions.listed[0]

    def _unsettled(self, problem: str) -> str:
        typed = ", or start each line with its tag" * (self.directions.marking == "tag")
        how = f"Give --from and --to (in Python, source_lang and target_lang){typed}"
        return f"{problem}. {how}. {self.directions.describe()}."
