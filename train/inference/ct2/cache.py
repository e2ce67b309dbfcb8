"""This module converts a model to CTranslate2's format once, and keeps the result in the user's cache."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from polyhead.data_pipeline.atomic import (
    CHECKSUMS,
    CHECKSUMS_VERSION,
    Damaged,
    atomic_folder,
    file_digest,
    json_digest,
    read_checksums,
    remove_folder,
    verify_files,
    write_record,
)
from polyhead.data_pipeline.config import default_cache
from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.inference.ct2.conversion import convert
from polyhead.train.inference.ct2.shortlist import Shortlist
from polyhead.train.storage.layout import WEIGHTS
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel, verify_model

log = logging.getLogger(__name__)

_VERSION = 2  # Raise this when a conversion changes, so that no older one is used.
_SHORTLIST = "vmap.txt"  # CTranslate2 looks for this name beside the weights.
_FILES = ("model.bin", "config.json", "shared_vocabulary.json", _SHORTLIST, CHECKSUMS)
_KEPT = 8  # the number of conversions; those that were used longest ago are deleted


@contextmanager
def converted(
    folder: Path, metadata: ModelMetadata, vocabulary: Vocabulary, precision: str, shortlist: Shortlist | None
) -> Iterator[Path]:
    """Yield a verified folder that holds the model for CTranslate2, whose tokens are named by their ids.

    A damaged conversion is made again. If the cache cannot be written, the folder lasts only as long as the block.
    """
    identity = [_VERSION, version("ctranslate2"), file_digest(folder / WEIGHTS), metadata.model.model_dump(), precision]
    kept = default_cache() / "ctranslate2" / json_digest(identity + (shortlist.identity if shortlist else []))
    if not _is_whole(kept):
        weights, lists = _read(folder), shortlist.learn() if shortlist else ""
        try:
            with atomic_folder(kept, _FILES) as partial:
                _write(metadata, weights, vocabulary, precision, lists, partial)
        except (OSError, Failure) as error:
            if not _is_whole(kept):  # Another process may have written it meanwhile.
                log.warning("the converted model is not kept: %s. XDG_CACHE_HOME moves it", str(error).rstrip("."))
                with tempfile.TemporaryDirectory(prefix="polyhead-ctranslate2-") as spare:
                    _write(metadata, weights, vocabulary, precision, lists, Path(spare))
                    yield Path(spare)
                return
        del weights
    with suppress(OSError, Failure):
        os.utime(kept)
        ours = [path for path in kept.parent.iterdir() if re.fullmatch("[0-9a-f]{16}", path.name)]
        for stale in sorted(ours, key=lambda path: path.stat().st_mtime)[:-_KEPT]:
            remove_folder(stale, _FILES)
    yield kept


def _is_whole(folder: Path) -> bool:
    with suppress(OSError, Failure):
        if checksums := read_checksums(folder):
            verify_files(folder, checksums["files"])
            return True
    return False


def _read(folder: Path) -> dict[str, np.ndarray]:
    """Return a model's weights in fp32. torch is needed only for a model that has no checksums to vouch for it."""
    if verify_model(folder):
        with suppress(SafetensorError, TypeError):  # NumPy has no bf16.
            weights = {name: weight.astype(np.float32) for name, weight in load_file(folder / WEIGHTS).items()}
            for name, weight in weights.items():
                if not np.isfinite(weight).all():
                    raise Damaged(f"{folder / WEIGHTS} is damaged: {name} holds numbers that are not finite.")
            return weights
    return {name: weight.numpy() for name, weight in StoredModel.load(folder).model.state_dict().items()}


def _write(
    metadata: ModelMetadata,
    weights: dict[str, np.ndarray],
    vocabulary: Vocabulary,
    precision: str,
    lists: str,
    folder: Path,
) -> None:
    if lists:
        (folder / _SHORTLIST).write_text(lists, encoding="ascii")
    convert(metadata, weights, vocabulary, folder, precision, by_name=False)
    files = {path.name: file_digest(path) for path in folder.iterdir()}
    write_record(folder / CHECKSUMS, "checksums", CHECKSUMS_VERSION, {"files": files}, sealed=True)
