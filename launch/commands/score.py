"""Print the model's log-probability of each target line, given its source line."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import corpus_flags, flags
from polyhead.launch.console.outputs import output_file


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead score", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=f"{flags.MODEL_HELP}; several make an ensemble")
    add("--source", type=Path, metavar="FILE")
    add("--target", type=Path, metavar="FILE")
    add("-o", "--output", type=Path, metavar="FILE", help="written whole (default: stdout)")
    add("--alpha", type=float, default=0.0, metavar="A", help="divide by the length penalty, as a search does")
    add("--penalty", choices=["gnmt", "fairseq"], help="its kind (default: the model's decode.penalty)")
    corpus_flags.add_reading(parser).add_argument("--target-lang", "--to", metavar="L", help="(default: the model's)")
    flags.add_device(parser)
    options = parser.parse_intermixed_args(arguments)
    if bool(options.test) == bool(options.source or options.target) or bool(options.source) != bool(options.target):
        raise InputError("give either --test CORPUS, or --source FILE and --target FILE.")
    from polyhead.launch import segments
    from polyhead.launch.console.loading import load_text_to_text
    from polyhead.launch.corpora import Context

    model = load_text_to_text(options.models, options.device, precision=options.precision)
    model = model.toward(options.source_lang, options.target_lang) if model.metadata.directions else model
    checked = model.options(alpha=options.alpha, penalty=options.penalty, batch_tokens=options.batch_tokens)
    context = Context(**corpus_flags.reading_options(options), model=Path(options.models[0]), metadata=model.metadata)
    pairs, files = segments.pairs(context, options.test, options.source, options.target)
    with output_file(options.output, files) as output:
        for score in model.scores(pairs, checked):
            output.write(f"{score:.6f}\n".encode())
    return 0
