"""Find the pairs of each direction of `data.directions`, in whichever corpora hold both of its languages."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from polyhead.data_pipeline.config import NAMED, Entry
from polyhead.data_pipeline.directions import LanguagePair, closest
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.reading import NoCorpus
from polyhead.data_pipeline.readers.corpus import Corpus

log = logging.getLogger(__name__)


def corpora_of(entries: Sequence[Entry], directions: Sequence[LanguagePair], split: str, cache: Path) -> list[Corpus]:
    """Return a corpus for each direction and each entry that holds its languages, ordered by direction.

    An entry that holds no direction is refused, and so is a direction without training pairs.
    """
    reasons: dict[int, InputError] = {}
    found: list[Corpus] = []
    used = set[int]()
    for direction in directions:
        before = len(found)
        for number, entry in enumerate(entries):
            try:
                found.append(_holding(entry, direction, split, cache))
                used.add(number)
            except NoCorpus as reason:
                reasons.setdefault(number, reason)
                last = reason
        if entries and len(found) == before and split == "train":
            raise InputError(f"no corpus of data.train holds both {direction[0]} and {direction[1]}: {last}")
    for number in sorted(reasons.keys() - used):
        raise InputError(f"a corpus of data.{split} holds none of data.directions: {reasons[number]}")
    read = " ".join(part.name for corpus in found if corpus.entry.path not in NAMED for part in corpus.parts)
    if unread := sorted({str(path) for corpus in found for path in corpus.paths if str(path) not in read}):
        log.info("no direction of data.%s reads %s", split, ", ".join(unread[:5]) + ", ..." * (len(unread) > 5))
    return found


def _holding(entry: Entry, direction: LanguagePair, split: str, cache: Path) -> Corpus:
    """Return the entry's pairs in this direction, or raise `NoCorpus` if it lacks one of the languages."""
    reason = NoCorpus(f"{entry.path or entry.source} is from {entry.source_lang} to {entry.target_lang}.")
    for reverse, (source, target) in _ways(entry, direction):
        try:
            way = {"source_lang": source, "target_lang": target, "reverse": reverse}
            corpus = Corpus(entry.model_copy(update=way), split, cache)
        except InputError as error:
            if entry.source_lang:
                raise
            reason = NoCorpus(str(error))
            continue
        corpus.direction = direction
        if not entry.source_lang and entry.path not in NAMED:
            corpus.take_only_stated()
        return corpus
    raise reason


def _ways(entry: Entry, direction: LanguagePair) -> Iterator[tuple[bool, LanguagePair]]:
    """Yield the ways to read an entry for a direction: whether to reverse it, and the languages of its sides."""
    if not (entry.source_lang and entry.target_lang):
        yield False, direction
        if entry.path in NAMED:
            yield True, (direction[1], direction[0])
        return
    own = entry.source_lang, entry.target_lang
    if (sides := tuple(closest(language, own) for language in direction)) in (own, own[::-1]):
        yield sides != own, own
