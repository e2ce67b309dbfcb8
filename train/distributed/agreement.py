"""Check that all ranks of a job belong to the same run. Ranks that differ would hang, or train on the wrong data.

Every rank must call each check, and a mismatch raises the same `InputError` on all of them.
"""

import hashlib
import secrets
import time
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.atomic import explained
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.train.config import Config, flatten
from polyhead.train.distributed.ranks import Ranks

_VISIBLE_SECONDS = 10  # a network file system may show a new file late


def same_code_and_config(config: Config, ranks: Ranks) -> None:
    """Check that every rank has rank 0's package versions, source code and config."""
    if ranks.size > 1:
        versions = {f"the version of {name}": version(name) for name in ("polyhead", "torch", "deepspeed")}
        _check_same(
            {**versions, "the digest of Polyhead's code": _code_digest()}, ranks, "Install the same on every host."
        )
        _check_same(flatten(config.model_dump(mode="json")), ranks, "Give every host the same command.")


def same_shards(data: Dataset, ranks: Ranks) -> None:
    """Check that every rank reads the same shards as rank 0, by the digest of their manifest."""
    digest = hashlib.sha256(data.manifest.model_dump_json().encode()).hexdigest()[:12]
    _check_same({"the digest of the shards in data.dir": digest}, ranks, "Share that folder, or copy it whole.")


def same_folder(run: Path, ranks: Ranks) -> None:
    """Check that all ranks share the run folder: rank 0 creates a file with a random name, and all look for it."""
    if ranks.size == 1:
        return
    marker = run / ranks.all_gather_object(f".seen-{secrets.token_hex(8)}")[0]

    def create() -> None:
        with explained(f"write to {run}"):
            marker.touch()

    def look() -> None:
        deadline = time.monotonic() + _VISIBLE_SECONDS
        while marker not in run.glob(".seen-*"):  # listing the folder refreshes what NFS has cached of it
            if time.monotonic() > deadline:
                raise InputError(f"{run.resolve()} is not the folder that rank 0 sees. All hosts must share run.dir.")
            time.sleep(0.2)

    try:
        ranks.on_rank_zero(create)
        ranks.on_all_ranks(look)
    finally:
        if ranks.is_rank_zero:
            marker.unlink(missing_ok=True)


def _check_same(facts: Mapping[str, Any], ranks: Ranks, advice: str) -> None:
    """Raise on all ranks if any rank's `facts` differ from rank 0's."""

    def compare(rank_zero_facts: Mapping[str, Any]) -> None:
        for key, value in facts.items():
            if rank_zero_facts.get(key) != value:
                raise InputError(f"{key} is {value}, but rank 0 has {rank_zero_facts.get(key)}. {advice}")

    rank_zero_facts = ranks.on_rank_zero(lambda: facts)
    ranks.on_all_ranks(lambda: compare(rank_zero_facts))


def _code_digest() -> str:
    digest = hashlib.sha256()
    for package in ("data_pipeline", "launch", "train"):
        for path in sorted(Path(str(files(f"polyhead.{package}"))).rglob("[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
