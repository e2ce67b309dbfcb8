"""Progress of long work: a bar on a terminal, and a line now and then in a log."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger(__name__)

LINE_EVERY = 15.0  # seconds


@contextmanager
def progress(job: str, total: int | None, unit: str = "pairs", done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount that is finished, from any thread."""
    lock, last = threading.Lock(), time.monotonic()
    quiet = None if log.isEnabledFor(logging.INFO) else True
    with tqdm(
        desc=job, total=total, initial=done, unit=f" {unit}", unit_scale=True, delay=1, leave=False, disable=quiet
    ) as bar:

        def advance(amount: int) -> None:
            nonlocal done, last
            with lock:
                done += amount
                bar.update(amount)
                if bar.disable and time.monotonic() - last >= LINE_EVERY:
                    last = time.monotonic()
                    log.info("%s: %s %s", job, f"{done:,} of {total:,}" if total else f"{done:,}", unit)

        yield advance
