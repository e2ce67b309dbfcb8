"""Find out how far this rank's GPU has come, so that the watchdog can tell which GPU hangs.

A host only queues work for its GPU. When one GPU hangs, the others wait for it in the next collective, and all hosts
come to stand at much the same line. What differs is that the hung GPU has not finished its last backward pass.
This has run with stand-ins for CUDA's events, and not on GPUs.
"""

import threading
from collections import deque

import torch

_KEPT = 1024  # more steps than a host can queue ahead of its GPU


class GpuProgress:
    """Counts the steps whose backward pass the GPU has finished. `finished` is None while that is unknown."""

    def __init__(self) -> None:
        self.finished: int | None = None
        self._events: deque[tuple[int, torch.cuda.Event]] = deque(maxlen=_KEPT)
        self._asking: threading.Thread | None = None

    def mark(self) -> None:
        """Queue an event behind the work of the current stream. It does not wait for the GPU."""
        event = torch.cuda.Event()
        event.record()
        self._events.append((self._events[-1][0] + 1 if self._events else 1, event))

    def ask(self) -> None:
        """Update `finished` in the background, because a driver whose GPU hangs may never answer."""
        if self._events and not (self._asking and self._asking.is_alive()):
            self._asking = threading.Thread(target=self._count, daemon=True)
            self._asking.start()

    def _count(self) -> None:
        try:
            self.finished = next((step for step, event in reversed(self._events.copy()) if event.query()), 0)
        except RuntimeError:  # the GPU has failed outright
            self.finished = 0
