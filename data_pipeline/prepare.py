"""Raw text to a data folder: a vocabulary, shards of length-bucketed packs, and a manifest."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from polyhead.data_pipeline import manifest, partitions, vocab
from polyhead.data_pipeline.corpus import Corpus, Pair, open_corpora
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.files import make_folder, sync
from polyhead.data_pipeline.holdout import hold_out
from polyhead.data_pipeline.manifest import Manifest
from polyhead.data_pipeline.settings import GENERATED, SPLITS, DataConfig
from polyhead.data_pipeline.shards import SplitWriter
from polyhead.data_pipeline.vocab import Vocabulary

log = logging.getLogger(__name__)

_VOCABULARY_SAMPLE = 1_000_000  # pairs
_STAGING = ".partial"


class Preparation:
    """Making one reads and checks the inputs, and writes nothing. `run` writes the folder if it is missing."""

    def __init__(self, config: DataConfig) -> None:
        self.config = config
        self.folder = Path(config.dir).expanduser()
        self.corpora: dict[str, Corpus] = {}
        self.given = Vocabulary.find(Path(config.vocabulary).expanduser()) if config.vocabulary else None
        if config.corpora("train"):
            self.corpora = open_corpora(config)
            digests = {split: self.corpora[split].digest if split in self.corpora else None for split in SPLITS}
            self.origin: dict[str, Any] = config.model_dump(exclude={"dir"}) | digests
        elif (self.folder / manifest.FILE).exists():
            self.origin = Manifest.load(self.folder).origin
        else:
            raise InputError(f"data.train is not set, and data.dir ({self.folder}) holds no prepared shards.")
        if self.given:
            self.origin |= {"vocabulary": self.given.digest, "vocab_size": None}
            stored = Manifest.load(self.folder) if (self.folder / manifest.FILE).exists() else None
            if stored and stored.vocab_digest == self.given.digest:  # however the shards came by it
                self.origin |= {key: stored.origin.get(key) for key in ("vocabulary", "vocab_size")}

    def is_done(self) -> bool:
        if not (self.folder / manifest.FILE).exists():
            return False
        if differences := origin_differences(Manifest.load(self.folder).origin, self.origin):
            raise InputError(
                f"{self.folder} holds shards of other data: {differences}. "
                "Choose another data.dir or run.dir. Nothing was overwritten."
            )
        return True

    def run(self) -> None:
        if self.is_done():
            return
        made = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        make_folder(self.folder)
        try:
            # Runs may share the folder: one prepares it, and the others wait here.
            with FileLock(self.folder / ".prepare.lock"):
                if not self.is_done():
                    self._write()
        except Failure:
            if made:
                (self.folder / ".prepare.lock").unlink(missing_ok=True)
                with suppress(OSError):
                    for path in made:
                        path.rmdir()
            raise

    def _write(self) -> None:
        staging = self.folder / _STAGING
        # While the staging folder stands, files with our names are the remains of an interrupted attempt.
        if not staging.exists():
            ours = [
                *vocab.FILES,
                *(pattern for split in SPLITS for pattern in (f"{split}-*.tar", f"{split}.index.npy")),
            ]
            if taken := [path for pattern in ours for path in self.folder.glob(pattern)]:
                raise InputError(f"{taken[0]} exists without a {manifest.FILE}. Choose another data.dir.")
        log.info("preparing %s pairs in %s", f"{self.corpora['train'].pairs:,}", self.folder)
        try:
            staging.mkdir(exist_ok=True)
            for stale in staging.iterdir():
                stale.unlink()
            record = _build(self.config, self.corpora, self.origin, staging, self.given)
            for path in staging.iterdir():
                sync(path)
        except (OSError, Failure) as error:
            shutil.rmtree(staging, ignore_errors=True)
            if isinstance(error, OSError):
                raise Failure(f"cannot write the shards in {self.folder}: {error.strerror}.") from None
            raise
        for path in list(staging.iterdir()):
            path.replace(self.folder / path.name)
        record.save(self.folder)
        staging.rmdir()
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in record.dropped.items())
        log.info("kept %s training pairs; dropped %s", f"{record.splits['train'].pairs:,}", dropped or "none")


def origin_differences(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    return "; ".join(
        f"data.{key} has other text"
        if key in SPLITS
        else "data.vocabulary is another"
        if key == "vocabulary"
        else f"data.{key} was {stored[key]} and is now {value}"
        for key, value in wanted.items()
        if stored.get(key, value) != value
    )


def _build(
    config: DataConfig, corpora: dict[str, Corpus], origin: dict[str, Any], folder: Path, given: Vocabulary | None
) -> Manifest:
    evaluation = {split: list(corpus) for split, corpus in corpora.items() if split != "train"}
    held_out: set[str] = set()
    if "valid" not in evaluation:
        evaluation["valid"] = hold_out(corpora["train"])
        held_out = {source for source, _ in evaluation["valid"]}
        log.info("data.valid is not set, so %d sources of data.train are held out for validation", len(held_out))

    dropped: Counter[str] = Counter()
    files = partitions.scatter(_usable(corpora["train"], held_out, dropped), corpora["train"].pairs, folder)
    sample = islice(chain.from_iterable(map(partitions.stream, files)), _VOCABULARY_SAMPLE)
    vocabulary = given or Vocabulary.learn(chain.from_iterable(sample), config.vocab_size)
    if not given and len(vocabulary) < config.vocab_size:
        log.info("the text supports only %d of the %d pieces of data.vocab_size", len(vocabulary), config.vocab_size)
    vocabulary.save(folder)

    writer = SplitWriter(folder, "train")
    for file in files:
        if packs := _packs(partitions.shuffled(file), vocabulary, config, dropped):
            writer.add_shard(packs)
        file.unlink()
    splits = {"train": writer.finish()}
    if not splits["train"].pairs:
        raise InputError(f"every training pair is longer than data.max_length={config.max_length} tokens.")

    # Evaluation sets keep every line, in order, so that a score is that of the whole file.
    for split, pairs in evaluation.items():
        writer = SplitWriter(folder, split)
        writer.add_shard(_encode(pairs, vocabulary).cut(config.pack_tokens))
        splits[split] = writer.finish()
    return Manifest(
        origin=origin,
        vocab_size=len(vocabulary),
        vocab_digest=vocabulary.digest,
        generated=GENERATED in config.corpora("train"),
        dropped=+dropped,
        splits=splits,
    )


def _usable(pairs: Iterable[Pair], held_out: set[str], dropped: Counter[str]) -> Iterator[Pair]:
    for source, target in pairs:
        if not (source and target):
            dropped["empty"] += 1
        elif source in held_out:
            dropped["held out"] += 1
        else:
            yield source, target


def _packs(pairs: list[Pair], vocabulary: Vocabulary, config: DataConfig, dropped: Counter[str]) -> list[Examples]:
    """Clean a shuffled partition, sort it by length with ties left random, and cut it."""
    if config.clean:
        unique = list(dict.fromkeys(pairs))
        dropped["duplicate"] += len(pairs) - len(unique)
        pairs = unique
    examples = _encode(pairs, vocabulary)
    order = np.argsort(examples.sizes, kind="stable")
    if config.clean:
        order = order[examples.sizes[order] <= config.max_length]
        dropped["too long"] += len(examples) - len(order)
    return examples.take(order).cut(config.pack_tokens)


def _encode(pairs: list[Pair], vocabulary: Vocabulary) -> Examples:
    return Examples.of(
        source=vocabulary.encode([source for source, _ in pairs]),
        target=vocabulary.encode([target for _, target in pairs], "target"),
    )
