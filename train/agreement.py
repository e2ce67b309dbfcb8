"""Checks that the ranks of a job are parts of one run. Ranks that differ would hang, or train on the wrong data."""

import hashlib
import secrets
import time
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.dataset import Dataset
from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import Config, flatten
from polyhead.train.ranks import Ranks

_VISIBLE_SECONDS = 10  # a network file system may show a new file late


def same_code_and_config(config: Config, ranks: Ranks) -> None:
    if ranks.size > 1:
        versions = {f"the version of {name}": version(name) for name in ("polyhead", "torch", "deepspeed")}
        _same({**versions, "the digest of Polyhead's code": _code_digest()}, ranks, "Install the same on every host.")
        _same(flatten(config.model_dump(mode="json")), ranks, "Give every host the same command.")


def same_shards(data: Dataset, ranks: Ranks) -> None:
    digest = hashlib.sha256(data.manifest.model_dump_json().encode()).hexdigest()[:12]
    _same({"the digest of the shards in data.dir": digest}, ranks, "Share that folder, or copy it whole.")


def same_folder(run: Path, ranks: Ranks) -> None:
    """Rank 0 leaves a file of a new name, and all look for it."""
    if ranks.size == 1:
        return
    sign = run / ranks.gather(f".seen-{secrets.token_hex(8)}")[0]

    def look() -> None:
        deadline = time.monotonic() + _VISIBLE_SECONDS
        while sign not in run.glob(".seen-*"):  # listing the folder refreshes what NFS has cached of it
            if time.monotonic() > deadline:
                raise InputError(f"{run.resolve()} is not the folder that rank 0 sees. All hosts must share run.dir.")
            time.sleep(0.2)

    try:
        ranks.first(sign.touch)
        ranks.together(look)
    finally:
        if ranks.is_first:
            sign.unlink(missing_ok=True)


def _same(facts: Mapping[str, Any], ranks: Ranks, advice: str) -> None:
    def compare(first: Mapping[str, Any]) -> None:
        for key, value in facts.items():
            if first.get(key) != value:
                raise InputError(f"{key} is {value}, but rank 0 has {first.get(key)}. {advice}")

    first = ranks.first(lambda: facts)
    ranks.together(lambda: compare(first))


def _code_digest() -> str:
    digest = hashlib.sha256()
    for package in ("data_pipeline", "launch", "train"):
        for path in sorted(Path(str(files(f"polyhead.{package}"))).rglob("[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
