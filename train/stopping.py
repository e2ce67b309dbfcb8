"""Requests to save and exit: a signal, a `STOP` file in the run's folder, or the end of the launcher."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from polyhead.data_pipeline.errors import Failure
from polyhead.train.launchers import has_ended, launcher_processes

STOP, STOPPED = "STOP", "STOPPED"
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
_received: list[int] = []
# `deepspeed` does not pass on the signal that ends it, and would leave its ranks training with nobody watching.
_launchers = launcher_processes()


class Stopped(Failure):
    exit_status = 75


def listen() -> None:
    """From now on these signals only leave a note. That also outlives the repeats that launchers send."""
    for number in _SIGNALS:
        signal.signal(number, lambda received, _: _received.append(received))


@contextmanager
def at_once() -> Iterator[None]:
    """For long work that has nothing to save."""

    def leave(*_: object) -> None:
        listen()
        raise Stopped("stopped before the first step")

    try:
        for number in _SIGNALS:
            signal.signal(number, leave)
        if _received:
            leave()
        yield
    finally:
        listen()


@contextmanager
def stop_requests(run: Path, watch_file: bool) -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether this process has been asked to stop. Meanwhile Ctrl-C asks too."""
    file = run / STOP
    before = signal.signal(signal.SIGINT, lambda received, _: _received.append(received))
    try:
        yield lambda: bool(_received) or (watch_file and file.exists()) or any(map(has_ended, _launchers))
        if watch_file and file.exists():
            file.replace(run / STOPPED)  # it must not stop the next start, but a Slurm job must see why this one ended
    finally:
        if not _received:
            signal.signal(signal.SIGINT, before)
