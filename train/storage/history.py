"""Rewind a run's file of metrics to the step that it resumes from, without losing a line."""

import json
from pathlib import Path

from polyhead.data_pipeline.atomic import atomic_write, explained

METRICS, SUPERSEDED = "metrics.jsonl", "{}.superseded.jsonl"


def last_step(path: Path) -> int:
    """Return the highest step in a file of metrics, or 0 if there is none."""
    return max((step for line in _lines(path) if (step := _step(line)) is not None), default=0)


def rewind(path: Path, resumed_at: float) -> list[int]:
    """Leave the file with one line for each logged step up to `resumed_at`, and return those steps.

    Every other line moves to `NAME.superseded.jsonl`: those of steps that will be trained again, and damaged ones.
    """
    with explained(f"write {path}"):
        lines = _lines(path)
        kept = {step: line for line in lines if (step := _step(line)) is not None and step <= resumed_at}
        if len(kept) < len(lines):
            archive = path.with_name(SUPERSEDED.format(path.stem))
            earlier = _lines(archive)
            safe = {*earlier, *kept.values()}
            _write(archive, [*earlier, *(line for line in lines if line not in safe)])
        _write(path, list(kept.values()))
    return list(kept)


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []


def _write(path: Path, lines: list[bytes]) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(b"".join(line + b"\n" for line in lines))


def _step(line: bytes) -> int | None:
    """Return the step of a line of the file, or None if the line is damaged."""
    try:
        return int(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError, OverflowError):  # a kill has cut the line short
        return None
