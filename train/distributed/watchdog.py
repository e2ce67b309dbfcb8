"""End the whole job, and name the rank at fault, when a rank dies, hangs or cannot be reached.

Every rank posts a heartbeat to the rendezvous store once a tick. Rank 0 watches all heartbeats, and the others watch
rank 0's. Time is counted in a thread's own ticks and not by the clock, so a job that was suspended as a whole is not
mistaken for a hung one.
"""

import json
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import NamedTuple, NoReturn

import torch.distributed as dist

from polyhead.data_pipeline.imports import collector_paused
from polyhead.train.distributed.gpu_progress import GpuProgress

_TICKS_ONCE_BROKEN = 6  # once a connection has broken, a rank that is silent for this many ticks counts as lost
# A main thread whose innermost frame is in one of these packages is taken to be waiting for other ranks.
_WAITING_IN = ("/torch/distributed/", "/torch/cuda/", "/deepspeed/comm/")
_READING_STACK = threading.Lock()


def wait_for_ranks(work: dist.Work) -> None:
    """Wait for a collective that was started with `async_op`, so that the watchdog does not blame the waiting rank."""
    work.wait()


class Frame(NamedTuple):
    """Records where one call of a thread stands. Two records are equal if that call has not moved on."""

    identity: int
    code: CodeType
    instruction: int
    line: int

    @property
    def place(self) -> str:
        return f"{self.code.co_filename}:{self.line}"


class Heartbeat(NamedTuple):
    """Holds what a rank reports about itself at each tick."""

    beat: int = 0  # rises by one with each heartbeat
    exchanges: int = 0  # the number of collectives that it has entered through `Ranks`
    still: int = 0  # ticks that the main thread has spent on one instruction
    waiting: bool = False  # whether that instruction waits for other ranks
    place: str = ""  # that instruction's file and line
    broken: bool = False  # whether a connection of this rank has closed
    status: int = 0  # if not 0, the job is ending with this exit status, and the reason has been printed
    gpu_steps: int | None = None  # the backward passes that its GPU has finished; known only during a long standstill


