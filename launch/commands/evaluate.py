"""Score translations, summaries or corrections against references. They are a file, or a model makes them."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.launch import segments
from polyhead.launch.console import corpus_flags, flags
from polyhead.launch.console.outputs import output_file
from polyhead.launch.corpora import Context
from polyhead.launch.segments import Text
from polyhead.train.inference.evaluator import METRICS, Evaluator
from polyhead.train.scoring import paper, rewrites
from polyhead.train.scoring.metrics import NAMES, RESAMPLES, signature_key


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    _check(options)
    model = None
    if options.models:
        from polyhead.launch.console.loading import load_text_to_text

        model = load_text_to_text(options.models, options.device, **flags.engine_options(options))
        model = model.toward(options.source_lang, options.target_lang) if model.metadata.directions else model
    found = _read(options, model and model.metadata)
    evaluator = Evaluator(
        found.references,
        found.name,
        metrics=options.metrics,
        language=found.language,
        tokenize=options.tokenize,
        model=model,
        search=flags.search_options(options),
        precision=options.precision,
        engine=options.engine,
        shortlist=bool(options.shortlist),
    )
    sources, outputs = found.sources, found.outputs[0] if found.outputs else []
    probed = evaluator.robustness(sources or []) if options.robustness else None
    if model:
        with output_file(options.output, found.files) as output:
            outputs = evaluator.decode(sources or [])
            output.write("".join(line + "\n" for line in outputs if options.output).encode())

    scores = evaluator.scores(sources, outputs)
    of_translations = any(name in scores for name in NAMES)
    lines = [*rewrites.describe(scores), *(_describe(scores) if of_translations else [f"\n{len(outputs):,} texts"])]
    if probed:
        from polyhead.train.scoring.robustness import describe

        scores["robustness"] = probed
        lines += ["", *describe(probed)]
    print(json.dumps(scores) if options.json else "\n".join(lines))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("polyhead evaluate", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"{flags.MODEL_HELP}; several make an ensemble")
    add("--source", type=Path, metavar="FILE", help="what MODEL reads; beside --hypothesis, for GLEU and ROUGE")
    add("--hypothesis", type=Path, metavar="FILE", help="finished outputs, instead of MODEL; - is stdin")
    add("--reference", type=Path, nargs="+", action="extend", metavar="FILE", help="one or several")
    add("--source-field", metavar="NAME", help="read this field of --source, which is CSV, JSON, Parquet or the like")
    add("--reference-field", metavar="NAME", help="the same for --reference; a list holds several references")
    add("--hypothesis-field", metavar="NAME", help="the same for --hypothesis")
    add("-o", "--output", type=Path, metavar="FILE", help="keep MODEL's outputs here")
    add("--robustness", action="store_true", help="also show how MODEL copes with capitals, typos, URLs and the like")
    flags.add_scoring(parser, METRICS, "those of MODEL's task, else bleu,chrf,ter")
    corpus_flags.add_reading(parser)
    flags.add_search(parser, engines=True)
    return parser


def _check(options: argparse.Namespace) -> None:
    """Refuse flags that do not go together."""
    if options.test and (options.source or options.reference or options.source_field or options.reference_field):
        raise InputError("--test holds the sources and the references, so leave out --source and --reference.")
    if not (options.test or options.reference):
        raise InputError("give the references, as --test CORPUS or as --reference FILE.")
    metrics, has_source = set(options.metrics or ()), bool(options.source or options.test)
    needless = options.source and not options.models and not metrics & {"gleu", "rouge"}
    if needless or (options.models and not has_source) or bool(options.models) == bool(options.hypothesis):
        hint = " Only --metrics gleu and rouge take both files." if needless and options.hypothesis else ""
        raise InputError(f"give either MODEL and --source FILE or --test CORPUS, or --hypothesis FILE.{hint}")
    if "gleu" in metrics and not has_source:
        raise InputError("GLEU charges for mistakes that were left in, so it needs the uncorrected text as --source.")
    if options.robustness and not options.models:
        raise InputError("--robustness translates changed sources, so it needs a MODEL.")
    if options.hypothesis and (options.output or set(flags.search_options(options).values()) != {None}):
        raise InputError("the flags of the search and -o need a MODEL, and --hypothesis is translated already.")


def _read(options: argparse.Namespace, metadata: Any) -> segments.Segments:
    model = Path(options.models[0]) if options.models else None
    return segments.read(
        Context(**corpus_flags.reading_options(options), metrics=options.metrics or (), model=model, metadata=metadata),
        options.test,
        options.source and Text.at(options.source, options.source_field),
        [Text.at(path, options.reference_field) for path in options.reference or ()],
        [Text.at(options.hypothesis, options.hypothesis_field)] if options.hypothesis else [],
    )


def _describe(scores: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that show BLEU, chrF and TER with their signatures, and by sentence length."""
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
    if "engine" in scores:
        listed = ", with a shortlist" * ("shortlist" in scores)
        yield f"decoded by {scores['engine']} in {scores.get('precision', 'fp32')}{listed}"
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
