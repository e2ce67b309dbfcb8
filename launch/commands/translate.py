"""Translate text, with one line out for each line in, or a document, which keeps its format."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import ReadOptions
from polyhead.data_pipeline.progress import Bar
from polyhead.launch.console import flags, inputs, large_files
from polyhead.launch.console.outputs import best, output_file, write_answers
from polyhead.launch.console.translation_job import TranslationJob, model_digests, take_share_of_host
from polyhead.train import documents
from polyhead.train.inference.lines import Answer, Line, log_warnings, refusals_last

if TYPE_CHECKING:
    from polyhead.train.inference.options import Options
    from polyhead.train.inference.text_to_text import TextToText


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    files = [options.input, options.prefix_file, options.glossary]
    kind = options.format or (options.input and documents.format_of(options.input.name)) or "text"
    if kind != "text" and (options.nbest or options.prefix or options.prefix_file or options.require):
        raise InputError("--nbest, --prefix and --require are for lines. Leave them out, or add --format text.")
    if (are_files := large_files.are_files(options.output, files)) and not options.device:
        take_share_of_host()
    from polyhead.launch.console.loading import load_as_flagged

    samples = any(value is not None for name, value in flags.sampling_options(options).items() if name != "seed")
    translator = load_as_flagged(options.models, options, samples=samples)
    translator = translator.toward(options.source_lang, options.target_lang)
    given = {"nbest": options.nbest, **flags.sampling_options(options)}
    if options.glossary:
        metadata = translator.metadata
        given["glossary"] = inputs.glossary(options.glossary, metadata.source_lang, metadata.target_lang)
    checked = translator.options(**given, **flags.search_options(options))
    if refusal := translator.refusal(Line(0, "", options.prefix, options.require), checked):
        raise InputError(f"with this --prefix or --require, every line {refusal}.")
    if kind != "text":
        with output_file(options.output, files) as output:
            output.write(_document(options.input, kind, translator, checked))
        return 0
    form, lines = _nbest_lines if options.nbest else best, partial(_lines, options, ReadOptions(), ReadOptions())
    job = TranslationJob(Path(), lambda: filter(None, lines()), filter(None, files)) if are_files else None
    if job and len(job.sizes) > 1:
        named = {name: getattr(options, name) for name in ("source_lang", "target_lang", "prefix", "require")}
        settings = [model_digests(options.models), checked.model_dump(), flags.engine_options(options), named]
        large_files.write(
            job, settings, options.output, files, lambda some: log_warnings(translator.answers(some, checked)), form
        )
        return 0
    with refusals_last(translator.answers(lines(), checked)) as answers:
        write_answers(answers, options.output, files, form)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("polyhead translate", description=__doc__)
    flags.add_texts(parser)
    add = parser.add_argument
    add("--from", dest="source_lang", metavar="LANG", help="the source language, for a model that has several")
    add("--to", dest="target_lang", metavar="LANG", help="the target language, for a model that has several")
    add("--format", choices=["text", *documents.SUFFIXES], help="(default: by the input's suffix, else text)")
    add("--nbest", type=int, metavar="N", help="N lines for each: INDEX ||| TEXT ||| logprob= L ||| SCORE")
    flags.add_fastest(parser)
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


def _lines(options: argparse.Namespace, of_input: ReadOptions, of_prefixes: ReadOptions) -> Iterator[Line | None]:
    """Yield each input line with its forced prefix and required terms. None marks a pause in the input."""
    prefixes = inputs.lines(options.prefix_file, of_prefixes) if options.prefix_file else None
    number = 0
    for text in inputs.lines_and_pauses(options.input, of_input):
        if text is None:
            yield None
            continue
        number += 1
        if (prefix := next(prefixes, None) if prefixes else options.prefix) is None:
            raise InputError(f"{options.prefix_file} has {number - 1:,} lines, and the input has more.")
        yield Line(number, text, prefix, options.require)
    if prefixes and (more := sum(1 for _ in prefixes)):
        raise InputError(f"{options.prefix_file} has {number + more:,} lines, and the input has {number:,}.")


def _document(path: Path | None, kind: str, model: "TextToText", options: "Options") -> bytes:
    def translate(texts: list[str]) -> list[str]:
        model.check(lines := [Line(*line) for line in enumerate(texts, 1)], options)
        answers = log_warnings(model.answers(lines, options), lambda line: repr(line.text[:40]))
        return [answer.translations[0].text for answer in Bar(answers, total=len(lines), delay=2, leave=False)]

    is_file = path and path.is_file()
    file = File.at(path) if path and is_file else File.of_bytes(inputs.whole(path), str(path or "the input"))
    return documents.translate_document(file, kind, translate, (model.metadata.source_lang, model.metadata.target_lang))


def _nbest_lines(answer: Answer) -> str:
    """Format an answer's hypotheses in the n-best format of Moses and Marian."""
    return "".join(
        f"{answer.line.number - 1} ||| {t.text} ||| logprob= {t.log_probability:.6f} ||| {t.score:.6f}\n"
        for t in answer.translations
    )
