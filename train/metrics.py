"""`metrics.jsonl`, and the clock behind its speed figures."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.files import write_text


def finite(figures: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity, so they become null."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in figures.items()}


class MetricsFile:
    """One line for each logged step, once: lines past the step that a run resumes from are dropped."""

    def __init__(self, path: Path, resumed_at: float) -> None:
        self._path = path
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        kept = {step: line for line in lines if (step := _step(line)) is not None and step <= resumed_at}
        write_text(path, "".join(line + "\n" for line in kept.values()))
        self.steps = list(kept)  # that earlier starts logged

    def append(self, row: Mapping[str, Any]) -> None:
        try:
            with self._path.open("a") as file:
                file.write(json.dumps(finite(row)) + "\n")
        except OSError as error:
            raise Failure(f"cannot write {self._path}: {error.strerror}. The checkpoints are untouched.") from None


def _step(line: str) -> int | None:
    try:
        return int(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):  # cut short by a kill
        return None


class Speedometer:
    """Wall-clock rates between readings. Everything counts, except the time inside `paused`."""

    def __init__(self, peak_flops: float) -> None:
        self._peak_flops = peak_flops
        self._restart()

    def _restart(self) -> None:
        self._since = time.perf_counter()
        self._tokens = self._flops = self._waited = 0.0

    def add(self, tokens: float, flops: float, waited: float) -> None:
        self._tokens += tokens
        self._flops += flops
        self._waited += waited

    def read(self) -> dict[str, float]:
        seconds = time.perf_counter() - self._since
        rates = {
            "perf/target_tokens_per_s": self._tokens / seconds,
            "perf/mfu": self._flops / seconds / self._peak_flops,
            "perf/data_wait": self._waited / seconds,
        }
        self._restart()
        return rates

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._since += time.perf_counter() - start
