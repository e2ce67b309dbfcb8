"""Where commands put their results: whole or not at all, and never over the user's other files."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import make_folder, whole_file, whole_folder


@contextmanager
def output_file(path: Path | None, inputs: Iterable[Path | None] = ()) -> Iterator[BinaryIO]:
    """stdout, if there is no path."""
    if path is None or str(path) in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        return
    try:
        if path.is_file() and any(other and other.exists() and path.samefile(other) for other in inputs):
            raise InputError(f"{path} is an input too, and would be overwritten. Choose another output.")
        if path.exists() and not path.is_file():  # a pipe or a device must be written to, not replaced
            with path.open("wb") as file:
                yield file
        else:
            make_folder(path.resolve().parent)
            with whole_file(path.resolve()) as partial, partial.open("wb") as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is no empty folder. Remove it, or choose another. Nothing was written.")


@contextmanager
def output_folder(folder: Path) -> Iterator[Path]:
    check_free(folder)
    make_folder(folder.resolve().parent)
    with whole_folder(folder.resolve()) as partial:
        yield partial
