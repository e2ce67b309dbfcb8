"""Translate text: one line out for each line in."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags, inputs
from polyhead.launch.console.outputs import best, write_answers
from polyhead.train.inference.lines import Answer, Line, refusals_last


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    from polyhead.launch.console.loading import load_text_to_text

    translator = load_text_to_text(options.models, options.device, **flags.engine_options(options))
    translator = translator.toward(options.source_lang, options.target_lang)
    given = {"nbest": options.nbest, **flags.sampling_options(options)}
    if options.glossary:
        metadata = translator.metadata
        given["glossary"] = inputs.glossary(options.glossary, metadata.source_lang, metadata.target_lang)
    checked = translator.options(**given, **flags.search_options(options))
    files = [options.input, options.prefix_file, options.glossary]
    if refusal := translator.refusal(Line(0, "", options.prefix, options.require), checked):
        raise InputError(f"with this --prefix or --require, every line {refusal}.")
    with refusals_last(translator.answers(_lines(options), checked)) as answers:
        write_answers(answers, options.output, files, _nbest_lines if options.nbest else best)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("polyhead translate", description=__doc__)
    flags.add_texts(parser)
    add = parser.add_argument
    add("--from", dest="source_lang", metavar="LANG", help="the source language, for a model that has several")
    add("--to", dest="target_lang", metavar="LANG", help="the target language, for a model that has several")
    add("--nbest", type=int, metavar="N", help="N lines for each: INDEX ||| TEXT ||| logprob= L ||| SCORE")
    flags.add_search(parser, engines=True)
    flags.add_sampling(parser)

    constraints = parser.add_argument_group("constraints")
    add = constraints.add_mutually_exclusive_group().add_argument
    add("--prefix", default="", metavar="TEXT", help="how every translation must start")
    add("--prefix-file", type=Path, metavar="FILE", help="a prefix, or a blank line, for each line of the input")
    add = constraints.add_argument
    add("--require", action="append", default=[], metavar="TERM", help="in every translation; may be repeated")
    add("--glossary", type=Path, metavar="FILE", help="a table of source terms and the translations that they require")
    return parser


def _lines(options: argparse.Namespace) -> Iterator[Line | None]:
    """Yield each input line with its forced prefix and required terms. None marks a pause in the input."""
    prefixes = inputs.lines(options.prefix_file) if options.prefix_file else None
    number = 0
    for text in inputs.lines_and_pauses(options.input):
        if text is None:
            yield None
            continue
        number += 1
        if (prefix := next(prefixes, None) if prefixes else options.prefix) is None:
            raise InputError(f"{options.prefix_file} has {number - 1:,} lines, and the input has more.")
        yield Line(number, text, prefix, options.require)
    if prefixes and (more := sum(1 for _ in prefixes)):
        raise InputError(f"{options.prefix_file} has {number + more:,} lines, and the input has {number:,}.")


def _nbest_lines(answer: Answer) -> str:
    """Format an answer's hypotheses in the n-best format of Moses and Marian."""
    return "".join(
        f"{answer.line.number - 1} ||| {t.text} ||| logprob= {t.log_probability:.6f} ||| {t.score:.6f}\n"
        for t in answer.translations
    )
