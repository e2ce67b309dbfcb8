"""Keep translated files on the disk until their clients have had time to fetch them."""

import secrets
import tempfile
import threading
import time
from pathlib import Path

_KEPT_SECONDS, _KEPT_BYTES = 1800, 1 << 30


class Downloads:
    """Each file has a key that cannot be guessed. The oldest go after half an hour, or beyond a gigabyte in all."""

    def __init__(self) -> None:
        self._folder, self._lock = tempfile.TemporaryDirectory(prefix="polyhead-serve-"), threading.Lock()
        self._files: dict[str, tuple[str, float, int]] = {}  # Each has its name, its time and its size.

    def add(self, name: str, content: bytes) -> str:
        key = secrets.token_hex(16)
        Path(self._folder.name, key).write_bytes(content)
        with self._lock:
            self._expire(len(content))
            self._files[key] = name, time.monotonic(), len(content)
        return key

    def get(self, key: str) -> tuple[str, bytes] | None:
        """Return a file's name and content, or None if there is none with this key."""
        with self._lock:
            self._expire(0)
            return (self._files[key][0], Path(self._folder.name, key).read_bytes()) if key in self._files else None

    def _expire(self, coming: int) -> None:
        total = coming + sum(size for _, _, size in self._files.values())
        for key, (_, made, size) in list(self._files.items()):
            if total <= _KEPT_BYTES and time.monotonic() - made < _KEPT_SECONDS:
                break
            Path(self._folder.name, key).unlink(missing_ok=True)
            del self._files[key]
            total -= size

    def close(self) -> None:
        self._folder.cleanup()
