"""The `polyhead` command, which finds a subcommand by its file in `commands/` and runs it."""

import ast
import importlib
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from importlib.resources import files

from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.imports import modules_in
from polyhead.launch import surroundings

_COMMANDS = "polyhead.launch.commands"


def _source(command: str) -> str:
    """Return a command's source, or "" if there is no such command. Importing it instead could take seconds."""
    text = files(_COMMANDS).joinpath(f"{command}.py").read_text("utf-8") if command in modules_in(_COMMANDS) else ""
    return text if "\ndef main(" in text else ""


def _usage() -> str:
    lines = ["usage: polyhead COMMAND [--help] ...\n"]
    for command in filter(_source, modules_in(_COMMANDS)):
        job = re.split(r"\.\s|\.$", ast.get_docstring(ast.parse(_source(command))) or "")[0].replace("\n", " ")
        lines.append(f"  {command:11}{job[:1].lower()}{job[1:]}")
    return "\n".join(lines)


class _Format(logging.Formatter):
    """Shows a log record as its bare message, with "warning: " before a warning."""

    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def report(failure: Failure) -> int:
    """Print a failure's message, and return its exit status."""
    print(f"error: {failure}", file=sys.stderr, flush=True)
    return failure.exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `polyhead` with these arguments, by default those of the process, and return the exit status."""
    return run_command(lambda: _dispatch(list(sys.argv[1:] if arguments is None else arguments)))


def _dispatch(words: list[str]) -> int:
    if words and words[0].startswith("--local_rank="):  # `deepspeed --module polyhead.launch COMMAND` puts it first
        del words[0]
    command, *rest = words or [""]
    if command in ("-h", "--help", "--version"):
        print(f"polyhead {version('polyhead')}" if command == "--version" else _usage())
        return 0
    if not _source(command):
        print(f"error: there is no command {command}.\n" * bool(command) + _usage(), file=sys.stderr)
        return 2
    surroundings.check_working_folder()
    return int(importlib.import_module(f"{_COMMANDS}.{command}").main(rest))


def run_command(command: Callable[[], int]) -> int:
    """Run a command with its log on stderr, and turn any failure but a bug into a message and an exit status."""
    surroundings.guard_streams()
    log, handler = logging.getLogger("polyhead"), logging.StreamHandler()
    handler.setFormatter(_Format())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        try:
            status = int(command())
        except SystemExit:  # argparse ends so after its help, which may not have been written
            surroundings.flush_stdout()
            raise
        surroundings.flush_stdout()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`, where the shell's own tools are silent too
        return 128 + signal.SIGPIPE
    except Exception as error:
        if isinstance(error, MemoryError):
            traceback.clear_frames(error.__traceback__)  # This frees what the command held.
        if not (failure := surroundings.explain(error)):
            raise
        return report(failure)
    finally:
        with suppress(OSError, Failure):  # Otherwise Python would try at its exit, and report a second failure.
            sys.stdout.flush()
