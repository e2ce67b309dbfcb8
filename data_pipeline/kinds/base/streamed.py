"""This module holds the base classes of every kind of data that is not pairs, such as documents and images."""

import logging
from collections.abc import Iterator, Mapping
from os.path import commonprefix
from typing import Any, ClassVar, Self

import xxhash
from pydantic import model_validator

from polyhead.data_pipeline.config import GENERATED, SPLITS, Data, TextData
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.inputs import naming
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import Place, locate
from polyhead.data_pipeline.readers import formats
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import learn
from polyhead.data_pipeline.vocab.vocabulary import NoVocabulary

log = logging.getLogger(__name__)

_SAMPLE_BYTES = 400  # The vocabulary's sample may take this many bytes for each sentence of data.vocab_sample.


class Streamed(Data):
    """A streamed kind of data turns its files into a stream of examples itself.

    A subclass writes `examples`. Shuffling, holding out a validation set, packing, locking and uploading are done for
    it.
    """

    shuffled: ClassVar[bool] = True  # If this is false, the packs keep the order of the stream.

    def examples(self, split: str, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[Examples]:
        """Yield a split's examples in chunks of any size that fits in memory. Every call must yield the same."""
        raise NotImplementedError

    @classmethod
    def show(cls, examples: Examples, vocabulary: Vocabulary, facts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield each example as a JSON object, for `polyhead inspect --pairs`."""
        fields = {name: field.tolist() for name, field in examples.fields.items()}
        return (dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True))

    def learn_vocabulary(self) -> Vocabulary:
        return NoVocabulary()

    def is_generated(self, split: str) -> bool:
        return any(entry.path == GENERATED for entry in self.corpora(split))

    def is_note(self, name: str) -> bool:
        """Tell whether a file in a folder or an archive is not part of the data, such as a README."""
        return naming.is_note(name)

    def files(self, split: str) -> list[list[File]]:
        """List the files of each of the split's entries, with folders, glob patterns and archives expanded."""
        return [formats.opened(place, None, self.is_note) for place in self._places(split)]

    def digests(self) -> dict[str, str | None]:
        """Return a digest of each split's files, or None for a split that is not set.

        It covers their bytes and their paths below the folder that they share, because a path may give a class.
        """
        found: dict[str, str | None] = dict.fromkeys(SPLITS)
        for split in filter(self.corpora, SPLITS):
            layouts = [entry.model_dump(exclude={"path"}, exclude_none=True) for entry in self.corpora(split)]
            digest = xxhash.xxh3_128(f"{self.is_generated(split)} {layouts}".encode())
            for place in self._places(split):
                shared = commonprefix([file.label for file in place.files]).rpartition("/")[0]
                for file in place.files:
                    name = file.label.removeprefix(shared) if len(place.files) > 1 else place.inside
                    digest.update(f"\0{name}\0{file.stored}\0".encode(errors="replace"))
                    file.hash_into(digest)
            found[split] = digest.hexdigest()
        return found

    def _places(self, split: str) -> list[Place]:
        paths = [str(entry.path) for entry in self.corpora(split) if entry.path != GENERATED]
        return [locate(path, None, self.cache, self.is_note) for path in paths]

    @model_validator(mode="after")
    def _entries_are_paths(self) -> Self:
        for split in SPLITS:
            for entry in self.corpora(split):
                if other := entry.model_dump(exclude_none=True).keys() - {"path", "header", "quoted", "encoding"}:
                    raise ValueError(f"in data.{split}: {min(other)} has no meaning for {self.kind}")
                if not entry.path:
                    raise ValueError(f"a corpus of data.{split} needs a path")
        return self


class StreamedText(Streamed, TextData):
    """This is the base class of the streamed kinds that need a vocabulary. A subclass also writes `texts`."""

    def texts(self) -> Iterator[str]:
        """Yield the training text in chunks of about a sentence, to learn the vocabulary from."""
        raise NotImplementedError

    def learn_vocabulary(self) -> Vocabulary:
        """Learn a vocabulary from the texts with the lowest hashes, which are a sample of the whole corpus."""
        sample: list[tuple[int, bytes]] = []
        bound, size = 1 << 64, 0
        for number, text in enumerate(filter(str.strip, self.texts())):
            if (key := xxhash.xxh3_64_intdigest(data := text.encode(), number)) < bound:
                sample.append((key, data))
                size += len(data)
            while len(sample) > 1 and (len(sample) > self.vocab_sample or size > _SAMPLE_BYTES * self.vocab_sample):
                bound = bound * 3 // 4
                sample = [kept for kept in sample if kept[0] < bound] or sample[:1]
                size = sum(len(kept) for _, kept in sample)
        if not sample:
            raise InputError("data.train holds no text.")
        log.info("learning the vocabulary from %s texts", f"{len(sample):,}")
        model = learn([data for _, data in sample], self.vocab_size, self.vocab_kind)
        return Vocabulary.of_models(model, model)
