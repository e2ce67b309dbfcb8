"""Writing checkpoints while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from polyhead.data_pipeline.errors import Failure


class Saver:
    """One write at a time, so that the host holds one copy of the state."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "saver")
        self._pending: Future[None] | None = None

    def start(self, write: Callable[[], None]) -> None:
        self.wait()
        self._pending = self._pool.submit(write)

    def wait(self) -> None:
        """Raises what the write raised."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def failure(self) -> Failure | None:
        """Of a write that has ended. It does not wait."""
        try:
            if self._pending is not None and self._pending.done():
                self.wait()
        except Failure as failure:
            return failure
        return None

    def close(self) -> None:
        self._pool.shutdown()
