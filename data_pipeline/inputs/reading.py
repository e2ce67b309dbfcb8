"""Define the types that all readers share: their options, their result, and the error for a file without pairs."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.text.languages import Languages

log = logging.getLogger(__name__)

Pair = tuple[str, str]


class NoCorpus(InputError):
    """Says that a sound file holds no pairs of the two languages. Beside one that does, the file is skipped."""


class OtherLanguage(NoCorpus):
    """Says that a file's place shows it to be for another language. It is skipped without a warning."""


def describe_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {rule}" for rule, count in counts.items()) or "none"


def nothing_translated(name: str, left_out: Counter[str]) -> NoCorpus:
    """Return the error for a file of which every unit, if it has any, was left out."""
    return NoCorpus(f"{name} has no finished translation" + (f": {describe_counts(left_out)}." if left_out else "."))


@dataclass(frozen=True)
class ReadOptions:
    """Holds the user's settings for reading a corpus, and logs each message about it only once.

    A setting that is None is detected from the file.
    """

    languages: Languages = field(default_factory=lambda: Languages("und", "und"))
    columns: tuple[str, str] | None = None
    header: bool | None = None
    quoted: bool | None = None
    encoding: str | None = None
    keep_tags: bool = False
    declared: str | None = None  # the encoding that the file names itself, which counts if it is not UTF-8
    only_stated: bool = False  # whether a file counts only if it names both languages, as for `data.directions`
    quiet: bool = False  # whether messages are only recorded, as when a file is merely tried
    told: dict[str, int] = field(default_factory=dict)  # a corpus is read several times, and each thing is said once
    # Readers report through these two, by the file's name: what they guessed, and how many units they left out and why.
    guessed: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, Counter[str]] = field(default_factory=dict)
    inline: dict[str, Counter[str]] = field(default_factory=dict)  # the inline tags and placeholders of the sources
    stated: set[str] = field(default_factory=set)  # the tags of the wanted languages that the file has shown so far
    all_stated: Callable[[], set[str]] = set  # reads the whole file to return all those tags

    @property
    def first_edition(self) -> bool:
        """Tell whether to read as `first_edition.py` describes."""
        return self.languages.first_edition

    def apart(self) -> "ReadOptions":
        """Return the same settings for a reading that logs nothing and leaves no trace in these."""
        return replace(self, quiet=True, told={}, guessed={}, left_out={}, inline={}, stated=set())

    def tell(self, message: str, level: int = logging.INFO) -> None:
        if message not in self.told:
            self.told[message] = level
            if not self.quiet:
                log.log(level, "%s", message)

    def warn(self, message: str) -> None:
        self.tell(message, logging.WARNING)


@dataclass(frozen=True)
class Part:
    """Reads the pairs of one file, or of two aligned files, afresh at each call of `read`."""

    name: str
    read: Callable[[], Iterator[Pair]]
    # A format that may hold several references yields each source with all of them here.
    references: Callable[[], Iterator[tuple[str, list[str]]]] | None = None

    def reversed(self) -> "Part":
        """Return the part with its targets as sources, and its sources as targets."""
        return Part(self.name, lambda: ((target, source) for source, target in self.read()))
