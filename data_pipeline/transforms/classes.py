"""Find the classes of a classification dataset, and map their names to ids."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from polyhead.data_pipeline.errors import InputError

log = logging.getLogger(__name__)


def tidy(name: str) -> str:
    """Put a class name on one line of valid Unicode, so that it can stand in a table."""
    return " ".join(name.encode(errors="replace").decode().split())


def find_classes(labels: Iterable[str]) -> list[str]:
    """Return the distinct training labels in natural order, in which 9 comes before 10."""
    counts = Counter(map(tidy, labels))
    classes = sorted(counts, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
    if len(classes) < 2:
        raise InputError(f"data.train needs two classes or more, and has {listed(classes) or 'none'}.")
    if len(classes) > max(10, counts.total() / 2):
        log.warning(f"data.train has {len(classes):,} classes for {counts.total():,} examples: {listed(classes)}")
    folded = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if folded[name.casefold()] > 1]:
        log.warning("these count as different classes: %s", listed(alike))
    return classes


def listed(classes: Sequence[str]) -> str:
    """Quote the first few class names, for a message."""
    return ", ".join(repr(name[:40]) for name in classes[:8]) + ", ..." * (len(classes) > 8)


class Numbering:
    """A numbering maps a label to its class id, and refuses a label that the training set lacks."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(classes)}

    def __call__(self, label: str, place: str) -> int:
        if (number := self._numbers.get(tidy(label))) is None:
            raise InputError(
                f"{place} is of the class {listed([label])}, which data.train lacks. "
                f"It has {listed(list(self._numbers))}."
            )
        return number
