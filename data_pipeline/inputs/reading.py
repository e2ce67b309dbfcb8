"""What a reader is told about a corpus, and what it has to tell the user."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.languages import Languages

log = logging.getLogger(__name__)

Pair = tuple[str, str]


class NoCorpus(InputError):
    """A sound file that holds no pairs of the two languages. Beside one that does, it is passed over."""


@dataclass(frozen=True)
class Reading:
    languages: Languages
    columns: tuple[str, str] | None = None
    header: bool | None = None
    quoted: bool | None = None
    encoding: str | None = None
    told: dict[str, int] = field(default_factory=dict)  # a corpus is read several times, and each thing is said once

    def tell(self, message: str, level: int = logging.INFO) -> None:
        if message not in self.told:
            self.told[message] = level
            log.log(level, "%s", message)

    def warn(self, message: str) -> None:
        self.tell(message, logging.WARNING)


@dataclass(frozen=True)
class Part:
    """The pairs of one file, or of two aligned ones."""

    name: str
    read: Callable[[], Iterator[Pair]]
