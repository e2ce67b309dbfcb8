"""Ends the whole job, and names the rank, when one dies, hangs or cannot be reached.

Every rank posts a pulse to the rendezvous store. Rank 0 watches all of them, and the others watch rank 0. Time is
counted in a thread's own ticks, so a job that was suspended as a whole is not taken for a hung one.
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
from typing import NamedTuple, NoReturn

import torch.distributed as dist

_TICKS_ONCE_BROKEN = 6  # of silence that convict a rank, when some connection has already broken
_WAITING_IN = ("/torch/distributed/", "/torch/cuda/", "/deepspeed/comm/")


class Pulse(NamedTuple):
    beat: int = 0
    exchanges: int = 0  # with the other ranks, so far
    still: int = 0  # ticks that the main thread has spent on one instruction
    waiting: bool = False  # that instruction waits for other ranks
    place: str = ""
    broken: bool = False  # a connection of this rank has closed
    status: int = 0  # the job is ending with it, and the reason has been printed


class Watchdog:
    def __init__(self, store: dist.Store, rank: int, hosts: list[str]) -> None:
        """`store` is a connection of its own, on which every rank has called `enrol`."""
        self.limit: float | None = None  # seconds of silence or standstill
        self.exchanges = 0
        self._store, self._rank, self._hosts = store, rank, hosts
        self._tick = min(5.0, max(0.5, len(hosts) / 200))
        self._pulses = dict.fromkeys(range(len(hosts)) if rank == 0 else (0, rank), Pulse())
        self._patient = self._broken = False
        self._status = 0
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._post, self._watch)]
        for thread in self._threads:
            thread.start()

    @staticmethod
    def enrol(store: dist.Store, rank: int) -> None:
        store.set(f"pulse/{rank}", json.dumps(Pulse()))

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """For work of any length on rank 0, which may also keep its other threads from running."""
        self._patient = True
        try:
            yield
        finally:
            self._patient = False

    def await_verdict(self) -> None:
        """After a connection broke. It returns only if every rank is still alive."""
        self._broken = True
        time.sleep(4 * _TICKS_ONCE_BROKEN * self._tick)

    def end_job(self, status: int, message: str | None = None) -> NoReturn:
        """Other threads may be stuck in a collective, so there is no orderly way out."""
        if message and not self._status:
            with suppress(OSError):
                print(f"error: {message}", file=sys.stderr, flush=True)
        self._status = self._status or status
        if len(self._hosts) > 1:
            time.sleep((4 if self._rank == 0 else 2) * self._tick)  # for the others to hear of it
        os._exit(self._status)

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def name(self, ranks: list[int]) -> str:
        named = ", ".join(f"rank {rank} on {self._hosts[rank]}" for rank in ranks[:8])
        return named + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")

    def _post(self) -> None:
        """Apart from `_watch`, because a call to the store blocks when the link is cut."""
        keys = [f"pulse/{rank}" for rank in self._pulses]
        beat, still, before = 0, 0, None
        while not self._closed.wait(self._tick):
            spot, waiting, place = _main_thread()
            still = still + 1 if (spot, self.exchanges) == before and not self._patient else 0
            beat, before = beat + 1, (spot, self.exchanges)
            pulse = Pulse(beat, self.exchanges, still, waiting, place, self._broken, self._status)
            try:
                self._store.set(f"pulse/{self._rank}", json.dumps(pulse))
                posted = self._store.multi_get(keys)
            except RuntimeError:
                self._broken = True
                return
            self._pulses = {rank: Pulse(*json.loads(text)) for rank, text in zip(self._pulses, posted, strict=True)}

    def _watch(self) -> None:
        silence, before = dict.fromkeys(self._pulses, 0), self._pulses
        while not self._closed.wait(self._tick):
            pulses = self._pulses
            silence = {rank: silence[rank] + 1 if pulses[rank].beat == before[rank].beat else 0 for rank in pulses}
            before = pulses
            if self._patient:  # this rank's own pulse still shows whether rank 0's host can be reached
                silence[0] = 0
            if status := max(pulse.status for pulse in pulses.values()):
                self.end_job(status)
            if verdict := self._silent(pulses, silence) or self._hung(pulses):
                # Of the ranks that have lost rank 0, one speaks for each host.
                speaks = self._rank <= 1 or self._hosts[self._rank] != self._hosts[self._rank - 1]
                self.end_job(1, f"{verdict} The same command continues from the last checkpoint." if speaks else None)

    def _silent(self, pulses: dict[int, Pulse], silence: dict[int, int]) -> str | None:
        broken = self._broken or any(pulse.broken for pulse in pulses.values())
        allowed = _TICKS_ONCE_BROKEN if broken else (self.limit or math.inf) / self._tick
        if (longest := max(silence.values())) < allowed or len(self._hosts) == 1:
            return None
        lost = [rank for rank, ticks in silence.items() if ticks >= longest / 2] if self._rank == 0 else [0]
        return f"{self.name(lost)} gave no sign for {longest * self._tick:.0f} s: dead, frozen or cut off."

    def _hung(self, pulses: dict[int, Pulse]) -> str | None:
        """When all stand still, those that wait for nobody are the cause; failing that, those furthest behind."""
        seconds = min(pulse.still for pulse in pulses.values()) * self._tick
        if self._rank != 0 or seconds < (self.limit or math.inf):
            return None
        least = min((pulse.waiting, pulse.exchanges) for pulse in pulses.values())
        stuck = [rank for rank, pulse in pulses.items() if (pulse.waiting, pulse.exchanges) == least]
        return f"{self.name(stuck)} hung for {seconds:.0f} s (run.hang_seconds), at {pulses[stuck[0]].place}."


def _main_thread() -> tuple[list[tuple[int, int]], bool, str]:
    """The instruction that each of its frames is at, whether it waits for other ranks, and the innermost line."""
    top = sys._current_frames()[threading.main_thread().ident or 0]
    file = top.f_code.co_filename
    spot = [(id(frame), frame.f_lasti) for frame, _ in traceback.walk_stack(top)]
    return spot, any(part in file for part in _WAITING_IN), f"{file}:{top.f_lineno}"
