"""Notice arguments that were changed on their way through `deepspeed --hostfile`.

That launcher hands pdsh the command without quoting it. pdsh replaces `%n` and its like, and a shell on each host then
expands braces and variables, and ends the command at a semicolon. An `@FILE` of overrides passes through unharmed.
"""

import logging
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise, zip_longest

import psutil

from polyhead.data_pipeline.errors import InputError
from polyhead.train.distributed.launchers import DEEPSPEED_LAUNCH, launcher_processes

log = logging.getLogger(__name__)

_ADVICE = "Write the overrides into a file that every host sees, one on each line, and pass @FILE."


def check_arguments() -> None:
    """Under pdsh, raise `InputError` if this rank's arguments are not those that the user typed.

    On the host where `deepspeed` was started, pdsh's own command line says what was typed. On the others, only the
    traces of brace expansion can be recognised, so rank 0 shows the user what has arrived.
    """
    launchers = launcher_processes()
    if "SSH_CONNECTION" not in os.environ or len(launchers) != 1:
        return
    if DEEPSPEED_LAUNCH not in (command := launchers[0].cmdline()):
        return
    arrived = _from_port_on(command)
    if typed := _typed(command):
        compare(typed, arrived)
    elif overrides := [word for word in arrived if "=" in word and not word.startswith("-")]:
        check_braces(overrides)
        if os.environ.get("RANK") == "0":
            log.warning(
                "pdsh passed the overrides through a second shell. Check that these are what you typed: %s. If not: %s",
                shlex.join(overrides),
                _ADVICE,
            )


def compare(typed: Sequence[str], arrived: Sequence[str]) -> None:
    """Raise `InputError` unless the second shell has done no more to each argument than remove its quotes."""
    for before, after in zip_longest(typed, arrived, fillvalue=""):
        with suppress(ValueError):  # a quote is not closed
            if shlex.split(before) == [after]:
                continue
        raise InputError(f"pdsh's second shell turned {before or 'nothing'} into {after or 'nothing'}. {_ADVICE}")


def check_braces(overrides: Sequence[str]) -> None:
    """Raise `InputError` if a key comes twice in a row, as it does once a shell has expanded `KEY={A,B}`."""
    for first, second in pairwise(overrides):
        if (key := first.partition("=")[0]) == second.partition("=")[0]:
            raise InputError(f"pdsh's second shell has split {key} at its braces, into {first} {second}. {_ADVICE}")


def _typed(command: Sequence[str]) -> list[str] | None:
    """Return the arguments of the pdsh on this host that started the launcher `command`, or None if there is none."""
    job = {word for word in command if word.startswith(("--world_info=", "--master_addr=", "--master_port="))}
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error):
            if process.info["name"].startswith("pdsh") and job <= set(words := process.cmdline()):
                return _from_port_on(words)
    return None


def _from_port_on(command: Sequence[str]) -> list[str]:
    """Drop the start of a launcher's command, in which pdsh fills in the host's number."""
    return list(dropwhile(lambda word: not word.startswith("--master_port="), command))
