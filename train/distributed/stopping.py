"""Notices requests to save and exit: a signal, a `STOP` file in the run's folder, or the end of the launcher."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from polyhead.data_pipeline.atomic import explained
from polyhead.data_pipeline.errors import Failure
from polyhead.train.distributed.launchers import DEEPSPEED_LAUNCH, has_ended, launcher_processes

STOP, STOPPED = "STOP", "STOPPED"
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
_received: list[int] = []
# `deepspeed` does not pass on the signal that ends it, and would leave its ranks training with nobody watching.
_launchers = launcher_processes()
_SECONDS_BEFORE_THE_KILL = 20  # DeepSpeed's launcher kills a rank 30 s after it has sent it SIGTERM


class Stopped(Failure):
    """The run was asked to stop before it was finished. Nothing is lost, and the same command continues it."""

    exit_status = 75


def listen() -> None:
    """Make SIGTERM and SIGUSR1 only record a request to stop, however often a launcher repeats them."""
    for number in _SIGNALS:
        signal.signal(number, lambda received, _: _received.append(received))
    _guard_against_deepspeed()


@cache
def _guard_against_deepspeed() -> None:
    with suppress(psutil.Error):
        if _launchers and DEEPSPEED_LAUNCH in _launchers[0].cmdline():
            threading.Thread(target=_outlive_launcher, daemon=True).start()


def _outlive_launcher() -> None:
    """End DeepSpeed's launcher on this host before it kills a rank that is still saving.

    That launcher signals its ranks only as it is about to exit, and its limit cannot be set. It is left alone while
    a `deepspeed` command above it still waits for its exit status.
    """
    while signal.SIGTERM not in _received:
        time.sleep(0.2)
    time.sleep(_SECONDS_BEFORE_THE_KILL)
    launcher, *above = _launchers
    if all(map(has_ended, above)):
        with suppress(psutil.Error):
            launcher.kill()


@contextmanager
def at_once() -> Iterator[None]:
    """Raise `Stopped` as soon as a signal arrives. It is for long work that has nothing to save."""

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
            # It must not stop the next start, but a Slurm job must see why this one ended.
            with explained(f"rename {file}"):
                file.replace(run / STOPPED)
    finally:
        if not _received:
            signal.signal(signal.SIGINT, before)
