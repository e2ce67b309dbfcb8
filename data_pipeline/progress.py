"""Report the progress of long work, as a bar on a terminal or as an occasional line in a log."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)

LINE_EVERY = 15.0  # seconds
_ASSUMED_SIZE = 80, 24  # columns and lines


class Bar(tqdm):
    """This is tqdm's bar, shown only if stderr is a terminal. Every bar of ours is one of these.

    tqdm itself draws nothing on a terminal that reports a size of 0 x 0, as those of `script` and some containers do.
    """

    def __init__(self, *arguments: Any, disable: bool | None = None, **options: Any) -> None:
        columns, lines = _size(sys.stderr)
        options |= {"ncols": columns, "nrows": lines, "dynamic_ncols": False}
        options["disable"] = disable or not _is_terminal()
        super().__init__(*arguments, **options)
        # tqdm calls this before it draws, so the bar follows a window that is resized.
        self.dynamic_ncols = _size  # type: ignore[assignment]


def _is_terminal() -> bool:
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


def _size(terminal: Any) -> tuple[int, int]:
    """Return the columns and the lines that a bar may use."""
    columns = lines = 0
    with suppress(OSError, ValueError, AttributeError):
        columns, lines = os.get_terminal_size(terminal.fileno())
    return (columns or _ASSUMED_SIZE[0]) - 1, max(2, (lines or _ASSUMED_SIZE[1]) - 1)


@contextmanager
def progress(job: str, total: int | None, unit: str = "pairs", done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread can call with the amount of work that it has just finished."""
    lock, last = threading.Lock(), time.monotonic()
    start, before = last, done
    quiet = not log.isEnabledFor(logging.INFO)
    with Bar(
        desc=job, total=total, initial=done, unit=f" {unit}", unit_scale=True, delay=1, leave=False, disable=quiet
    ) as bar:

        def advance(amount: int) -> None:
            nonlocal done, last
            with lock:
                done += amount
                bar.update(amount)
                if bar.disable and time.monotonic() - last >= LINE_EVERY:
                    last = time.monotonic()
                    pace = (last - start) / max(1, done - before)
                    left = f", {Bar.format_interval(pace * (total - done))} left" if total else ""
                    log.info("%s: %s %s%s", job, f"{done:,} of {total:,}" if total else f"{done:,}", unit, left)

        yield advance
