"""This module keeps compiled kernels, Triton's and the CPU's, on the host's own disk.

Triton's default is the home folder. On a cluster all hosts share that, and ranks that compile the same kernel at once
find each other's files stale or missing.
"""

import atexit
import logging
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from json import JSONDecodeError
from pathlib import Path
from typing import Any
from unittest.mock import patch

from polyhead.data_pipeline.errors import Failure

log = logging.getLogger(__name__)

_VARIABLE = "TRITON_CACHE_DIR"
_USERS_CHOICES = (_VARIABLE, "TRITON_HOME")
_LOCAL = ("/tmp", "/var/tmp", "/dev/shm")  # These are tried after TMPDIR.


def keep_local() -> None:
    """Point Triton at a folder of this user and this host, unless the user has chosen one."""
    if not any(os.environ.get(name) for name in _USERS_CHOICES) and (folder := private_folder("triton")):
        os.environ[_VARIABLE] = str(folder)


def private_folder(name: str) -> Path | None:
    """Return a lasting temporary folder of this user and this host, or None if none can be made."""
    for root in _roots():
        folder = root / f"polyhead-{name}-{os.getuid()}-{socket.gethostname()}"  # TMPDIR may be shared by hosts too.
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            # Code is loaded from it, so nobody else may have made it or be able to write to it.
            found = folder.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022:
                return folder
    return None


def launch(kernel: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    """Launch a Triton kernel, given with its grid. If its cache fails, move to a new one and try again.

    A launch compiles the kernel if need be, and touches files only before the kernel runs, so it is safe to repeat.
    """
    try:
        kernel(*arguments, **options)
        return
    except (OSError, JSONDecodeError) as error:
        problem = error
    for root in _roots():
        with suppress(OSError):
            folder = tempfile.mkdtemp(prefix="polyhead-triton-", dir=root)
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            os.environ[_VARIABLE] = folder
            # The compiler's temporary files move too, since it may be their disk that is full.
            with patch.object(tempfile, "tempdir", folder), patch.dict(os.environ, TMPDIR=folder):
                kernel(*arguments, **options)
            log.warning("Triton's cache failed (%s); this process now uses %s", problem, folder)
            return
    raise Failure(f"Triton cannot compile a kernel in any temporary folder ({problem}). Set {_VARIABLE} and TMPDIR.")


def _roots() -> Iterator[Path]:
    """Yield the temporary folders from which a shared library may be loaded, as Triton keeps one in its cache."""
    for root in dict.fromkeys(filter(None, (os.environ.get("TMPDIR"), *_LOCAL))):
        if os.access(root, os.W_OK) and not os.statvfs(root).f_flag & getattr(os, "ST_NOEXEC", 0):
            yield Path(root).absolute()
