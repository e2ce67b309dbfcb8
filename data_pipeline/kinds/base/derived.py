"""Derive source-target pairs from records, such as a document and its summaries, or a context and its reply.

The pairs go through translation's pipeline as text. There a tab separates a target's references and a context's turns,
so the tabs of the user's own text become spaces.
"""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, tee, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import xxhash
from pydantic import Field, model_validator

from polyhead.data_pipeline.config import GENERATED, Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import Place, locate
from polyhead.data_pipeline.inputs.reading import Part
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.readers import chat, formats, records, text
from polyhead.data_pipeline.readers.corpus import Corpus, PairBlock, blocks_of
from polyhead.data_pipeline.readers.fields import Fields, OfChat, Value
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.text.sentences import TAB, one_line

if TYPE_CHECKING:
    from polyhead.data_pipeline.examples import Examples
    from polyhead.data_pipeline.vocab import Vocabulary

Length = Annotated[int, Field(ge=8)]  # A length counts tokens, without the special tokens around a text.
Group = tuple[str, list[tuple[str, str]]]  # A group is a text and the pairs made from it, which stay in one split.

_COMPRESSED = r"(\.(gz|bz2|xz|zst))?"
_SIDES = (re.compile(rf"\.(src|source){_COMPRESSED}"), re.compile(rf"\.(tgt|trg|target|ref\d*){_COMPRESSED}"))


class Derived(PairData):
    """This is the base class of the kinds of data that derive their pairs from records. A subclass writes `groups`."""

    def groups(self, corpus: "DerivedCorpus") -> Iterator[Group]:
        """Yield each original text of the corpus, with the pairs that are made from it."""
        raise NotImplementedError

    def corpus(self, entry: Entry, split: str) -> "DerivedCorpus":
        return DerivedCorpus(self, entry, split)

    def sentences(self, sources: list[bytes], targets: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        return sources, first_references(targets)

    def encode(
        self, vocabulary: "Vocabulary", sources: list[bytes], targets: list[bytes], cut: Counter[str] | None = None
    ) -> "Examples":
        return super().encode(vocabulary, sources, first_references(targets))

    @model_validator(mode="after")
    def _has_no_tags(self) -> Self:
        if any(entry.tag for split in self.splits for entry in self.corpora(split)):
            raise ValueError(f"a corpus has a tag, which only translation takes, and not {self.kind}")
        return self


class Truncated(Derived):
    """This base class truncates long texts, where translation would drop them. A subclass also writes `fit`."""

    max_source_length: Length
    max_target_length: Length

    def fit(self, vocabulary: "Vocabulary", sources: list[str]) -> tuple[list[list[int]], list[bool]]:
        """Return each source's tokens, truncated to `max_source_length`, and whether each was truncated."""
        raise NotImplementedError

    def encode(
        self, vocabulary: "Vocabulary", sources: list[bytes], targets: list[bytes], cut: Counter[str] | None = None
    ) -> "Examples":
        from polyhead.data_pipeline.examples import Examples

        source, shortened = self.fit(vocabulary, [source.decode() for source in sources])
        whole = vocabulary.tokenize_field(first_references(targets), "target")
        if cut is not None:
            cut[f"sources were cut to data.max_source_length={self.max_source_length} tokens"] += sum(shortened)
            long = int((whole.lengths > self.max_target_length).sum())
            cut[f"targets were cut to data.max_target_length={self.max_target_length} tokens"] += long
        bare = Examples.of(source=source, target=[row[: self.max_target_length] for row in whole.tolist()])
        return Examples({side: vocabulary.frame(field, side) for side, field in bare.fields.items()})


def first_references(targets: list[bytes]) -> list[bytes]:
    """Return each target's first reference. Training and the loss use only that, and the other metrics use all."""
    return [target.partition(TAB.encode())[0] for target in targets]


class DerivedCorpus(Corpus):
    """This corpus hands its records to a `Derived` kind, and yields the pairs that the kind makes of them."""

    def __init__(self, kind: Derived, entry: Entry, split: str) -> None:
        self._kind = kind
        super().__init__(entry, split, kind.cache, kind.edition)

    def _locate(self) -> list[Place]:
        entry = self.entry
        if entry.path == GENERATED:
            return []
        if entry.path is None:
            return [locate(str(name), None, self._cache) for name in (entry.source, entry.target)]
        return _of_prefix(os.path.expanduser(entry.path)) or [locate(entry.path, None, self._cache)]

    @property
    def is_aligned(self) -> bool:
        return False

    @property
    def has_sides(self) -> bool:
        """Tell whether the corpus is a file of sources and files of references, with one text on each line."""
        return len(self._places) == 2

    def generated(self) -> list[str] | None:
        """Return English sentences to make examples from, or None unless the entry asks for generated data."""
        return [source for source, _ in generate()[self._split]] if self.entry.path == GENERATED else None

    def fields(self, wanted: Sequence[str | Sequence[str]], key: str, of_chat: OfChat | None = None) -> Fields:
        """Return a reader of the `wanted` fields of each record. `key` is the config key that chooses them."""
        if self.has_sides:
            raise InputError(f"data.{self._split} names a source and a target, and {self._kind.kind} are one file.")
        fields = Fields(self.entry, wanted, self._split, self._cache, key, of_chat)
        fields.reading = replace(fields.reading, told=self.reading.told, languages=self.languages)
        return fields

    def referenced(self, sources: Sequence[str], targets: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Yield each source with its references.

        They come from line-aligned files, or else from the fields in `data.columns`, or else from the fields that have
        one of the names in `sources` and in `targets`, or else from the prompts and answers of chat data.
        """
        rows: Iterator[Sequence[Value]] = self._lines()
        if not self.has_sides:
            of_chat = None if self.entry.columns else chat.exchanges
            rows = iter(self.fields(self.entry.columns or (sources, targets), "data.columns", of_chat))
        for source, target in rows:
            references = map(records.text, target if isinstance(target, list) else [target])
            yield one_line(records.text(source)), list(filter(None, map(one_line, references)))

    def _lines(self) -> Iterator[tuple[str, list[str]]]:
        sources, references = (formats.opened(place, None) for place in self._places)
        if len(sources) != 1:
            raise InputError(f"the source of data.{self._split} names {len(sources):,} files. List each on its own.")
        # Each reader checks its own count of lines, and one may end in more blank lines than another.
        for pairs in zip_longest(
            *(text.read(sources[0], file, self.reading) for file in references), fillvalue=("", "")
        ):
            yield pairs[0][0], [reference for _, reference in pairs]

    def blocks(self) -> Iterator[PairBlock]:
        """Yield blocks of pairs, each pair keyed by a hash of its group's text, so that a group stays in one split."""
        keyed = (
            (key, pair)
            for origin, pairs in self._kind.groups(self)
            for key in [xxhash.xxh3_128_digest(origin.encode())]
            for pair in pairs
        )
        keys, pairs = tee(keyed)
        for block in blocks_of(Part(self.name, partial(iter, (pair for _, pair in pairs)))):
            yield replace(block, keys=[key for key, _ in islice(keys, len(block))])


def _of_prefix(prefix: str) -> list[Place] | None:
    """Find PREFIX.src with PREFIX.ref0, PREFIX.ref1 and so on, or PREFIX.source with PREFIX.target, or return None."""
    beside = [] if os.path.exists(prefix) else sorted(glob.glob(f"{glob.escape(prefix)}.*"))
    sides = [[name for name in beside if side.fullmatch(name, len(prefix))] for side in _SIDES]
    return [Place([File.at(Path(name)) for name in names]) for names in sides] if all(sides) else None
