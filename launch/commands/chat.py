"""Talk with a dialogue model in the terminal. An empty line starts a new conversation, and Ctrl-D ends."""

import argparse
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING

from polyhead.data_pipeline.text.sentences import one_line
from polyhead.data_pipeline.transforms import turns
from polyhead.data_pipeline.transforms.turns import Turn
from polyhead.launch.console import flags, inputs
from polyhead.train.inference.limits import LONGEST_LINE
from polyhead.train.inference.lines import Answer, Line, log_warnings, refusals_last

if TYPE_CHECKING:
    from polyhead.train.inference.options import Options
    from polyhead.train.inference.text_to_text import TextToText

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a model's output must not send control codes to the terminal


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead chat", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    flags.add_search(parser)
    flags.add_sampling(parser)
    options = parser.parse_args(arguments)
    from polyhead.launch.console.loading import load_text_to_text

    responder = load_text_to_text([options.model], options.device, "dialogue", precision=options.precision)
    checked = responder.options(**flags.search_options(options), **flags.sampling_options(options))
    with refusals_last(_conversations(responder, checked)) as answers:
        for answer in log_warnings(answers):
            print(_reply(answer), flush=True)
    return 0


def _conversations(responder: "TextToText", options: "Options") -> Iterator[Answer]:
    """Yield an answer for each of the user's lines, given the turns since the last empty one."""
    from polyhead.train.inference.rewriters import FORGOT_TURNS

    history: list[Turn] = []
    has_forgotten = False
    for number, line in enumerate(_user_lines(), 1):
        if len(line) > LONGEST_LINE:  # It is refused, and the conversation goes on without it.
            yield from responder.answers([Line(number, line)], options)
        elif said := one_line(line):
            history = _newest([*history[-options.max_source_length :], Turn("user", said)])  # more could never fit
            (answer,) = responder.answers([Line(number, turns.context(history, "model"))], options)
            others = [warning for warning in answer.warnings if not warning.startswith(FORGOT_TURNS)]
            if has_forgotten:  # Once in a conversation is enough.
                answer.warnings = others
            has_forgotten |= others != answer.warnings
            history += [Turn("model", reply)] if (reply := _reply(answer)) else []
            yield answer
        else:
            history, has_forgotten = [], False
            yield from responder.answers([Line(number, "")], options)


def _newest(history: list[Turn]) -> list[Turn]:
    """Return the newest turns that fit in a line, and at least the last."""
    sizes = accumulate(len(turns.context([turn], "model")) + 1 for turn in reversed(history))
    return history[-max(1, sum(size <= LONGEST_LINE for size in sizes)) :]


def _reply(answer: Answer) -> str:
    return one_line(_CONTROL.sub(" ", answer.translations[0].text))


def _user_lines() -> Iterator[str]:
    """Yield the user's lines, with a prompt and line editing if stdin is a terminal."""
    if not sys.stdin.isatty():
        yield from (line for line in inputs.lines_and_pauses(None) if line is not None)
        return
    with suppress(ImportError):
        importlib.import_module("readline")  # importing it gives `input` editing and history
    print("An empty line starts a new conversation, and Ctrl-D ends.", file=sys.stderr)
    with suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    print(file=sys.stderr)
