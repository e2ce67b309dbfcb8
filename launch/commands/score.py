"""Print the model's log-probability of each target line, given its source line."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from polyhead.launch.commands import flags, inputs
from polyhead.launch.commands.outputs import output_file


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead score", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=f"{flags.MODEL_HELP}; several make an ensemble")
    add("--source", type=Path, required=True, metavar="FILE")
    add("--target", type=Path, required=True, metavar="FILE")
    add("-o", "--output", type=Path, metavar="FILE", help="written whole (default: stdout)")
    add("--alpha", type=float, default=0.0, metavar="A", help="divide by the length penalty, as a search does")
    add("--penalty", choices=["gnmt", "fairseq"], help="its kind (default: the model's decode.penalty)")
    flags.add_device(parser)
    options = parser.parse_intermixed_args(arguments)
    pairs = inputs.pairs(options.source, options.target)
    from polyhead.launch.commands.loading import load

    answering = load(options.models, options.device)
    checked = answering.options(alpha=options.alpha, penalty=options.penalty, batch_tokens=options.batch_tokens)
    with output_file(options.output, [options.source, options.target]) as output:
        for score in answering.scores(pairs, checked):
            output.write(f"{score:.6f}\n".encode())
    return 0
