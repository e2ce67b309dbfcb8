"""Score translations against references: a file of them, or those that a model makes of --source."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.commands import flags, inputs
from polyhead.launch.commands.outputs import output_file
from polyhead.train.scoring import languages, paper
from polyhead.train.scoring.metrics import NAMES, RESAMPLES, Scorer, signature_key
from polyhead.train.translating.lines import Line, warned


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead evaluate", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"{flags.MODEL_HELP}; several make an ensemble")
    add("--source", type=Path, metavar="FILE", help="what MODEL translates")
    add("--hypothesis", type=Path, metavar="FILE", help="finished translations, instead of MODEL; - is stdin")
    add("--reference", type=Path, nargs="+", action="extend", required=True, metavar="FILE", help="one or several")
    add("-o", "--output", type=Path, metavar="FILE", help="keep MODEL's translations here")
    flags.add_scoring(parser, list(NAMES))
    flags.add_search(parser)
    options = parser.parse_intermixed_args(arguments)
    _check(options)

    lines, *references = inputs.aligned([options.source or options.hypothesis, *options.reference])
    language, facts = options.target_lang, {}
    if options.models:
        from polyhead.launch.commands.loading import load

        answering = load(options.models, options.device)
        search, about = answering.options(**flags.search_options(options)), answering.description
        language = language or about.target_lang
        facts = {"train_batch_tokens": about.batch_tokens, **search.model_dump(include={"beam", "alpha", "penalty"})}
    language = languages.resolve(language, options.reference[0], references[0])
    scorer = Scorer(references, language, options.metrics, options.tokenize)
    if options.models:
        with output_file(options.output, [options.source, *options.reference]) as output:
            answers = warned(answering.answers((Line(*line) for line in enumerate(lines, 1)), search))
            shown = tqdm(answers, total=len(lines), unit=" lines", delay=2, disable=None, leave=False)
            lines = [answer.translations[0].text for answer in shown]
            output.write("".join(line + "\n" for line in lines if options.output).encode())

    scores = scorer.details(lines) | facts
    if "bleu" in scores:
        scores["paper_bleu"] = paper.paper_bleu(lines, references, language)
        scores["paper_test_set"] = paper.paper_test_set(references[0])
    print(json.dumps(scores) if options.json else "\n".join(_describe(scores)))
    return 0


def _check(options: argparse.Namespace) -> None:
    if bool(options.models) != bool(options.source) or bool(options.models) == bool(options.hypothesis):
        raise InputError("give either MODEL and --source FILE, or --hypothesis FILE.")
    if options.hypothesis and (options.output or set(flags.search_options(options).values()) != {None}):
        raise InputError("the flags of the search and -o need a MODEL, and --hypothesis is translated already.")


def _describe(scores: dict[str, Any]) -> Iterator[str]:
    names = [name for name in NAMES if name in scores]
    for name in names:
        yield f"{NAMES[name]:5}{scores[name]:6.2f} ± {scores[f'{name}_ci']:<6.2f}{scores[signature_key(name)]}"
    yield f"\n{scores['sentences']:,} sentences; ± is the 95% interval of {RESAMPLES:,} bootstrap resamples"
    if "bleu" in scores:
        precisions = "/".join(f"{precision:.1f}" for precision in scores["precisions"])
        yield (
            f"BLEU's precisions {precisions}, brevity penalty {scores['brevity_penalty']:.3f}, "
            f"length ratio {scores['length_ratio']:.3f}"
        )
    if "beam" in scores:
        yield f"beam {scores['beam']}, {scores['penalty']} length penalty with alpha {scores['alpha']:g}"
    if tokens := scores.get("train_batch_tokens"):
        yield f"training batch size {tokens:,} target tokens; the paper's was {paper.BATCH_TOKENS:,}"

    if scores.get("paper_bleu") is not None:
        yield f"\npaper-style BLEU {scores['paper_bleu']:.2f} ({paper.LABEL}; not sacreBLEU)"
        if name := scores["paper_test_set"]:
            reported = " and ".join(f"{result.bleu} for {result.model}" for result in paper.TABLE_2[name])
            yield f"This is {name}, on which Vaswani et al., 2017 report {reported} by that measure."

    heading = f"reference {scores['length_unit']}"
    yield f"\n{heading}  sentences" + "".join(f"{NAMES[name]:>8}" for name in names)
    for bucket in scores["by_length"]:
        span = f"{bucket['from']}-{bucket['to']}" if bucket["to"] else f"{bucket['from']}+"
        yield f"{span:{len(heading)}}{bucket['sentences']:11,}" + "".join(f"{bucket[name]:8.2f}" for name in names)
