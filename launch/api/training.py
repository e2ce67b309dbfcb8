"""Runs training in child processes on behalf of a Python caller.

Training sets signal handlers, environment variables and a process group, and ends its process when a rank hangs. In
children none of that reaches the caller, a notebook can train any number of times, and all GPU memory comes back.
"""

import codecs
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.launch.api.results import Results
from polyhead.train.distributed.launchers import srun_tasks
from polyhead.train.distributed.stopping import Stopped

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 120  # how long ranks may outlive one that has failed; their watchdog normally ends them far sooner
_calls = itertools.count()


def train(*overrides: str | Iterable[str], ranks: int = 1) -> Results:
    """Train a model as `polyhead train` would with these Hydra overrides, and return its results.

    `ranks` is the number of processes on this machine, one for each GPU. In a script that a launcher has started,
    every rank calls this with the same overrides, and each gets the results.

    Progress goes to `sys.stderr`. A KeyboardInterrupt is passed on once a checkpoint is saved, and the same call
    continues the run. It raises `InputError` for wrong input, `Stopped` when the run was asked to stop, and `Failure`
    for anything else.
    """
    arguments, environments = _flattened(overrides), _environments(ranks)
    # A file and not a pipe takes the children's output, so that they can still log and save after the caller has died.
    with tempfile.TemporaryFile("a+b") as log_file, tempfile.TemporaryFile() as outcome:
        log = _Log(log_file)
        command = [sys.executable, "-P", "-m", "polyhead.launch.api.rank", str(outcome.fileno()), *arguments]
        with ExitStack() as cleanup:
            children = []
            for environment in environments:
                child = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=log_file,
                    stderr=log_file,
                    pass_fds=[outcome.fileno()],
                    start_new_session=True,  # an interrupt reaches the caller alone
                )
                cleanup.enter_context(child)
                cleanup.callback(child.kill)
                children.append(child)
            try:
                status = _wait(children, log)
            except BaseException:
                print("stopping and saving; interrupt again to give that up", file=sys.stderr, flush=True)
                for child in children:
                    child.terminate()
                _wait(children, log)
                raise
        if status:
            raise _failure(status, log.error)
        outcome.seek(0)
        run_dir, record = json.load(outcome)
    return Results.of(Path(run_dir), record)


def _flattened(overrides: Iterable[str | Iterable[str]]) -> list[str]:
    """Return the overrides as one list, whether they were given one by one or in lists."""
    flat = []
    for given in overrides:
        is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        for override in given if is_list else [given]:
            if not isinstance(override, str):
                raise TypeError(f'an override is a text such as "train.max_steps=100", and not {override!r}')
            flat.append(override)
    return flat


def _environments(ranks: int) -> list[dict[str, str]]:
    """Return the environment variables of each child."""
    shared = os.environ | {
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if os.path.abspath(path) != os.getcwd()),
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        # torchrun keeps one store for all calls. `Ranks` prefixes its keys with this, so each call has its own.
        "TORCHELASTIC_RESTART_COUNT": f"{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}-{next(_calls)}",
    }
    if not isinstance(ranks, int) or ranks < 1:
        raise InputError(f"ranks={ranks!r} is impossible: it should be 1 or more.")
    if ranks == 1:
        return [shared]
    if int(os.environ.get("WORLD_SIZE") or srun_tasks() or 1) > 1:
        raise InputError(f"a launcher has started this process as one of several ranks, so leave out ranks={ranks}.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared |= {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


class _Log:
    """Copies the children's output to `sys.stderr`, except for the error message, which becomes the exception."""

    def __init__(self, file: IO[bytes]) -> None:
        self.error = ""
        self._file, self._offset, self._unfinished = file, 0, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def relay(self) -> None:
        while chunk := os.pread(self._file.fileno(), 1 << 16, self._offset):
            self._offset += len(chunk)
            *lines, self._unfinished = (self._unfinished + self._decoder.decode(chunk)).split("\n")
            for line in lines:
                if line.startswith("error: ") and not self.error:
                    self.error = line.removeprefix("error: ")
                else:
                    print(line, file=sys.stderr, flush=True)


def _wait(children: list[subprocess.Popen[bytes]], log: _Log) -> int:
    """Relay the log until the children have ended, and return the first exit status that was not 0."""
    status, deadline = 0, float("inf")
    while True:
        statuses = [child.poll() for child in children]
        log.relay()
        if not status and (status := next(filter(None, statuses), 0)):
            deadline = time.monotonic() + _GRACE_SECONDS
        if None not in statuses or time.monotonic() > deadline:
            return status
        time.sleep(_POLL_SECONDS)


def _failure(status: int, message: str) -> Failure:
    if status == Stopped.exit_status:
        return Stopped("the run was asked to stop before it was finished. The same call continues it.")
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with exit status {status}"
    kind = InputError if status == InputError.exit_status else Failure
    return kind(message or f"training {ending}. Its output, or that of rank 0, may say why.")
