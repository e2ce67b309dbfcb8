"""Translate a large text in chunks, which any number of processes share out, and which outlast a kill.

The processes need not know of each other. Each reads the whole input, and takes the next chunk that is neither finished
nor locked. A chunk is one of the translator's own windows, so the output is that of a single unbroken pass.
"""

import fcntl
import logging
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from polyhead.data_pipeline.atomic import Damaged, explained, file_digest, make_folder, read_record, write_record
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.progress import progress
from polyhead.train.inference.lines import Answer, Line, windows
from polyhead.train.storage.layout import CONFIG, WEIGHTS
from polyhead.train.storage.model_folder import find_model

log = logging.getLogger(__name__)

_VERSION = 1

# This turns lines into their answers. A None among them asks for the answers so far.
Translate = Callable[[Iterable[Line | None]], Iterator[Answer]]


class TranslationJob:
    """A job keeps its finished chunks in `folder`, which must belong to one input, model and set of options."""

    def __init__(self, folder: Path, lines: Callable[[], Iterable[Line]], inputs: Iterable[Path]) -> None:
        """Read the input once, to count its chunks. `inputs` are its files, which must not change meanwhile."""
        self.folder, self._lines = folder, lines
        self._stamps = {path: _stamp(path) for path in inputs}
        self.sizes = [*map(len, self._chunks())]

    def _chunks(self) -> Iterator[list[Line]]:
        return windows(self._lines(), lambda line: len(line.text) + len(line.prefix))

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.json"

    def work(self, translate: Translate, form: Callable[[Answer], Any], stop: Callable[[], bool] = bool) -> bool:
        """Translate until every chunk is finished (True) or `stop` says so. `form` says what to keep of an answer."""
        make_folder(self.folder)
        for number in range(len(self.sizes)):
            try:
                if self._path(number).exists():
                    read_record(self._path(number), "chunk", _VERSION)
            except Damaged as damage:
                log.warning("%s It is translated again.", damage)
                self._path(number).unlink(missing_ok=True)
        done = {number for number in range(len(self.sizes)) if self._path(number).exists()}
        lines = sum(self.sizes[number] for number in done)
        if lines:
            log.info("%s of %s lines are translated already", f"{lines:,}", f"{sum(self.sizes):,}")
        waiting, passed = deque[Line | None](), set[int]()  # `passed` has the chunks that others are at.
        answers = translate(_drained(waiting))  # One stream for all chunks keeps its count of warnings.
        with progress("translating", sum(self.sizes), "lines", lines) as advance:
            for patience in (0, -1):  # The second pass waits for the chunks of others, and redoes those of the dead.
                for number, chunk in enumerate(self._chunks() if len(done) < len(self.sizes) else ()):
                    if stop():
                        return False
                    if number in done:
                        continue
                    passed.add(number)
                    with suppress(Timeout), self._locked(number, patience):
                        if not self._path(number).exists():
                            waiting.extend([*chunk, None])
                            self._save(number, [*map(form, islice(answers, len(chunk)))])
                    finished = {other for other in passed if self._path(other).exists()}
                    done |= finished
                    passed -= finished
                    advance(sum(self.sizes[other] for other in finished))
        deque(answers, 0)
        return True

    @contextmanager
    def _locked(self, number: int, patience: int) -> Iterator[None]:
        """Hold a chunk's lock unless it is finished. Raise `Timeout` if another process has it."""
        if self._path(number).exists():
            yield
            return
        lock = FileLock(self.folder / f"{number}.lock")
        try:
            lock.acquire(patience)
        except Timeout:
            raise
        except OSError as error:
            raise InputError(f"cannot write in {self.folder}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def _save(self, number: int, results: list[Any]) -> None:
        if changed := [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]:
            raise InputError(f"{changed[0]} changed while it was translated.")
        with explained(f"write in {self.folder}"):
            write_record(self._path(number), "chunk", _VERSION, {"results": results}, sealed=True)

    def results(self) -> Iterator[Any]:
        """Yield what was kept of each line's answer, in order."""
        for number in range(len(self.sizes)):
            yield from read_record(self._path(number), "chunk", _VERSION)["results"]


def _drained(waiting: deque[Line | None]) -> Iterator[Line | None]:
    while waiting:
        yield waiting.popleft()


def _stamp(path: Path) -> tuple[int, int]:
    with explained(f"read {path}"):
        return path.stat().st_size, path.stat().st_mtime_ns


def model_digests(models: Sequence[str | Path]) -> list[list[str]]:
    """Return what identifies these models, wherever they are stored."""
    folders = (find_model(Path(model).expanduser()) for model in models)
    return [[file_digest(folder / name) for name in (WEIGHTS, CONFIG)] for folder in folders]


@contextmanager
def shared_folder(folder: Path) -> Iterator[None]:
    """Use a folder together with other processes. The last one to leave deletes it, unless it has unused chunks."""
    path = folder / "users.lock"
    while True:
        make_folder(folder)
        with explained(f"write in {folder}"), suppress(FileNotFoundError):
            file = path.open("a+b")
            fcntl.flock(file, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # else the folder was deleted meanwhile
                break
    has_succeeded = False
    try:
        yield
        has_succeeded = True
    finally:
        with file, suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if has_succeeded or not any(folder.glob("*.json")):
                shutil.rmtree(folder, ignore_errors=True)


def take_share_of_host() -> None:
    """Under a launcher, confine this process to one GPU and to its part of the cores. Call it before loading torch."""
    env = os.environ
    if env.get("WORLD_SIZE", env.get("SLURM_STEP_NUM_TASKS", "1")) == "1":
        return
    if (rank := env.get("LOCAL_RANK", env.get("SLURM_LOCALID", ""))).isdecimal():
        visible = env.get("CUDA_VISIBLE_DEVICES", rank).split(",")
        env["CUDA_VISIBLE_DEVICES"] = visible[int(rank) % len(visible)]
    if (ranks := env.get("LOCAL_WORLD_SIZE", env.get("LOCAL_SIZE", ""))).isdecimal():
        env.setdefault("OMP_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // int(ranks))))
