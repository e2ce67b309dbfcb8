"""Build shards from a stream of examples, in bounded memory.

The stream is first spooled to the staging folder in chunks. To shuffle, each chunk is shuffled by itself, and each
shard takes a slice of every chunk and is shuffled again.
"""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from polyhead.data_pipeline.atomic import atomic_write, read_record, write_record
from polyhead.data_pipeline.config import SPLITS
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.kinds.base.streamed import Streamed, StreamedText
from polyhead.data_pipeline.prepare import coverage
from polyhead.data_pipeline.prepare.builder import ShardBuilder
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.shards import writer
from polyhead.data_pipeline.shards.manifest import Manifest
from polyhead.data_pipeline.vocab import Vocabulary

log = logging.getLogger(__name__)

CHUNK_BYTES = 16 << 20
_SAMPLE = 5000  # A given vocabulary is tried on this many texts from the start of the training data.
_RECORD, _VERSION = "spool.json", 1
_MOST_HELD_OUT, _ONE_IN = 1000, 20  # Without data.valid, one example in 20 is held out, up to 1,000.

Slice = tuple[str, int, int]  # A slice names a chunk's file, its first example, and the one after its last.


class _Spool(BaseModel):
    """The spool record lists the chunks in the staging folder, and keeps the metadata that they were made with."""

    facts: dict[str, Any]
    chunks: dict[str, list[Slice]]  # The keys are the splits.


