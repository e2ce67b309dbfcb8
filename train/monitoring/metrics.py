"""Record and measure a run: write `metrics.jsonl`, time the throughput, and trace steps with torch's profiler."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import profiler

from polyhead.data_pipeline.atomic import atomic_write
from polyhead.data_pipeline.errors import Failure
from polyhead.train.storage import history

log = logging.getLogger(__name__)

_UNPROFILED_STEPS = 4  # the first steps compile kernels and grow the allocator


def finite(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metrics with None in place of NaN and infinity, which JSON cannot hold."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in figures.items()}


class MetricsFile:
    """Appends a JSON line to a file for each logged step.

    Opening it sets aside the lines past the step that the run resumes from, so that no step appears twice.
    """

    def __init__(self, path: Path, resumed_at: float) -> None:
        self._path = path
        self.steps = history.rewind(path, resumed_at)  # the steps that earlier starts logged

    def append(self, row: Mapping[str, Any]) -> None:
        try:
            with self._path.open("a") as file:
                file.write(json.dumps(finite(row)) + "\n")
        except OSError as error:
            raise Failure(f"cannot write {self._path}: {error.strerror}. The checkpoints are untouched.") from None


class Speedometer:
    """Measures throughput by the wall clock between readings. All time counts, except that inside `paused`."""

    def __init__(self, peak_flops: float) -> None:
        self._peak_flops = peak_flops
        self._restart()

    def _restart(self) -> None:
        self._since = time.perf_counter()
        self._tokens = self._flops = self._waited = 0.0

    def add(self, tokens: float, flops: float, waited: float) -> None:
        """Count a step's target tokens, its FLOPs, and the seconds that it waited for the loader."""
        self._tokens += tokens
        self._flops += flops
        self._waited += waited

    def read(self) -> dict[str, float]:
        """Return the tokens per second, the MFU and the share of time spent waiting for data since the last reading."""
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


@contextmanager
def profile(path: Path, steps: int) -> Iterator[Callable[[], None]]:
    """Write a Chrome trace of `steps` training steps to `path`. Yield a function to call after each step."""
    if not steps:
        yield lambda: None
        return
    traced = []

    def write(trace: profiler.profile) -> None:
        traced.append(path)
        try:
            with atomic_write(path) as partial:
                trace.export_chrome_trace(str(partial))
                if not partial.stat().st_size:  # torch only logs a write that fails
                    raise OSError("torch could not write it")
        except (OSError, RuntimeError) as error:  # The steps that no checkpoint holds yet are worth more than a trace.
            log.warning("cannot write the profile %s: %s", path, getattr(error, "strerror", None) or error)
        else:
            log.info("wrote the profile %s", path)

    schedule = profiler.schedule(wait=_UNPROFILED_STEPS - 1, warmup=1, active=steps, repeat=1)
    with profiler.profile(schedule=schedule, on_trace_ready=write) as trace:
        yield trace.step
    if not traced:
        log.warning("there is no profile: it begins after %d steps, and the run ended first", _UNPROFILED_STEPS)
