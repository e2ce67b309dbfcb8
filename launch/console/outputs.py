"""Write the results of commands atomically, and never over their inputs or into a folder that holds other files."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from polyhead.data_pipeline.atomic import atomic_folder, atomic_write, explained, is_partial, make_folder
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.progress import Bar
from polyhead.train.inference.lines import Answer, Line, log_warnings

_DESCRIPTOR = re.compile(r"/dev/stderr|/(dev|proc/[^/]+)/fd/\d+")


@contextmanager
def output_file(path: Path | None, inputs: Iterable[Path | None] = ()) -> Iterator[BinaryIO]:
    """Open `path` for an atomic write, or yield stdout if there is no path. A path among `inputs` is refused."""
    if path is None or str(path) in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        return
    try:
        check_not_an_input(path, inputs)
        if not is_replaced(path):
            with path.open("ab") as file:
                yield file
        else:
            make_folder(Path(os.path.realpath(path)).parent)
            with atomic_write(path) as partial, partial.open("wb") as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def is_replaced(path: Path | None) -> bool:
    """Tell whether an output is an ordinary file. A pipe, a device or a file that the shell has opened is not."""
    if path is None or str(path) in ("-", "/dev/stdout") or _DESCRIPTOR.fullmatch(str(path)):
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def check_not_an_input(path: Path, inputs: Iterable[Path | None]) -> None:
    if os.path.isfile(path) and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is an input too, and would be overwritten. Choose another output.")


def check_free(folder: Path) -> None:
    """Raise `InputError` unless the folder is missing or empty, and can be written.

    A new disk's `lost+found` does not count as a file, and neither does what a killed write has left.
    """
    try:
        if folder.exists() and (
            not folder.is_dir() or any(path.name != "lost+found" and not is_partial(path) for path in folder.iterdir())
        ):
            raise InputError(
                f"{folder} exists and is no empty folder. Remove it, or choose another. Nothing was written."
            )
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}.") from None
    if nearest.is_dir() and not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {folder}: the folder {nearest} is read-only.")


@contextmanager
def output_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose files appear in `folder` when the block succeeds. It must be missing or empty."""
    check_free(folder)
    with explained(f"write {folder}"):
        target = Path(os.path.realpath(folder))
    make_folder(target.parent)
    with atomic_folder(target) as partial:
        yield partial


def numbered(texts: Iterable[str | None]) -> Iterator[Line | None]:
    """Number the input lines from 1. A None, which marks a pause in the input, is passed on as it is."""
    numbers = count(1)
    return (None if text is None else Line(next(numbers), text) for text in texts)


def best(answer: Answer) -> str:
    """Return the text of an answer's best hypothesis, as a line."""
    return answer.translations[0].text + "\n"


def write_answers(
    answers: Iterable[Answer], path: Path | None, inputs: Iterable[Path | None], form: Callable[[Answer], str] = best
) -> None:
    """Write each answer as it arrives, formatted by `form`, and show the progress on stderr."""
    with output_file(path, inputs) as output:
        # On a terminal that shows the answers, they are the progress.
        for answer in Bar(log_warnings(answers), unit=" lines", delay=2, disable=output.isatty()):
            output.write(form(answer).encode())
            output.flush()
