"""This module defines the stages that every kind of data goes through on its way to shards."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import atomic_folder, checksum, read_record, write_record
from polyhead.data_pipeline.config import Data, TextData
from polyhead.data_pipeline.directions import Directions
from polyhead.data_pipeline.loading import dataset
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.shards import writer
from polyhead.data_pipeline.shards.manifest import Manifest, Split
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.vocabulary import load_vocabulary

Kind = TypeVar("Kind", bound=Data)

_VERSION = 1


class ShardBuilder(ABC, Generic[Kind]):
    """A builder writes shards into a staging folder in three stages: `partition`, `write_shards` and `finish`.

    Each stage leaves its result in the folder and is not done again, so a killed preparation continues where it was.
    A subclass says how its kind of data is divided into partitions, and how a partition becomes a shard.
    """

    activity: ClassVar[str]  # The progress bar shows this word while the shards are written.

    def __init__(
        self, config: Kind, folder: Path, given: Vocabulary | None, inherited: Directions | None = None
    ) -> None:
        """Read nothing yet. `folder` is the staging folder.

        `given` is the vocabulary that the user named, and `inherited` are the directions of its model.
        """
        self.config, self._folder, self._given, self._inherited = config, folder, given, inherited
        self._fingerprint = ""

    @abstractmethod
    def digests(self, stored: Manifest | None) -> dict[str, Any]:
        """Return a digest of each split's input. `stored` describes existing shards, and may spare the reading."""

    @abstractmethod
    def announce(self, place: str) -> None:
        """Tell the user what is about to be prepared in `place`."""

    @abstractmethod
    def partition(self) -> range:
        """Partition the training data, learn the vocabulary, and return the numbers of the partitions.

        The caller holds the data folder's lock.
        """

    def write_shards(self, numbers: Iterable[int]) -> None:
        """Write each of these partitions' shards, unless it exists. Jobs may write different shards concurrently."""
        sizes = {number: self._size(number) for number in numbers}
        waiting = [number for number in sizes if not self._outcome_path(number).exists()]
        total = sum(sizes.values())
        with progress(self.activity, total, self.config.unit, total - sum(map(sizes.__getitem__, waiting))) as advance:
            pool = ThreadPoolExecutor(self._threads(), "prepare")
            try:
                for number, _ in zip(waiting, pool.map(self._write_shard, waiting), strict=True):
                    advance(sizes[number])
            finally:
                pool.shutdown(cancel_futures=True)

    @abstractmethod
    def finish(self, origin: dict[str, Any]) -> Manifest:
        """Add the other splits, the indices and the vocabulary, once every training shard is written."""

    @abstractmethod
    def _learn_vocabulary(self) -> Vocabulary:
        """Learn a vocabulary from the training data."""

    @abstractmethod
    def _size(self, number: int) -> int:
        """Return the number of examples in a partition."""

    @abstractmethod
    def _write_shard(self, number: int) -> None:
        """Write one partition's shard, and then record that with `_save_outcome`."""

    def _adapted(self, given: Vocabulary) -> Vocabulary:
        """Return the given vocabulary with any changes that the training data calls for."""
        return given

    def _threads(self) -> int:
        return 1

    def _staged_vocabulary(self) -> Vocabulary:
        """Return the staging folder's vocabulary. The first job to come puts the given or a learnt one there."""
        folder = self._folder / "vocabulary"
        if not folder.exists():
            vocabulary = self._adapted(self._given) if self._given else self._learn_vocabulary()
            with atomic_folder(folder) as partial:
                vocabulary.save(partial)
        return load_vocabulary(folder, isinstance(self.config, TextData))

    def _outcome_path(self, number: int) -> Path:
        return self._folder / f"{number}.json"

    def _save_outcome(self, number: int, outcome: BaseModel) -> None:
        write_record(self._outcome_path(number), "partition", _VERSION, outcome.model_dump())

    def _load_outcome(self, number: int) -> dict[str, Any]:
        return read_record(self._outcome_path(number), "partition", _VERSION)

    def _manifest(self, vocabulary: Vocabulary, splits: dict[str, Split], **particulars: Any) -> Manifest:
        """Save the vocabulary, and return a manifest with the checksum of every file that is not a shard."""
        folder = self._folder
        vocabulary.save(folder)
        small = [*vocab.FILES, *(writer.index_of(folder, s).name for s in splits), *map(dataset.TEXT.format, splits)]
        return Manifest(
            vocab_size=len(vocabulary),
            vocab_digest=vocabulary.digest,
            splits=splits,
            files={name: checksum(folder / name) for name in small if (folder / name).exists()},
            fingerprint=self._fingerprint,
            **particulars,
        )
