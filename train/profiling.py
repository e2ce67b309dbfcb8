"""`train.profile_steps`: a trace of a few steps, for Perfetto or chrome://tracing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from polyhead.data_pipeline.files import whole_file

log = logging.getLogger(__name__)

_SKIPPED = 4  # the first steps compile kernels and grow the allocator


@contextmanager
def profile(path: Path, steps: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step."""
    if not steps:
        yield lambda: None
        return
    written = []

    def write(trace: profiler.profile) -> None:
        with whole_file(path) as partial:
            trace.export_chrome_trace(str(partial))
        written.append(path)
        log.info("wrote the profile %s", path)

    schedule = profiler.schedule(wait=_SKIPPED - 1, warmup=1, active=steps, repeat=1)
    with profiler.profile(schedule=schedule, on_trace_ready=write) as trace:
        yield trace.step
    if not written:
        log.warning("there is no profile: it begins after %d steps, and the run ended first", _SKIPPED)
