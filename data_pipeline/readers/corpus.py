"""Read the parallel corpus that an entry of the config names, as blocks of sentence pairs."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import xxhash

from polyhead.data_pipeline.config import EDITION, GENERATED, NAMED, Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits, named
from polyhead.data_pipeline.inputs.decoding import is_encoding
from polyhead.data_pipeline.inputs.download import download, place_of
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.first_edition import FirstEditionLanguages
from polyhead.data_pipeline.inputs.locate import Place, locate
from polyhead.data_pipeline.inputs.reading import Pair, Part, ReadOptions, describe_counts
from polyhead.data_pipeline.inputs.remote import shown
from polyhead.data_pipeline.readers import inline, parts
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.text.languages import Languages, primary

BLOCK_PAIRS, _BLOCK_BYTES = 10_000, 4 << 20
_HANDFUL = 50  # pairs that are read between checks of a block's size


@dataclass(frozen=True)
class PairBlock:
    """Holds consecutive pairs of one part as UTF-8, without white space at their ends or line feeds within."""

    part: str
    first: int  # the number of its first pair in the part, from 0
    texts: list[bytes]  # a source, its target, the next source
    keys: list[bytes] | None = None

    def __len__(self) -> int:
        return len(self.texts) // 2

    @cached_property
    def sources(self) -> list[bytes]:
        return self.texts[::2]

    @cached_property
    def targets(self) -> list[bytes]:
        return self.texts[1::2]

    @property
    def groups(self) -> list[bytes]:
        """Return a key for each pair, by default its source. Pairs with equal keys must share a split."""
        return self.sources if self.keys is None else self.keys

    @cached_property
    def sizes(self) -> np.ndarray:
        """Return the texts' lengths in bytes, as [pairs, 2]."""
        return np.fromiter(map(len, self.texts), np.int64, len(self.texts)).reshape(-1, 2)

    @cached_property
    def complete(self) -> np.ndarray:
        """Return a mask of the pairs in which neither side is empty."""
        return (self.sizes[:, 0] > 0) & (self.sizes[:, 1] > 0)

    def pair(self, index: int) -> Pair:
        return self.texts[2 * index].decode(), self.texts[2 * index + 1].decode()


