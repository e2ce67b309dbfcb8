"""Write files and folders atomically (whole or not at all).

Each write goes to a temporary name of its own, such as `.NAME.3fa9c1d2e07b.partial`, so that concurrent writers cannot
mix their output. Nothing here deletes a file that the caller has not named as its own.
"""

import errno
import fcntl
import os
import re
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polyhead.data_pipeline.errors import Failure, InputError

_PARTIAL = re.compile(r"\.(.*)\.[0-9a-f]{12}\.partial", re.S)
_FATAL_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGXCPU)
_unfinished: set[Path] = set()  # These paths must go if a signal ends the process.
os.register_at_fork(after_in_child=_unfinished.clear)


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn an `OSError` into a `Failure` that says "cannot `action`", with the file and the reason."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename and str(error.filename) not in action else ""
        raise Failure(f"cannot {action}: {place}{error.strerror or error}.") from None


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the folder {path}: {error.strerror}.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block raises no exception.

    An existing file keeps its mode, and its owner where that is allowed. A symbolic link stays, and its target changes.
    """
    target = Path(os.path.realpath(path))
    old, partial = target.stat() if target.exists() else None, _partial_name(target)
    try:
        with _temporary(partial):
            partial.touch(0o600 if old else 0o666, exist_ok=False)
            yield partial
            sync(partial)
            if old:
                _copy_permissions(old, partial)
            try:
                partial.replace(target)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                shutil.copyfile(partial, target)  # A file that is mounted into a container cannot be replaced.
    except OSError as error:
        if error.filename == str(partial):
            error.filename, error.filename2 = str(path), None
        raise


@contextmanager
def atomic_folder(path: Path, replaces: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty temporary folder, whose files appear in `path` if the block raises no exception.

    `replaces` names the files in `path` that are the caller's, and go. A folder that is missing, or holds only those,
    is swapped in one step. Any other folder stays, since it may be a mount point or a shell's working folder, and the
    files are moved into it one by one.
    """
    try:
        in_place = os.path.lexists(path) and not _is_swappable(path, replaces)
        with _temporary(_partial_name(path / "new" if in_place else path)) as partial:
            partial.mkdir(parents=True)
            yield partial
            for file in [*partial.rglob("*"), partial]:
                sync(file)
            if _is_swappable(path, replaces) and not in_place:
                _copy_permissions(path.stat(), partial)
                with _temporary(_partial_name(path)) as old:
                    path.rename(old)
                    try:
                        partial.rename(path)
                    finally:
                        if not path.exists():
                            old.rename(path)
            elif path.exists():
                _move_files(partial, path, replaces)
            else:
                partial.rename(path)
            sync(path if in_place else path.parent)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror or error}. Earlier files are untouched.") from None


def remove_folder(path: Path, ours: Collection[str]) -> None:
    """Delete the files named `ours` from a folder, and the folder too if it holds nothing else.

    In that case it is renamed first, so that an interruption cannot leave half of it under its name.
    """
    if _is_swappable(path, ours):
        shutil.rmtree(path.rename(_partial_name(path)), ignore_errors=True)
    elif path.is_dir() and not path.is_symlink():
        for name in ours:
            (path / name).unlink(missing_ok=True)
        with suppress(OSError):
            path.rmdir()


def is_partial(path: Path) -> bool:
    """Return whether a path has the temporary name of an atomic write."""
    return bool(_PARTIAL.fullmatch(path.name))


def remove_partials(folder: Path, names: Collection[str] | None = None) -> None:
    """Delete what killed writes of these names, or of any, left in a folder. The caller must be its only writer."""
    for path in folder.glob(".*.partial"):
        if (match := _PARTIAL.fullmatch(path.name)) and (names is None or match[1] in names):
            _delete(path)


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(6)}.partial")  # A name may have 255 bytes.


def _is_swappable(folder: Path, ours: Collection[str]) -> bool:
    if not folder.is_dir() or folder.is_symlink() or folder.is_mount() or folder.samefile("."):
        return False
    return bool(names := os.listdir(folder)) and all(name in ours for name in names)


def _move_files(source: Path, folder: Path, replaces: Collection[str]) -> None:
    """Move all of `source` into `folder`. `config.json` goes last, because readers know a model by it."""
    names = sorted(os.listdir(source), key=lambda name: (name == "config.json", name))
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        present = set(os.listdir(folder))
        if taken := sorted(present.intersection(names).difference(replaces)):
            raise FileExistsError(errno.EEXIST, f"it holds {taken[0]} already")
        added = {folder / name for name in names if name not in present}
        _unfinished.update(added)
        try:
            for name in names:
                (source / name).replace(folder / name)
        except BaseException:
            for path in added:
                _delete(path)
            raise
        finally:
            _unfinished.difference_update(added)
        for name in present.intersection(replaces).difference(names):
            (folder / name).unlink()
    finally:
        os.close(descriptor)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.chown(path, *owner)
    with suppress(OSError):  # Some file systems have no modes.
        path.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """Delete `path` after the block, or at once if a signal arrives that would end the process without clean-up."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in _FATAL_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    _unfinished.add(path)
    for number in unhandled:
        signal.signal(number, _clean_up_and_die)
    try:
        yield path
    finally:
        _delete(path)
        _unfinished.discard(path)
        for number in unhandled:
            if signal.getsignal(number) is _clean_up_and_die:
                signal.signal(number, signal.SIG_DFL)


def _clean_up_and_die(number: int, _: object) -> None:
    for path in [*_unfinished]:
        _delete(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container outlives a signal that has no handler.


def _delete(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8")
