"""Prepare a data folder from raw files. This module decides whether existing shards match, and which job writes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import (
    Damaged,
    OtherFormat,
    explained,
    make_folder,
    read_checksums,
    read_record,
    remove_folder,
    remove_partials,
    sync,
    verify_files,
    write_record,
)
from polyhead.data_pipeline.config import GENERAL, SPLITS, Data, TextData
from polyhead.data_pipeline.directions import Directions
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.inputs.reading import describe_counts
from polyhead.data_pipeline.loading import dataset
from polyhead.data_pipeline.prepare.builder import ShardBuilder
from polyhead.data_pipeline.prepare.overlap import check_apart
from polyhead.data_pipeline.prepare.pairs import PairBuilder
from polyhead.data_pipeline.prepare.streams import StreamBuilder
from polyhead.data_pipeline.shards import manifest
from polyhead.data_pipeline.shards.manifest import VOCABULARY_KEYS, Manifest, origin_differences
from polyhead.data_pipeline.shards.store import Store
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.vocabulary import vocabulary_folder

log = logging.getLogger(__name__)

_STAGING, _LOCK, _PLAN, _VERSION = ".partial", ".prepare.lock", "plan.json", 1
_MODEL = "config.json"
_BUILDERS: dict[str, type[ShardBuilder[Any]]] = {"pairs": PairBuilder, "streams": StreamBuilder}
_OF_A_SPLIT = ("{}-*.tar", "{}.index.npy", dataset.TEXT)
_OURS = [*vocab.FILES, *(name.format(split) for split in (*SPLITS, GENERAL) for name in _OF_A_SPLIT)]


class Preparation:
    """A preparation compares a data folder with the config, and writes the folder if it is missing.

    The constructor reads and checks the inputs, and writes only to the cache. `run` does the writing. `origin` holds
    the settings and digests that the shards must have been made from.

    `folder` is always on this machine. For shards in a remote store it is the local copy of their manifest and
    vocabulary, or, before they are uploaded, the folder in which they are built.
    """

    def __init__(self, config: Data) -> None:
        self.config = config
        self._store = Store(config.dir, config.cache) if remote.is_url(config.dir) else None
        self._mirror = self._store.mirror() if self._store else None
        self._given = given_vocabulary(config)
        self.builder = _BUILDERS[config.builder](config, self.folder / _STAGING, self._given, given_directions(config))
        with explained(f"read {self.name}"):
            stored = self._stored()
            if not stored:
                check_apart(config, "data.dir", config.dir, self._names())
        if config.corpora("train"):
            self.origin: dict[str, Any] = config.settings() | self.builder.digests(stored) | {"vocabulary": None}
        elif stored:
            self.origin = stored.origin | {"kind": config.kind}
        else:
            raise InputError(f"data.train is not set, and data.dir ({self.name}) holds no prepared shards.")
        if self._given:
            made_with_it = stored.origin if stored and stored.vocab_digest == self._given.digest else None
            # It does not matter whether the shards learnt this vocabulary or were given it.
            how = made_with_it or {"vocabulary": self._given.digest}
            self.origin |= {key: how.get(key) for key in ("vocabulary", *VOCABULARY_KEYS) if key in self.origin}

    @property
    def folder(self) -> Path:
        return self._mirror or self._store.upload_folder if self._store else dataset.local_folder(self.config.dir)

    @property
    def name(self) -> str:
        return remote.shown(self.config.dir) if self._store else str(self.folder)

    def _stored(self) -> Manifest | None:
        there = (self._mirror or not self._store) and (self.folder / manifest.FILE).exists()
        return Manifest.load(self.folder) if there else None

    def _names(self) -> list[str]:
        """Return the names of the files that preparing writes, or that an interrupted attempt has written."""
        return [manifest.FILE, *(pattern.replace("*", "00000") for pattern in _OURS), *self._moved()]

    def _moved(self) -> list[str]:
        """Return the files that an interrupted attempt had moved from the staging folder into place."""
        staging = self.folder / _STAGING
        with suppress(Damaged):
            return [name for name in Manifest.load(staging).checksums() if not (staging / name).exists()]
        return []

    def is_done(self) -> bool:
        """Tell whether the shards exist. Raise InputError if they were made from other data or settings."""
        if not (stored := self._stored()):
            return False
        wanted, made = self.origin, stored.origin
        # With directions, weights decide which corpora share a pool.
        alike = not made.get("directions") or bool(made.get("weights")) == bool(wanted.get("weights"))
        if stored.splits["train"].pools and getattr(self.config, "is_mixed", False) and alike:
            wanted = {key: value for key, value in wanted.items() if key not in manifest.SHARE_KEYS}
        if differences := origin_differences(made, wanted):
            raise InputError(
                f"{self.name} holds shards of other data: {differences}. "
                "Choose another data.dir or run.dir. Nothing was overwritten."
            )
        return True

    def run(self) -> None:
        """Write the shards unless they exist, and upload them if `data.dir` is a URL."""
        if self.is_done():
            return
        if remote.is_http(self.config.dir):
            raise InputError(
                f"{self.name} holds no shards, and cannot be written. Prepare a folder, and copy it there."
            )
        # Runs may share the folder: one prepares it, and the others wait.
        with self._writing(), FileLock(self.folder / _LOCK):
            if self._store:
                self._upload(self._store)
            elif not self.is_done():
                self._write()

    def run_part(self, part: int, parts: int) -> None:
        """Write every `parts`-th shard, from shard `part` on. The first job to arrive partitions the data for all."""
        if self._store:
            raise InputError("--part needs a data.dir on a file system that all the jobs share.")
        if self.is_done():
            return
        mine = FileLock(self.folder / _STAGING / f"{part}-of-{parts}.lock")
        with self._writing():
            with FileLock(self.folder / _LOCK):
                if self.is_done() or self._stage(mine, parts):
                    return
                shards = self.builder.partition()
                mine.acquire()
            try:
                self.builder.write_shards(shards[part::parts])
            finally:
                mine.release()
        log.info("wrote %d of the %d shards", len(shards[part::parts]), len(shards))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Create the folder. Remove the staged work after bad input, but keep it after a disk error, for a retry."""
        folder = self.folder
        # The lock is made before the staging folder, so without it that folder is someone else's.
        if (folder / _STAGING).exists() and not any(
            (folder / ours).exists() for ours in (_LOCK, f"{_STAGING}/{_PLAN}")
        ):
            raise InputError(f"{folder / _STAGING} is not Polyhead's. Choose another data.dir. Nothing was written.")
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        make_folder(folder)
        try:
            yield
        except OSError as error:
            raise Failure(
                f"cannot write the shards in {folder}: {error.strerror}. The same command continues the work."
            ) from None
        except InputError:
            for name in self._moved():
                (folder / name).unlink(missing_ok=True)
            shutil.rmtree(folder / _STAGING, ignore_errors=True)
            if made:
                (folder / _LOCK).unlink(missing_ok=True)
                with suppress(OSError):
                    for path in made:
                        path.rmdir()
            raise

    def _stage(self, mine: FileLock | None = None, parts: int = 0) -> bool:
        """Set up the staging folder, and keep what an earlier attempt at the same shards left there.

        Return whether that attempt finished, so that its files only need to be moved into place.
        """
        staging = self.folder / _STAGING
        plan = {"origin": self.origin}
        same = (staging / _PLAN).exists() and read_record(staging / _PLAN, "preparation", _VERSION) == plan
        for path in staging.glob("*.lock"):  # Wait for every running job, except the other parts of our own job array.
            if not (same and mine and path.name.endswith(f"-of-{parts}.lock") and str(path) != mine.lock_file):
                with FileLock(path):
                    pass
        moved = self._moved()
        if taken := [path for pattern in _OURS for path in self.folder.glob(pattern) if path.name not in moved]:
            raise InputError(f"{taken[0]} exists without a {manifest.FILE}. Choose another data.dir.")
        if same:
            log.info("continuing the preparation in %s", self.folder)
            return (staging / manifest.FILE).exists()
        for name in moved:
            (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        write_record(staging / _PLAN, "preparation", _VERSION, plan)
        self.builder.announce(self.name)
        return False

    def _write(self) -> None:
        staging = self.folder / _STAGING
        if not self._stage():
            remove_partials(staging)
            self.builder.write_shards(self.builder.partition())
            self.builder.finish(self.origin).save(staging)
        record = Manifest.load(staging)
        for name in [*record.checksums(), manifest.FILE]:
            if (staging / name).exists():
                sync(staging / name)
                (staging / name).replace(self.folder / name)
        sync(self.folder)
        shutil.rmtree(staging)
        log.info(
            f"kept {record.splits['train'].pairs:,} training {record.unit}; dropped {describe_counts(record.dropped)}"
        )

    def _upload(self, store: Store) -> None:
        upload_folder = self.folder
        self._mirror = store.mirror()
        if self.is_done():
            return
        if not (upload_folder / manifest.FILE).exists():
            if taken := next((name for name in (*vocab.FILES, "train-00000.tar") if store.stat(name)), None):
                raise InputError(f"{self.name} has {taken} without a {manifest.FILE}. Choose another data.dir.")
            self._write()
        # Whatever is in the store is a part of our own earlier upload.
        elif Manifest.load(upload_folder).origin != self.origin:
            (upload_folder / _STAGING).mkdir(exist_ok=True)
            (upload_folder / manifest.FILE).replace(upload_folder / _STAGING / manifest.FILE)
            self._write()
        store.upload(upload_folder)
        self._mirror = store.mirror()
        shutil.rmtree(upload_folder)


def given_vocabulary(config: Data) -> Vocabulary | None:
    """Load the vocabulary that `data.vocabulary` names, or return None if it is not set."""
    named = config.vocabulary if isinstance(config, TextData) else None
    if not named:
        return None
    path = Path(named).expanduser()
    with explained(f"read {path}"):
        vocabulary = Vocabulary.find(path)
        if folder := vocabulary_folder(path):
            listed = (read_checksums(folder) or {"files": {}})["files"]
            with suppress(OtherFormat):
                listed = Manifest.load(folder).files if (folder / manifest.FILE).exists() else listed
            verify_files(folder, {name: listed[name] for name in vocab.FILES if name in listed})
    return vocabulary


def given_directions(config: Data) -> Directions | None:
    """Return the directions of the model or the shards that `data.vocabulary` names, if they have any."""
    named = config.vocabulary if isinstance(config, TextData) else None
    if not named or not (folder := vocabulary_folder(Path(named).expanduser())):
        return None
    with suppress(OtherFormat):
        if (folder / _MODEL).exists() and (found := read_record(folder / _MODEL, "model", 1).get("directions")):
            return Directions.model_validate(found)
        return Manifest.load(folder).directions if (folder / manifest.FILE).exists() else None
    return None


def delete_shards(folder: Path) -> None:
    """Delete the files that a folder's manifest lists, and the folder too unless it holds anything else."""
    if (folder / manifest.FILE).exists():
        remove_folder(folder, [*Manifest.load(folder).checksums(), manifest.FILE, _LOCK])
