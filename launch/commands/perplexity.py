"""Score a language model on a text, by perplexity and bits per byte."""

import argparse
import json
from collections.abc import Sequence

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags
from polyhead.train.inference.limits import LONGEST_MEMORY


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead perplexity", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help=flags.MODEL_HELP)
    add("text", metavar="FILE", help="documents, in any form that data.train takes")
    add("--field", metavar="NAME", help="of records (default: text)")
    add("--lines", action="store_true", help="each line of plain text is a document")
    add("--memory", type=int, metavar="N", help="the tokens that Transformer-XL remembers (default: the model's)")
    add("--json", action="store_true", help="print one JSON object")
    add("--device", metavar="D", help=flags.DEVICE_HELP)
    flags.add_precision(parser)
    options = parser.parse_args(arguments)
    from polyhead.data_pipeline.config import Entry, default_cache
    from polyhead.data_pipeline.examples import Examples
    from polyhead.data_pipeline.kinds.documents import read_documents, windows
    from polyhead.launch.console.loading import load_language_model

    task, model = load_language_model(options.model, options.device, precision=options.precision)
    if options.memory is not None:
        if options.memory < 0 or not hasattr(task, "with_memory"):
            raise InputError("--memory must be 0 or more, and needs a model for the task transformer_xl.")
        task = task.with_memory(options.memory)
    if not options.text:
        raise InputError("FILE is empty. Name the text to score.")
    entry = Entry(path=options.text)
    documents = read_documents(entry, "test", default_cache(), options.field, options.lines, "--field")
    if not (parts := list(windows(documents, task.vocabulary, task.facts["context"]))):
        raise InputError(f"{options.text} holds no text.")
    text = Examples.join(parts)
    if min(options.memory or 0, len(text["tokens"].tokens)) > LONGEST_MEMORY:
        raise InputError(f"--memory can be at most {LONGEST_MEMORY:,} for a text that has more tokens than that.")
    scores = task.scores(text, *task.losses(model, text, 0.0).tolist())
    print(json.dumps(scores) if options.json else task.options.show(scores))
    return 0
