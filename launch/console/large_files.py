"""Run `polyhead translate` from one file to another as a `TranslationJob`, whose chunks wait beside the output."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import Any

from filelock import FileLock

from polyhead.data_pipeline.atomic import Damaged, explained, file_digest, json_digest, read_record, write_record
from polyhead.data_pipeline.errors import Failure
from polyhead.launch.console.outputs import check_not_an_input, is_replaced, output_file
from polyhead.launch.console.translation_job import Translate, TranslationJob, shared_folder
from polyhead.train.inference.lines import Answer, refusal_error

log = logging.getLogger(__name__)

_VERSION = 1


class _Stopped(Failure):
    """A signal has ended the job, whose finished chunks are kept."""

    exit_status = 75


def are_files(output: Path | None, inputs: Sequence[Path | None]) -> bool:
    """Tell whether the first input can be read more than once, as can any other, and the output is a file."""
    given = [path for path in inputs if path]
    return bool(inputs[0]) and all(path.is_file() and str(path) != "-" for path in given) and is_replaced(output)


def write(
    job: TranslationJob,
    settings: Any,
    output: Path,
    inputs: Sequence[Path | None],
    translate: Translate,
    form: Callable[[Answer], str],
) -> None:
    """Do this process's share of the job, and return once `output` is whole. `settings` are all else that shapes it."""
    check_not_an_input(output, inputs)
    target = Path(os.path.realpath(output))
    digest = json_digest([settings, target.name, [path and file_digest(path) for path in inputs]])
    job.folder = target.with_name(f".{target.name[:50]}.{digest}.chunks")
    for other in set(target.parent.glob(f".{escape(target.name[:50])}.*.chunks")) - {job.folder}:
        log.warning("%s holds an unfinished job with another input, model or flags. Delete it if you like", other)
    # A job array's task may start long after the others have finished, so their receipt outlasts the chunks.
    is_array = "SLURM_ARRAY_JOB_ID" in os.environ
    receipt = job.folder.with_suffix(".done") if is_array else job.folder / "done"
    with _stopped_by_signals(), shared_folder(job.folder):
        if _received(receipt, target) is None:
            job.work(translate, lambda answer: [form(answer), answer.refusal])
        with FileLock(job.folder / "output.lock"):
            if (refusals := _received(receipt, target)) is None:
                refusals = _join(job, output)
                with explained(f"write {receipt}"):
                    write_record(receipt, "receipt", _VERSION, {"output": file_digest(target), "refusals": refusals})
    if refusals[1]:
        raise refusal_error(*refusals)


def _received(receipt: Path, output: Path) -> Any:
    """Return the first refusal and their number if another process has written the output, and otherwise None."""
    with suppress(Damaged, OSError):
        record = read_record(receipt, "receipt", _VERSION)
        return record["refusals"] if record["output"] == file_digest(output) else None
    return None


def _join(job: TranslationJob, output: Path) -> tuple[str, int]:
    first, count = "", 0
    with output_file(output) as file:
        for number, (text, refusal) in enumerate(job.results(), 1):
            file.write(text.encode())
            if refusal:
                first, count = first or f"line {number:,} {refusal}", count + 1
    return first, count


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _Stopped("stopped before the end. The same command continues the translation.")

    numbers = (signal.SIGTERM, signal.SIGUSR1) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