class Watchdog:
    """Posts this rank's heartbeat and checks those of others, in two background threads."""

    def __init__(self, store: dist.Store, rank: int, hosts: list[str]) -> None:
        """Start the threads. `store` is a connection for the watchdog alone, and every rank has called `register`."""
        self.limit: float | None = None  # the seconds of silence or standstill that end the job; None is no limit
        self.exchanges = 0
        self.gpu = GpuProgress()  # on a GPU, the engine marks the end of each step's last backward pass
        self._store, self._rank, self._hosts = store, rank, hosts
        self._tick = min(5.0, max(0.5, len(hosts) / 200))
        self._heartbeats = dict.fromkeys(range(len(hosts)) if rank == 0 else (0, rank), Heartbeat())
        self._paused = self._broken = False
        self._status = 0
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._post, self._watch)]
        for thread in self._threads:
            thread.start()

    @staticmethod
    def register(store: dist.Store, rank: int) -> None:
        """Post a rank's first heartbeat, so that reading its key never blocks."""
        store.set(f"pulse/{rank}", json.dumps(Heartbeat()))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Suspend the time limit while rank 0 does work of any length, which may also block its other threads."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def await_verdict(self) -> None:
        """After a connection broke, give the watchdog time to find the lost rank and end the job.

        This returns only if every rank is still alive.
        """
        self._broken = True
        time.sleep(4 * _TICKS_ONCE_BROKEN * self._tick)

    def end_job(self, status: int, message: str | None = None) -> NoReturn:
        """Print `message`, let the other ranks learn the exit status, and exit the process at once.

        Other threads may be stuck in a collective, so an orderly shutdown is impossible.
        """
        if message and not self._status:
            with suppress(OSError):
                print(f"error: {message}", file=sys.stderr, flush=True)
        self._status = self._status or status
        if len(self._hosts) > 1:
            time.sleep((4 if self._rank == 0 else 2) * self._tick)  # the next heartbeat tells the others
        os._exit(self._status)

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def name(self, ranks: list[int]) -> str:
        """Name ranks and their hosts for a message, as in "rank 2 on node7"."""
        named = ", ".join(f"rank {rank} on {self._hosts[rank]}" for rank in ranks[:8])
        return named + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")

    def _post(self) -> None:
        """Post this rank's heartbeat and fetch the watched ones at each tick.

        This runs in another thread than `_watch`, because a call to the store blocks when the network link is cut.
        """
        keys = [f"pulse/{rank}" for rank in self._heartbeats]
        beat, still, before = 0, 0, None
        while not self._closed.wait(self._tick):
            spot, waiting, place = _main_thread()
            still = still + 1 if (spot, self.exchanges) == before and not self._paused else 0
            beat, before = beat + 1, (spot, self.exchanges)
            if still * self._tick >= (self.limit or math.inf) / 2:
                self.gpu.ask()
            else:
                self.gpu.finished = None
            heartbeat = Heartbeat(
                beat, self.exchanges, still, waiting, place, self._broken, self._status, self.gpu.finished
            )
            try:
                self._store.set(f"pulse/{self._rank}", json.dumps(heartbeat))
                posted = self._store.multi_get(keys)
            except RuntimeError:
                self._broken = True
                return
            self._heartbeats = {
                rank: Heartbeat(*json.loads(text)) for rank, text in zip(self._heartbeats, posted, strict=True)
            }

    def _watch(self) -> None:
        """Check the latest heartbeats at each tick, and end the job if a rank is lost, hung or exiting."""
        silence, before = dict.fromkeys(self._heartbeats, 0), self._heartbeats
        while not self._closed.wait(self._tick):
            heartbeats = self._heartbeats
            silence = {
                rank: silence[rank] + 1 if heartbeats[rank].beat == before[rank].beat else 0 for rank in heartbeats
            }
            before = heartbeats
            if self._paused:  # this rank's own heartbeat still shows whether rank 0's host can be reached
                silence[0] = 0
            if status := max(heartbeat.status for heartbeat in heartbeats.values()):
                self.end_job(status)
            if verdict := self._silent(heartbeats, silence) or self._hung(heartbeats):
                # Of the ranks that have lost rank 0, one on each host prints the message.
                speaks = self._rank <= 1 or self._hosts[self._rank] != self._hosts[self._rank - 1]
                self.end_job(1, f"{verdict} The same command continues from the last checkpoint." if speaks else None)

    def _silent(self, heartbeats: dict[int, Heartbeat], silence: dict[int, int]) -> str | None:
        """Return a message that names the ranks whose heartbeat has stopped, or None if there are none."""
        broken = self._broken or any(heartbeat.broken for heartbeat in heartbeats.values())
        allowed = _TICKS_ONCE_BROKEN if broken else (self.limit or math.inf) / self._tick
        if (longest := max(silence.values())) < allowed or len(self._hosts) == 1:
            return None
        lost = [rank for rank, ticks in silence.items() if ticks >= longest / 2] if self._rank == 0 else [0]
        return f"{self.name(lost)} sent no heartbeat for {longest * self._tick:.0f} s: dead, frozen or cut off."

    def _hung(self, heartbeats: dict[int, Heartbeat]) -> str | None:
        """Return a message that names the ranks at fault if all ranks have stood still for too long, or else None.

        If the GPUs have finished different numbers of steps, those that are behind are at fault. Otherwise it is the
        ranks that wait for nobody and, among those or failing those, the ones that have entered the fewest collectives.
        """
        seconds = min(heartbeat.still for heartbeat in heartbeats.values()) * self._tick
        if self._rank != 0 or seconds < (self.limit or math.inf):
            return None
        least = min((heartbeat.waiting, heartbeat.exchanges) for heartbeat in heartbeats.values())
        stuck = [rank for rank, heartbeat in heartbeats.items() if (heartbeat.waiting, heartbeat.exchanges) == least]
        steps = {rank: beat.gpu_steps for rank, beat in heartbeats.items() if beat.gpu_steps is not None}
        behind = [rank for rank in steps if steps[rank] < max(steps.values())]
        how_long = f"hung for {seconds:.0f} s (run.hang_seconds), at {heartbeats[(behind or stuck)[0]].place}."
        if behind:
            return f"{self.name(behind)} {how_long} Its GPU is behind the others; look for Xid errors in its dmesg."
        if len(stuck) == len(heartbeats) > 1:
            return f"all {len(stuck)} ranks {how_long} None is behind the others, so suspect a link or a shared disk."
        return f"{self.name(stuck)} {how_long}"


def stack_of(thread: threading.Thread) -> list[Frame]:
    """Return a running thread's frames, innermost first, or an empty list if it has ended.

    The garbage collector is paused meanwhile. Python 3.11 may start it in the middle of reading a frame, and freeing a
    tensor lets the thread run on and leave that frame, which crashes the process.
    """
    with _READING_STACK, collector_paused():
        top = sys._current_frames().get(thread.ident or 0)
        frames = traceback.walk_stack(top) if top else ()
        return [Frame(id(frame), frame.f_code, frame.f_lasti, line) for frame, line in frames]


def _main_thread() -> tuple[list[Frame], bool, str]:
    """Return the main thread's frames, whether it waits for other ranks, and its innermost line."""
    if not (frames := stack_of(threading.main_thread())):
        return frames, False, "its end"
    code = frames[0].code
    waiting = code is wait_for_ranks.__code__ or any(part in code.co_filename for part in _WAITING_IN)
    return frames, waiting, frames[0].place
