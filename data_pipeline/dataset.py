"""A prepared data folder, opened for reading."""

from collections.abc import Iterator
from pathlib import Path

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.corpus import Pair
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.manifest import Manifest
from polyhead.data_pipeline.order import Order
from polyhead.data_pipeline.settings import DataConfig
from polyhead.data_pipeline.shards import SplitReader


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.load(folder)
        self.vocabulary = vocab.Vocabulary.load(folder)
        if self.manifest.vocab_digest not in ("", self.vocabulary.digest):
            raise InputError(f"{folder / vocab.FILE} is not the vocabulary that the shards were made with.")
        self.splits = {name: SplitReader(folder, name, split) for name, split in self.manifest.splits.items()}

    @classmethod
    def open(cls, config: DataConfig) -> "Dataset":
        return cls(Path(config.dir).expanduser())

    def order(self, seed: int) -> Order:
        """Of the training packs."""
        return Order(len(self.splits["train"]), seed)

    @property
    def languages(self) -> tuple[str, str]:
        return self.manifest.origin["source_lang"], self.manifest.origin["target_lang"]

    def pairs(self, split: str) -> Iterator[Pair]:
        """The text of a split. Validation and test pairs come in the order of their files."""
        for pack in self.splits[split]:
            for source, target in zip(pack["source"].tolist(), pack["target"].tolist(), strict=True):
                yield self.vocabulary.decode(source), self.vocabulary.decode(target)
