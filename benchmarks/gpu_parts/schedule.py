"""Run parts side by side on the GPUs that are free, each in processes of its own and under a time limit."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil

_LEAST_SECONDS = 5  # no part is started with less time left than this
_AFTER_FAILURE_SECONDS = 5  # once a rank has failed, the others get this long to say why


@dataclass
class Part:
    """Describes a command, and holds what came of it.

    A command for several GPUs is started once for each, as the ranks of one job. It reports figures by appending rows
    of JSON to the file `$GPU_CHECK_ROWS`, so those that it had reported survive a crash or a hang.
    """

    name: str
    command: Sequence[str]
    seconds: float  # its time limit
    gpus: int = 1
    share: Fraction = Fraction(1)  # how much of each GPU it claims; 1 for a part that is timed
    needs: tuple[str, ...] = ()  # the parts that must pass first
    shows_log: bool = False  # whether its output is its result

    status: str = "waiting"  # then "running", and "passed", "failed", "timed out", "interrupted" or "not run: ..."
    took: float = 0.0
    rows: list[dict[str, Any]] = field(default_factory=list)
    log: str = ""


class _Job:
    """Holds the processes of a running part."""

    def __init__(self, part: Part, slots: list[int], folder: Path, env: Mapping[str, str], deadline: float) -> None:
        self.part, self.slots, self._started = part, slots, time.monotonic()
        self._deadline = min(deadline, self._started + part.seconds)
        self._log, self._rows = (folder / f"{uuid4().hex}.{suffix}" for suffix in ("log", "jsonl"))
        self._rows.touch()
        env = {**env, "GPU_CHECK_ROWS": str(self._rows)}
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            job = {"WORLD_SIZE": str(part.gpus), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
        ranks = [{**job, "RANK": str(n), "LOCAL_RANK": str(n)} for n in range(part.gpus)] if part.gpus > 1 else [{}]
        with self._log.open("ab") as log:
            self._processes = [
                subprocess.Popen(
                    part.command,
                    env={**env, **rank},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for rank in ranks
            ]

    def ending(self) -> str | None:
        """Return the status with which the part must now end, or None if it goes on."""
        statuses, now = [process.poll() for process in self._processes], time.monotonic()
        if any(statuses):
            self._deadline = min(self._deadline, now + _AFTER_FAILURE_SECONDS)
        if None in statuses and now < self._deadline:
            return None
        return "failed" if any(statuses) else "timed out" if None in statuses else "passed"

    def end(self, status: str) -> None:
        """Kill what is left of the part, with all that it has started, and read what it wrote."""
        for process in self._processes:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []:
                    with suppress(psutil.Error):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a GPU's driver cannot be killed
                process.wait(1)
        self.part.status, self.part.took = status, time.monotonic() - self._started
        self.part.log = self._log.read_text(errors="replace")
        self.part.rows = [json.loads(line) for line in self._rows.read_text().split("\n")[:-1]]


class Schedule:
    """Starts each part as soon as its needs have passed and enough GPUs are free. Earlier parts choose first."""

    def __init__(self, devices: list[str], folder: Path, env: Mapping[str, str], report: Callable[[], None]) -> None:
        """`devices` are the GPUs as CUDA_VISIBLE_DEVICES names them. `report` is called whenever a part has ended."""
        self._devices, self._folder, self._env, self._report = devices, folder, env, report
        self._jobs: list[_Job] = []

    def run(self, parts: list[Part], deadline: float) -> None:
        """Run the parts until all have ended, or until `time.monotonic()` reaches the deadline."""
        self._report()
        try:
            while any(part.status in ("waiting", "running") for part in parts):
                for part in parts:
                    if part.status == "waiting":
                        self._try_to_start(part, [other for other in parts if other.name in part.needs], deadline)
                time.sleep(0.1)
                for job in [*self._jobs]:
                    if status := job.ending():
                        job.end(status)
                        self._jobs.remove(job)
                        print(f"{job.part.name}: {status} after {job.part.took:.0f} s", file=sys.stderr, flush=True)
                        self._report()
        finally:
            for job in self._jobs:
                job.end("interrupted")
            self._report()

    def _try_to_start(self, part: Part, needs: list[Part], deadline: float) -> None:
        # The fullest GPUs that have room come first, so that parts which share leave the others whole.
        load = [sum(job.part.share for job in self._jobs if n in job.slots) for n in range(len(self._devices))]
        free = sorted((n for n, used in enumerate(load) if used + part.share <= 1), key=lambda n: -load[n])
        if lost := [need.name for need in needs if need.status not in ("waiting", "running", "passed")]:
            part.status = f"not run: it needs {lost[0]}"
        elif deadline - time.monotonic() < _LEAST_SECONDS:
            part.status = "not run: no time was left"
        elif len(free) >= part.gpus and all(need.status == "passed" for need in needs):
            slots = sorted(free[: part.gpus])
            visible = {"CUDA_VISIBLE_DEVICES": ",".join(filter(None, (self._devices[n] for n in slots)))}
            self._jobs.append(_Job(part, slots, self._folder, {**self._env, **(visible if slots else {})}, deadline))
            part.status = "running"
