"""Open a prepared data folder for reading, on a disk or at a URL."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import Damaged, read_record, verify_files
from polyhead.data_pipeline.config import PAIRS, Data, kind_of
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.inputs.reading import Pair
from polyhead.data_pipeline.kinds.base.streamed import Streamed
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.loading.order import Mixture, Order, quotas
from polyhead.data_pipeline.shards.manifest import REMEDY, Manifest
from polyhead.data_pipeline.shards.reader import Disk, SplitReader, Storage
from polyhead.data_pipeline.shards.store import CachedShards, Store
from polyhead.data_pipeline.vocab.vocabulary import load_vocabulary

# This file keeps the original text of a validation or test set if decoding its ids does not give that text back.
TEXT, TEXT_VERSION = "{}.text.json", 1


class Dataset:
    """A dataset gives access to a prepared folder's manifest, its vocabulary and a reader for each split."""

    def __init__(self, folder: Path, storage: Storage | None = None) -> None:
        """Open `folder`. The shards are read from it too, unless `storage` holds them."""
        self.folder, self.storage = folder, storage or Disk(folder)
        self.manifest = Manifest.load(folder)
        self.vocabulary = load_vocabulary(folder, self.manifest.vocab_size)
        if self.manifest.vocab_digest not in ("", self.vocabulary.digest):
            files = " or ".join(name for name in vocab.FILES if (folder / name).exists())
            raise InputError(f"{folder / files} is not the vocabulary that the shards were made with.")
        # Each pack's checksum is in an index, so the packs are verified only if the indices are.
        self._verify({name: crc for name, crc in self.manifest.files.items() if name.endswith(".npy")})
        self.splits = {name: SplitReader(folder, name, s, self.storage) for name, s in self.manifest.splits.items()}

    @classmethod
    def open(cls, config: Data) -> "Dataset":
        """Open the shards of `data.dir`. A mixture takes its shares from the config, whatever it was prepared with."""
        if remote.is_url(config.dir):
            data = cls.at_url(config.dir, config.cache, int(config.cache_gb * 1e9))
        else:
            data = cls(local_folder(config.dir))
        if isinstance(config, PairData):
            train = data.manifest.splits["train"]
            check_mixture(config, len(train.pools))
            if config.is_mixed and train.pools:
                shares = config.shares([pool.packs for pool in train.pools])
                for pool, quota in zip(train.pools, quotas(shares, train.packs), strict=True):
                    pool.quota = quota
                data.manifest.origin |= {"weights": config.weights, "temperature": config.temperature}
        return data

    @classmethod
    def at_url(cls, url: str, cache: Path, room: int) -> "Dataset":
        """Open remote shards, and keep up to `room` bytes of them in the folder `cache`."""
        store = Store(url, cache)
        if (folder := store.mirror()) is None:
            raise InputError(f"{remote.shown(url)} holds no prepared shards.")
        return cls(folder, CachedShards(store, folder, room))

    def order(self, seed: int, weights: Sequence[float] | None = None) -> Order | Mixture:
        """Return the order in which training reads the packs. `weights` replace a mixture's own shares."""
        if pools := self.manifest.splits["train"].pools:
            taken = quotas(weights, len(self.splits["train"])) if weights else [pool.quota for pool in pools]
            return Mixture(tuple(pool.packs for pool in pools), tuple(taken), seed)
        return Order(len(self.splits["train"]), seed)

    def verify(self) -> None:
        """Check every file of a local folder against its checksum in the manifest."""
        self._verify(self.manifest.checksums())

    def check_vocabulary(self, model: Path, name: str) -> None:
        """Raise `InputError` unless the model in this folder has the same subwords. `name` names the shards."""
        # Another release of SentencePiece may learn other subwords from the same text.
        if load_vocabulary(model, len(self.vocabulary)).pieces() != self.vocabulary.pieces():
            raise InputError(f"{name} has another vocabulary than {model}. Use the shards made for it.")

    def _verify(self, checksums: dict[str, int]) -> None:
        try:
            verify_files(self.folder, checksums)
        except Damaged as damage:
            raise Damaged(f"{damage} {REMEDY}") from None

    @property
    def languages(self) -> tuple[str, str]:
        """Return the source and the target language, which are empty if the data is not pairs."""
        origin = self.manifest.origin
        return self.manifest.languages or (origin.get("source_lang", ""), origin.get("target_lang", ""))

    @property
    def _kind(self) -> type[Data]:
        try:
            return kind_of(self.manifest.origin.get("kind", PAIRS))
        except ValueError as error:
            raise InputError(f"{self.folder} is from a later Polyhead: {error}.") from None

    def records(self, split: str) -> Iterator[dict[str, Any]]:
        """Yield the examples of a split in a form that a person can read."""
        if issubclass(kind := self._kind, Streamed):
            return (row for pack in self.splits[split] for row in kind.show(pack, self.vocabulary, self.manifest.facts))
        return ({"source": source, "target": target} for source, target in self.pairs(split))

    def further_references(self, split: str) -> list[list[str]]:
        """Return each pair's references after the first. The list is empty if no pair has any."""
        if (name := TEXT.format(split)) not in self.manifest.files:
            return []
        self._verify({name: self.manifest.files[name]})
        return list(read_record(self.folder / name, "text", TEXT_VERSION).get("further_references", []))

    def pairs(self, split: str) -> Iterator[Pair]:
        """Yield a split's pairs as text. Validation and test pairs have the exact text and order of their files."""
        if (name := TEXT.format(split)) in self.manifest.files:
            self._verify({name: self.manifest.files[name]})
            yield from map(tuple, read_record(self.folder / name, "text", TEXT_VERSION).get("pairs", []))
            return
        spell = cast(type[PairData], self._kind).spell
        for pack in self.splits[split]:
            for source, target in zip(pack["source"].tolist(), pack["target"].tolist(), strict=True):
                yield spell(self.vocabulary, source), self.vocabulary.decode(target)


def check_mixture(config: PairData, pools: int) -> None:
    """Raise `InputError` unless each phase of `data.mixture` has a weight for each pool of the shards."""
    unit = "directions" if config.directions else "corpora"
    if config.mixture and pools < 2:
        raise InputError(f"data.mixture needs several training {unit}, in shards that were prepared as a mixture.")
    for phase in config.mixture or ():
        if phase.weights is not None and len(phase.weights) != pools:
            raise InputError(f"a phase of data.mixture has {len(phase.weights)} weights for {pools} training {unit}.")


def local_folder(place: str) -> Path:
    """Return the folder that a path or a file:// URL names."""
    return Path(place.removeprefix("file://")).expanduser()
