"""Check that all ranks share the run folder's file system, that it takes a write, and that its locks hold.

The check works in a new folder with a random name, which it deletes. That lies in `run.dir` if it exists, and otherwise
in the nearest folder above it that does, so no run is created and a live one is not disturbed.
"""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.atomic import atomic_write
from polyhead.data_pipeline.errors import Failure
from polyhead.train.doctor.check import Check, Context
from polyhead.train.doctor.report import Finding

_VISIBLE_SECONDS = 10  # a network file system may show a new file late
_PROBE_BYTES = 8 << 20
_LOCK_ADVICE = (
    "Without locks, two jobs could write to one run. Choose a run.dir on another file system, or have this one "
    "mounted with `flock` (Lustre) or without `nolock` and `local_lock` (NFS)."
)


def _measure(context: Context) -> dict[str, Any]:
    """Have rank 0 write a file and hold a lock, while every rank reads that file and tries to take the lock."""
    first, run = context.ranks.is_rank_zero, context.config.run.path.absolute()
    parent = next(path for path in (run, *run.parents) if os.path.lexists(path))
    token = context.all_gather(secrets.token_hex(8))[0]
    probe, contents = parent / f".doctor-{token}", token.encode() * (_PROBE_BYTES // len(token))
    facts: dict[str, Any] = {"folder": str(parent)}
    if first:
        context.cleanup.callback(shutil.rmtree, probe, ignore_errors=True)
        facts |= _write(probe, contents)
    context.all_gather()
    facts["seen"] = _appears(probe / "data")
    facts["same"] = facts["seen"] and (probe / "data").read_bytes() == contents

    held = context.cleanup.enter_context((probe / "lock").open("r+b")) if first else None
    if held and _lock(held) != "taken":
        raise Failure(f"{parent} does not support flock. {_LOCK_ADVICE}")
    context.all_gather()
    if facts["seen"]:
        with (probe / "lock").open("r+b") as file:
            facts["lock"] = _lock(file)
    return facts


def _write(probe: Path, contents: bytes) -> dict[str, float]:
    """Make the folder and write a file as a checkpoint's are written: flushed to the disk, and then renamed."""
    try:
        probe.mkdir()
        (probe / "lock").touch()
        start = time.perf_counter()
        with atomic_write(probe / "data") as partial:
            partial.write_bytes(contents)
        rate = len(contents) / (time.perf_counter() - start)
        return {"bytes_per_second": rate, "free_bytes": shutil.disk_usage(probe).free}
    except OSError as error:
        advice = "Choose a run.dir that you may write to, and that has room within your quota."
        raise Failure(f"cannot write to {probe.parent}: {error.strerror}. {advice}") from None


def _appears(file: Path) -> bool:
    """Wait for a file in a new folder. Listing the folders refreshes what NFS has cached of them."""
    deadline = time.monotonic() + _VISIBLE_SECONDS
    while file not in file.parents[1].glob(".doctor-*/*"):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _lock(file: Any) -> str:
    """Try to lock an open file, and return "taken", "refused" or "unsupported"."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return "refused" if isinstance(error, BlockingIOError) else "unsupported"
    return "taken"


def _judge(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    folder = found[0]["folder"]
    faults = [
        (
            [rank for rank, facts in found.items() if not facts["seen"]],
            f"did not see a file that rank 0 wrote to {folder}",
            "Set run.dir to an absolute path that all hosts share. In a container, mount it with slurm.mounts.",
        ),
        (
            [rank for rank, facts in found.items() if facts["seen"] and not facts["same"]],
            f"read other bytes than rank 0 wrote to {folder}",
            "Choose a run.dir on another file system, and tell the administrator.",
        ),
        (
            [rank for rank, facts in found.items() if facts.get("lock", "refused") != "refused"],
            f"did not notice the lock that rank 0 held in {folder}",
            _LOCK_ADVICE,
        ),
    ]
    findings = [Finding("failed", f"{name(ranks)} {what}", advice, ranks) for ranks, what, advice in faults if ranks]
    message = (
        f"{folder} is {'shared by all ranks' if len(found) > 1 else 'writable'}, and its locks hold; "
        f"{found[0]['free_bytes'] / 1e9:,.0f} GB free, written at {found[0]['bytes_per_second'] / 1e6:,.0f} MB/s"
    )
    yield from findings or [Finding("ok", message)]


FOLDER = Check(
    "folder",
    _measure,
    _judge,
    "Try `ls` and `touch` in run.dir on that host. If they fail too, choose a run.dir on another file system.",
    together=True,
)
