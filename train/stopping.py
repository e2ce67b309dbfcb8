"""Requests to save and exit: a signal, or a `STOP` file in the run's folder."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def stop_requests(run: Path, watch_file: bool) -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether this process has been asked to stop."""
    signalled, file = [], run / "STOP"
    before = {number: signal.signal(number, lambda *_: signalled.append(True)) for number in _SIGNALS}
    try:
        yield lambda: bool(signalled) or (watch_file and file.exists())
        if watch_file:
            file.unlink(missing_ok=True)  # it has been honoured, and must not stop the next start
    finally:
        # Launchers repeat their signal. One that is leaving anyway must live to report its status.
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if signalled else handler)