class StreamBuilder(ShardBuilder[Streamed]):
    """This builder writes the shards of any kind of data that yields its own examples, such as documents or images."""

    activity = "packing"

    def digests(self, stored: Manifest | None) -> dict[str, Any]:
        self.config = self.config.in_edition_of(stored.origin if stored else None)
        return self.config.digests() | {"edition": self.config.edition}

    def announce(self, place: str) -> None:
        log.info("preparing %s in %s", self.config.unit, place)

    def partition(self) -> range:
        self._unknown: list[str] = []
        if self._given and isinstance(self.config, StreamedText):
            texts = list(islice(self.config.texts(), _SAMPLE))
            self._unknown = coverage.check(self._given, [("data.train", "source", texts, self.config.edition > 1)])
        folder, self._vocabulary = self._folder, self._staged_vocabulary()
        if not (folder / _RECORD).exists():
            write_record(folder / _RECORD, "spool", _VERSION, self._spool_all().model_dump())
        self._spool = _Spool.model_validate(read_record(folder / _RECORD, "spool", _VERSION))
        return range(len(self._spool.chunks["train"]))

    def _learn_vocabulary(self) -> Vocabulary:
        return self.config.learn_vocabulary()

    def _spool_all(self) -> _Spool:
        facts = self.config.facts()
        # The short splits are read first, so that their errors show at once.
        chunks = {s: list(self._spool_split(s, facts)) for s in reversed(SPLITS) if self.config.corpora(s)}
        if empty := next((split for split, slices in chunks.items() if not slices), None):
            raise InputError(f"data.{empty} holds no {self.config.unit}.")
        if "valid" not in chunks:
            chunks["train"], chunks["valid"] = self._hold_out(chunks["train"])
        return _Spool(facts=facts, chunks=chunks)

    def _spool_split(self, split: str, facts: dict[str, Any]) -> Iterator[Slice]:
        with progress(f"reading data.{split}", None, self.config.unit) as advance:
            for number, chunk in enumerate(_chunks(self.config.examples(split, self._vocabulary, facts))):
                if split == "train" and self.config.shuffled:
                    chunk = _shuffled(chunk, number)
                arrays = {name: field.tokens for name, field in chunk.fields.items()}
                arrays |= {name + writer.LENGTHS: field.offsets for name, field in chunk.fields.items()}
                with atomic_write(self._folder / f"{split}-{number}.chunk") as partial:
                    partial.write_bytes(save(arrays))
                advance(len(chunk))
                yield f"{split}-{number}.chunk", 0, len(chunk)

    def _hold_out(self, chunks: list[Slice]) -> tuple[list[Slice], list[Slice]]:
        """Split the training chunks into training and validation slices.

        Validation takes the end of every chunk if the data is shuffled, and otherwise the end of the stream.
        """
        stops = np.cumsum([0, *(stop for _, _, stop in chunks)])
        if (total := int(stops[-1])) < 2:
            raise InputError(f"data.train has fewer than two {self.config.unit}, so none can be held out.")
        wanted = min(_MOST_HELD_OUT, max(1, total // _ONE_IN))
        taken = stops * wanted // total if self.config.shuffled else np.maximum(stops - (total - wanted), 0)
        log.info("data.valid is not set, so %d %s of data.train are held out", wanted, self.config.unit)
        cuts = [(name, stop - n, stop) for (name, _, stop), n in zip(chunks, np.diff(taken).tolist(), strict=True)]
        return [(name, 0, cut) for name, cut, _ in cuts if cut], [cut for cut in cuts if cut[1] < cut[2]]

    def _read(self, name: str, start: int, stop: int) -> Examples:
        fields = {}
        with safe_open(self._folder / name, "numpy") as chunk:
            for field in sorted(key for key in list(chunk.keys()) if not key.endswith(writer.LENGTHS)):
                offsets = chunk.get_slice(field + writer.LENGTHS)[start : stop + 1]
                tokens = chunk.get_slice(field)
                tokens = tokens[int(offsets[0]) : int(offsets[-1])] if offsets[-1] > offsets[0] else tokens[:][:0]
                fields[field] = Field(tokens, np.diff(offsets))
        return Examples(fields)

    def _slices(self, number: int) -> list[Slice]:
        """Return the slices of the spooled chunks that make up one shard."""
        chunks = self._spool.chunks["train"]
        if not self.config.shuffled:
            return [chunks[number]]
        # Each shard gets the first part of one chunk, so none is empty.
        return [_part(chunk, (number + at) % len(chunks), len(chunks)) for at, chunk in enumerate(chunks)]

    def _size(self, number: int) -> int:
        return sum(stop - start for _, start, stop in self._slices(number))

    def _write_shard(self, number: int) -> None:
        examples = Examples.join([self._read(*part) for part in self._slices(number) if part[1] < part[2]])
        if self.config.shuffled:
            examples = _shuffled(examples, len(self._spool.chunks["train"]) + number)
        self._save_outcome(number, writer.write_shard(self._folder, "train", number, examples, self.config.pack_tokens))

    def finish(self, origin: dict[str, Any]) -> Manifest:
        config, folder = self.config, self._folder
        outcomes = map(self._load_outcome, range(len(self._spool.chunks["train"])))
        splits = {"train": writer.write_index(folder, "train", list(map(writer.WrittenShard.model_validate, outcomes)))}
        for split in filter(self._spool.chunks.__contains__, SPLITS[1:]):
            chunks = _chunks(self._read(*part) for part in self._spool.chunks[split])
            shards = [writer.write_shard(folder, split, n, c, config.pack_tokens) for n, c in enumerate(chunks)]
            splits[split] = writer.write_index(folder, split, shards)
        splits = {name: split.model_copy(update={"counted": config.counted}) for name, split in splits.items()}
        return self._manifest(
            self._vocabulary,
            splits,
            origin=origin,
            facts=self._spool.facts,
            generated=config.is_generated("train"),
            dropped={},
            unit=config.unit,
            warnings=self._unknown,
        )


def _chunks(stream: Iterable[Examples]) -> Iterator[Examples]:
    """Regroup the same examples into chunks of about `CHUNK_BYTES`."""
    held: list[Examples] = []
    size = 0
    for examples in filter(len, stream):
        each = sum(field.tokens.nbytes for field in examples.fields.values()) / len(examples) + 8
        for start, stop in pairwise([*range(0, len(examples), max(1, int(CHUNK_BYTES / each))), len(examples)]):
            held.append(examples.between(start, stop))
            if (size := size + int(each * (stop - start))) >= CHUNK_BYTES - each:
                yield Examples.join(held)
                held, size = [], 0
    if held:
        yield Examples.join(held)


def _part(chunk: Slice, part: int, parts: int) -> Slice:
    name, _, size = chunk
    return name, -(-size * part // parts), -(-size * (part + 1) // parts)


def _shuffled(examples: Examples, seed: int) -> Examples:
    return examples.take(np.random.default_rng(seed).permutation(len(examples)))
