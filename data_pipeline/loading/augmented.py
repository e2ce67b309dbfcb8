"""Apply augmentation to the packs that a loader reads, in its own thread or in worker processes.

Augmentation is Python code, so one core cannot feed a GPU. A worker is this module run as a program. It reads jobs from
its standard input, and so ends with the rank that started it.
"""

import logging
import os
import queue
import signal
import subprocess
import sys
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.order import mix
from polyhead.data_pipeline.robustness.augmentation import Augmenter
from polyhead.data_pipeline.shards.reader import SplitReader
from polyhead.data_pipeline.vocab import Vocabulary

log = logging.getLogger(__name__)

_SAMPLED_TOKENS = 500_000  # target tokens, from which the lexicon is learnt


def sample_pairs(packs: SplitReader, tokens: int, vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Return the text of packs that are spread evenly over a split of this many target tokens, in a mixed order."""
    chosen = sorted(range(0, len(packs), -(-tokens // _SAMPLED_TOKENS)), key=mix)
    return [
        (vocabulary.decode(source), vocabulary.decode(target))
        for pack in packs.fetch(packs.__getitem__, chosen)
        for source, target in zip(pack["source"].tolist(), pack["target"].tolist(), strict=True)
    ]


class Augmentation:
    """This is a loader's `rewrite`. Its result depends on the seed and each pack's position, and not on the workers."""

    def __init__(self, augmenter: Augmenter, seed: int, workers: int = 0) -> None:
        self.augmenter, self._seed, self._idle = augmenter, seed, queue.SimpleQueue[Connection]()
        self._threads = ThreadPoolExecutor(workers, "augmentation") if workers else None
        started = [_start_worker() for _ in range(workers)]
        self.workers = [process for process, _ in started]
        weakref.finalize(self, _end, self.workers)
        for _, connection in started:
            with suppress(OSError):  # Its first job fails too, and is reported.
                connection.send(augmenter)
            self._idle.put(connection)

    def __call__(self, packs: Iterable[Examples], positions: Sequence[int]) -> list[Examples]:
        # The 2 keeps these draws independent of the task's and of subword dropout's.
        jobs = [(pack, mix(self._seed, position, 2)) for pack, position in zip(packs, positions, strict=True)]
        if self._threads:
            try:
                return list(self._threads.map(self._by_worker, jobs))
            except (OSError, EOFError):
                log.warning("a worker of the augmentation has ended, so the loader goes on without workers")
                self._threads = None
        return [self.augmenter(*job) for job in jobs]

    def _by_worker(self, job: tuple[Examples, int]) -> Any:
        connection = self._idle.get()
        try:
            connection.send(job)
            return connection.recv()
        finally:
            self._idle.put(connection)


def _start_worker() -> tuple[subprocess.Popen[bytes], Connection]:
    """Start a worker. `multiprocessing` would import the caller's main module again, and with it torch."""
    ours, theirs = Pipe()
    with theirs:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        return subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=theirs.fileno(), env=environment), ours


def _end(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        worker.kill()
        worker.wait()


def _work() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):  # A stop reaches all of a job's processes.
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError), Connection(sys.stdin.fileno()) as connection:
        augmenter = connection.recv()
        while True:
            connection.send(augmenter(*connection.recv()))


if __name__ == "__main__":
    _work()
