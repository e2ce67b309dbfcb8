"""The `polyhead` command."""

import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from polyhead.data_pipeline.errors import Failure

_COMMANDS = {
    "train": "train a model, or continue its run, and score it",
    "prepare": "turn raw text into a vocabulary and shards",
    "plan": "estimate a run's size, memory and time",
    "submit": "train through Slurm",
    "watch": "score a run's checkpoints as they appear",
    "translate": "translate text with a trained model",
    "score": "give a model's log-probability of each pair of lines",
    "evaluate": "score translations: BLEU, chrF and TER",
    "compare": "test whether translations differ from a baseline's",
    "average": "average a run's last checkpoints",
    "export": "write a model for CTranslate2 or Hugging Face",
    "import": "read a Hugging Face Marian model",
    "attention": "draw a model's attention as a page",
    "report": "show or compare runs on a page",
    "inspect": "show what is in shards, a run, a checkpoint or a model",
}
_USAGE = "usage: polyhead COMMAND [--help] ...\n\n" + "\n".join(f"  {name:11}{job}" for name, job in _COMMANDS.items())


class _Format(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def report(failure: Failure) -> int:
    print(f"error: {failure}", file=sys.stderr, flush=True)
    return failure.exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if command in ("-h", "--help", "--version"):
        print(f"polyhead {version('polyhead')}" if command == "--version" else _USAGE)
        return 0
    if command not in _COMMANDS:
        print(f"error: there is no command {command}.\n" * bool(command) + _USAGE, file=sys.stderr)
        return 2

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # a result is not lost for one sign that the locale lacks
    log, handler = logging.getLogger("polyhead"), logging.StreamHandler()
    handler.setFormatter(_Format())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        status = int(importlib.import_module(f"polyhead.launch.commands.{command}").main(rest))
        sys.stdout.flush()
        return status
    except Failure as failure:
        return report(failure)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
