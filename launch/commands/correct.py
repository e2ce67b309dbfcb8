"""Correct grammar and spelling: one line out for each line in."""

import argparse
from collections.abc import Sequence
from typing import cast

from polyhead.launch.console import flags, inputs
from polyhead.launch.console.outputs import numbered, write_answers
from polyhead.train.inference.lines import refusals_last


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead correct", description=__doc__)
    flags.add_texts(parser)
    parser.add_argument("--margin", type=float, metavar="M", help="higher makes fewer edits (default: task.margin)")
    flags.add_search(parser)
    options = parser.parse_intermixed_args(arguments)
    from polyhead.launch.console.loading import load_text_to_text
    from polyhead.train.inference.rewriters import Corrector

    model = load_text_to_text(options.models, options.device, "grammar_correction", precision=options.precision)
    corrector = cast(Corrector, model)
    if options.margin is not None:
        corrector.margin = options.margin
    checked = corrector.options(**flags.search_options(options))
    lines = numbered(inputs.lines_and_pauses(options.input))
    with refusals_last(corrector.answers(lines, checked)) as answers:
        write_answers(answers, options.output, [options.input])
    return 0
