"""Summarize documents: one line out for each line, or each record of a table."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.naming import extension
from polyhead.data_pipeline.kinds.summaries import DOCUMENTS
from polyhead.launch.console import flags, inputs
from polyhead.launch.console.outputs import numbered, write_answers
from polyhead.train.inference.limits import LONGEST_LINE

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead summarize", description=__doc__)
    flags.add_texts(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--field", metavar="NAME", help=f"of a table or JSON (default: {', '.join(DOCUMENTS[:3])} or the like)")
    add("--whole", action="store_true", help="the whole input is one document")
    flags.add_search(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.field and not options.input:
        raise InputError("--field reads a file. Name it with -i.")
    from polyhead.launch.console.loading import load_text_to_text

    summarizer = load_text_to_text(options.models, options.device, "summarization", precision=options.precision)
    checked = summarizer.options(**flags.search_options(options))
    documents = _documents(options.input, options.field, options.whole)
    write_answers(summarizer.answers(numbered(documents), checked), options.output, [options.input])
    return 0


def _documents(path: Path | None, field: str | None, whole: bool) -> Iterable[str | None]:
    if whole:
        kept, size = [], -1
        for line in filter(None, inputs.lines_and_pauses(path)):
            if size <= LONGEST_LINE:  # The rest is still read, so that a program that writes to our pipe can finish.
                kept.append(line)
                size += len(line) + 1
        return [" ".join(kept)]
    if path and (field or extension(path.name) in _TABLES):
        return map(" ".join, inputs.field_values(path, [field] if field else DOCUMENTS, "--field"))
    return inputs.lines_and_pauses(path)
