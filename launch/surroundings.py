"""Turn the faults of a process's surroundings, such as a closed stream, a full disk or too little memory, into words.

Nothing heavy is imported here, since every command starts with it, and memory may have run out when it is needed.
"""

import errno
import io
import os
import re
import select
import sys
from typing import Any

from polyhead.data_pipeline.errors import Failure

# PyTorch, C++ and Rust libraries and the dynamic loader report these with no exception class of their own.
_NO_MEMORY = re.compile(
    r"(can't|cannot|could not|unable to|failed to) allocate|not enough memory|out of memory|bad_alloc|ALLOC_FAILED"
    r"|failed to map segment|cannot map zero-fill",
    re.I,
)
_SYSTEM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EROFS, errno.EACCES, errno.EIO)
_OF_THE_SYSTEM = re.compile(
    r"\(os error \d+\)|can't start new thread|Could not determine home directory|"
    + "|".join(re.escape(os.strerror(number)) for number in _SYSTEM_ERRORS)
)
_NO_FOLDER = "the working folder has been deleted. Change to one that exists."


class _Input(io.RawIOBase):
    """This stands in for a closed stdin, so that only a command that reads it fails."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise OSError(errno.EBADF, "stdin is closed")


class _Output(io.FileIO):
    """This writes to stdout or stderr, and drops all that follows a failed write, so that Python's exit is quiet.

    A failure of stdout is raised, and kept in case a library swallows it. One of stderr only costs the messages.
    """

    error: Exception | None = None

    def write(self, data: Any) -> int:
        try:
            while self.error is None:
                if (count := super().write(data)) is not None:
                    return count
                select.select([], [self], [])  # Another program has made the pipe or terminal non-blocking.
        except BrokenPipeError as error:
            self.error = BrokenPipeError(error.errno, error.strerror, "stdout")
        except OSError as error:
            cause = "it is closed" if error.errno == errno.EBADF else error.strerror
            self.error = Failure(f"cannot write to stdout: {cause}.")
        else:
            return len(data)
        if self.fileno() == 1:
            raise self.error from None
        return len(data)


def guard_streams() -> None:
    """Make the standard streams safe to use, however they were left. Streams that a caller has replaced are kept."""
    for descriptor, mode in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            # The next file to be opened would get this number, and with it whatever a library prints. The stand-ins
            # for stdin and stdout are opened the wrong way round, so that using them still fails.
            os.set_inheritable(os.open(os.devnull, mode), True)
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_Input()), "utf-8")
    if sys.stdout is None or sys.stdout is sys.__stdout__:
        sys.stdout = _guarded(sys.stdout, 1, "surrogateescape")
    if sys.stderr is None or sys.stderr is sys.__stderr__:
        sys.stderr = _guarded(sys.stderr, 2, "backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # a result is not lost for one sign that the locale lacks


def _guarded(stream: Any, descriptor: int, errors: str) -> io.TextIOWrapper:
    by_line = stream is None or stream.line_buffering or stream.write_through
    if stream is not None:
        stream.flush()
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding if stream else "utf-8", errors, line_buffering=by_line)


def flush_stdout() -> None:
    """Flush stdout, and raise an error if anything that was ever written to it has been lost."""
    sys.stdout.flush()
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(raw, _Output) and raw.error:
        raise raw.error


def check_working_folder() -> None:
    """Raise a Failure if the working folder is gone. Importing PyTorch there could abort the process."""
    if not _has_working_folder():
        raise Failure(_NO_FOLDER)


def _has_working_folder() -> bool:
    try:
        return bool(os.getcwd())
    except OSError:
        return False


def explain(error: BaseException) -> Failure | None:
    """Return the failure to report if the surroundings caused this error, or None if it is a bug.

    A Failure is returned as it is. With POLYHEAD_TRACEBACK=1 nothing else is explained, so that its origin shows.
    """
    if isinstance(error, Failure):
        return error
    if os.environ.get("POLYHEAD_TRACEBACK") == "1":
        return None
    text = str(error).strip().partition("\n")[0][:300].rstrip(".")
    is_foreign = isinstance(error, RuntimeError | ImportError | OSError) or type(error).__module__ != "builtins"
    if isinstance(error, MemoryError) or (is_foreign and _NO_MEMORY.search(text)):
        detail = f" ({text})" if text else ""
        return Failure(f"out of memory{detail}. Free some, or use smaller batches or a smaller model.")
    if not _has_working_folder():
        return Failure(_NO_FOLDER)
    if isinstance(error, OSError):
        names = " and ".join(str(name) for name in (error.filename, error.filename2) if name is not None)
        return Failure(f"{names}{': ' * bool(names)}{error.strerror or text or type(error).__name__}.")
    if is_foreign and _OF_THE_SYSTEM.search(text):
        return Failure(f"{text}.")
    if isinstance(error, ModuleNotFoundError) and not (error.name or "polyhead").startswith("polyhead"):
        return Failure(f"the module {error.name} is not installed. Install Polyhead again, with its dependencies.")
    return explain(error.__cause__) if error.__cause__ else None