class Corpus:
    """Reads the sentence pairs of one entry of `data.train`, `data.valid` or `data.test`.

    The constructor locates the files, but downloads no named data set and opens nothing.
    """

    def __init__(self, entry: Entry, split: str, cache: Path, edition: int = EDITION) -> None:
        self.entry, self._split, self._cache = entry, split, cache
        matching = FirstEditionLanguages if edition == 1 else Languages
        self.languages = matching(str(entry.source_lang), str(entry.target_lang))
        self.direction = self.languages.source, self.languages.target  # `data.directions` may spell them otherwise.
        self.prefix = f"{entry.tag} " if entry.tag else ""  # goes before each source
        if entry.encoding and not is_encoding(entry.encoding):
            raise InputError(f"data.encoding={entry.encoding} is unknown. Examples are cp1252, utf-16 and gb18030.")
        self.reading = ReadOptions(
            self.languages, entry.columns, entry.header, entry.quoted, entry.encoding, bool(entry.keep_tags)
        )
        self._holdings: list[named.Holding] = []
        self._places = self._locate()
        if entry.reverse:
            self.direction = self.direction[1], self.direction[0]
            self.languages = matching(*self.direction)

    def unreversed(self) -> "Corpus":
        """Return this corpus with the sides that its files give it."""
        if not self.entry.reverse:
            return self
        return Corpus(self.entry.model_copy(update={"reverse": False}), self._split, self._cache)

    def _locate(self) -> list[Place]:
        entry = self.entry
        if entry.path == GENERATED:
            if (primary(self.languages.source), primary(self.languages.target)) != ("en", "de"):
                raise InputError(
                    "the generated corpus is en to de. For other languages, set data.train to your own files."
                )
        elif entry.path in NAMED:
            self._holdings = named.holdings(entry.path, self._split, self.languages)
        elif entry.path:
            return [locate(entry.path, self.languages, self._cache)]
        else:
            return [locate(str(name), None, self._cache) for name in (entry.source, entry.target)]
        return []

    @property
    def is_aligned(self) -> bool:
        """Return whether the sides are translations that somebody paired, and so may be misaligned."""
        return self.entry.path != GENERATED and not self.entry.synthetic

    @property
    def name(self) -> str:
        return shown(str(self.entry.path or self.entry.source))

    @property
    def paths(self) -> list[Path]:
        """Return the corpus's files on this machine, apart from those of a named data set."""
        return [file.path for place in self._places for file in place.files if file.path]

    @property
    def is_at_hand(self) -> bool:
        """Return whether the corpus can be read without downloading a named data set."""
        return all(os.path.exists(place_of(f.url, self._cache)) for holding in self._holdings for f in holding.files)

    def fingerprint(self, *, weighted: bool = True) -> str:
        """Return a hash of the files' bytes and read options, which is far quicker than a digest of the text.

        If `weighted`, it also covers the entry's weight and tag.
        """
        entry = self.entry if weighted else self.entry.model_copy(update={"weight": None, "tag": None})
        digest = xxhash.xxh3_128(f"{entry!r} {self._holdings}".encode(errors="replace"))
        digest.update(b"with tags" * bool(entry.keep_tags))
        digest.update(b"reversed" * bool(entry.reverse) + b"synthetic" * bool(entry.synthetic))
        if self.entry.path == GENERATED:
            digest.update(repr(generate()[self._split]).encode())
        for file in (file for place in self._places for file in place.files):
            digest.update(f"\0{file.label}\0{file.stored}\0".encode(errors="replace"))
            file.hash_into(digest)
        return digest.hexdigest()

    def take_only_stated(self) -> None:
        """Read only the files that name both languages, and raise `NoCorpus` if there are none."""
        self.reading = replace(self.reading, only_stated=True)
        self.parts = self._parts()

    @cached_property
    def parts(self) -> list[Part]:
        return self._parts()

    def _parts(self) -> list[Part]:
        return [part.reversed() if self.entry.reverse else part for part in self._stored_parts()]

    def _stored_parts(self) -> list[Part]:
        if self.entry.path == GENERATED:
            return [Part(GENERATED, generate()[self._split].__iter__)]
        if self.entry.path is None:
            return parts.listed_parts(self._places[0], self._places[1], self.reading)
        fetched = [
            Place(
                [File.at(download(file.url, self._cache, file.md5), file.url) for file in holding.files], holding.inside
            )
            for holding in self._holdings
        ]
        return [part for place in fetched or self._places for part in parts.parts(place, self._split, self.reading)]

    def blocks(self) -> Iterator[PairBlock]:
        for part in self.parts:
            yield from blocks_of(part)
        self._report()

    @property
    def left_out(self) -> Counter[str]:
        """Count the units that reading has left out, such as unfinished translations, by the reason."""
        return sum(self.reading.left_out.values(), Counter())

    def _report(self) -> None:
        if met := sum(self.reading.inline.values(), Counter()):
            kept = {name: count for name, count in met.items() if name != inline.TAGS or self.reading.keep_tags}
            said = [f"kept {describe_counts(kept)}"] * bool(kept)
            if inline.TAGS in met.keys() - kept:
                said.append(f"took out {met[inline.TAGS]:,} {inline.TAGS}, which data.keep_tags=true keeps")
            self.reading.tell(f"{self.name}: {'; '.join(said)}.")
        if self.left_out:
            # The summary of the training data counts them too, among the dropped pairs.
            say = self.reading.tell if self._split == "train" else self.reading.warn
            say(f"{self.name}: left out {describe_counts(self.left_out)}.")

    def with_references(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each source with all its references, of which only WMT's formats hold several. The tag is left out."""
        for part in self.parts:
            if part.references:
                yield from ((_on_one_line(s), [*map(_on_one_line, texts)]) for s, texts in part.references())
            else:
                pairs = (block.pair(index) for block in blocks_of(part) for index in range(len(block)))
                yield from ((source, [target]) for source, target in pairs)
        self._report()

    def __iter__(self) -> Iterator[Pair]:
        """Yield the pairs, without the entry's tag."""
        return (block.pair(index) for block in self.blocks() for index in range(len(block)))


def blocks_of(part: Part) -> Iterator[PairBlock]:
    """Yield a part's pairs in blocks of bounded size."""
    pairs, first, size = part.read(), 0, 0
    texts: list[bytes] = []
    while handful := list(map(str.strip, chain.from_iterable(islice(pairs, _HANDFUL)))):
        encoded, length = _encoded(handful, part.name, first + len(texts) // 2)
        texts += encoded
        size += length
        if len(texts) >= 2 * BLOCK_PAIRS or size >= _BLOCK_BYTES:
            yield PairBlock(part.name, first, texts)
            first, texts, size = first + len(texts) // 2, [], 0
    if texts:
        yield PairBlock(part.name, first, texts)


def _encoded(texts: list[str], name: str, first: int) -> tuple[list[bytes], int]:
    """Return the texts as UTF-8 with spaces for their line feeds, and the bytes that they take as lines of a file."""
    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError as error:
        number = first + next(i for i, text in enumerate(texts) if error.object[error.start] in text) // 2 + 1
        raise InputError(f"{name}, pair {number:,} holds bytes or half a character that are no Unicode text.") from None
    joined = b" ".join(encoded)
    if len(joined) > limits.LINE and len(longest := max(texts, key=len)) > limits.LINE:
        raise limits.exceeded(
            f"{name}, pair {first + texts.index(longest) // 2 + 1:,}", "a side", limits.LINE, "characters"
        )
    if b"\n" in joined:
        return _encoded(list(map(_on_one_line, texts)), name, first)
    return encoded, len(joined)


def _on_one_line(text: str) -> str:
    return " ".join(filter(None, map(str.strip, text.split("\n"))))
