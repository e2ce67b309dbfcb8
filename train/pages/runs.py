"""Read what a report shows from a run's folder, finished or not. Neither the weights nor the shards are needed."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.errors import InputError
from polyhead.train.storage.layout import CONFIG
from polyhead.train.storage.model_folder import count_weights, find_model
from polyhead.train.storage.run_folder import INITIAL, RECORD, RunFolder
from polyhead.train.storage.stages import BACKWARD

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run is the settings, logged metrics and final results that were read from one run folder."""

    path: Path
    settings: dict[str, Any]  # by dotted key
    rows: list[dict[str, Any]]  # the lines of metrics.jsonl
    results: dict[str, Any]  # empty until the run has finished
    parameters: int | None
    origin: dict[str, Any]  # the settings of its data, with a digest of each split's text
    vocab_size: int | None  # as the model has it, which may not be as the config asked
    vocabulary: str | None  # a digest of its files

    @classmethod
    def load(cls, path: Path) -> "Run":
        folder = RunFolder(path)
        settings, origin = folder.settings(), {}
        with suppress(InputError):
            origin = folder._record()["data"]
        try:
            metrics = path / "metrics.jsonl"
            lines = metrics.read_bytes().splitlines() if metrics.exists() else []
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
        rows = [row for row in map(_row, lines) if row]
        results = folder.results() or {}
        for name in folder.altered_outputs(results):
            log.warning("%s is not the text that the run scored", path / name)
        # A finished run that was given a larger budget keeps its old results until it finishes again.
        outdated = bool(rows) and rows[-1]["step"] > results.get("step", 0)
        model = path / INITIAL  # A fine-tuned run has its sizes from there before its first checkpoint.
        with suppress(InputError):
            model = find_model(path, verify=False)
        return cls(path, settings, rows, {} if outdated else results, _parameters(model), origin, *_vocabulary(model))

    def curve(self, name: str, against: str = "step") -> list[tuple[float, float]]:
        """Return the logged values of `name` as (x, y) points, where x is the value of `against`."""
        return [(row[against], row[name]) for row in self.rows if name in row and against in row]

    def lines(self, name: str) -> list[str]:
        """Return the lines of one of the final evaluation's files, or none if it is missing or out of date."""
        try:
            return (self.path / name).read_bytes().decode().split("\n")[:-1] if self.results else []
        except (OSError, UnicodeDecodeError):
            return []

    def last(self, name: str) -> float | None:
        """Return the latest logged value of `name`, if there is one."""
        return next((row[name] for row in reversed(self.rows) if name in row), None)


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """Load the runs at the paths, each of which is a run or a folder of runs. A run that is named twice comes once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"there is no folder {path}.")
        records = [*path.glob(RECORD)] or sorted(path.glob(f"*/{RECORD}"), key=_natural_sort_key)
        records += [inner for record in records for inner in record.parent.glob(f"{BACKWARD}/{RECORD}")]
        if not records:
            raise InputError(f"{path} is no run, and holds none.")
        found |= {record.resolve(): record.parent for record in records}
    return [Run.load(path) for path in found.values()]


def _natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _vocabulary(model: Path) -> tuple[int | None, str | None]:
    """Return the size and a digest of a model's vocabulary, each of which is None if it cannot be read."""
    size = digest = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        size = int(json.loads((model / CONFIG).read_bytes())["vocab_size"]) or None
        if files := [(model / name).read_bytes() for name in vocab.FILES if (model / name).exists()]:
            digest = hashlib.sha256(b"".join(files)).hexdigest()
    return size, digest


def _parameters(model: Path) -> int | None:
    """Count the parameters from the header of the weights file, or return None if it cannot be read."""
    try:
        return count_weights(model)
    except (OSError, SafetensorError):
        return None


def _row(line: bytes) -> dict[str, Any]:
    """Return the finite numbers of a line of metrics.jsonl. A line that was cut short by a kill has none."""
    try:
        row = {k: v for k, v in json.loads(line).items() if isinstance(v, int | float) and math.isfinite(v)}
    except (ValueError, AttributeError):
        return {}
    return row if "step" in row else {}
