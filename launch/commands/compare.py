"""Test whether translations differ from a baseline's by more than chance, with sacreBLEU's paired test."""

import argparse
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.launch import segments
from polyhead.launch.console import corpus_flags, flags
from polyhead.launch.corpora import Context
from polyhead.launch.segments import Text
from polyhead.train.inference.evaluator import warn_if_tokenised
from polyhead.train.scoring.metrics import NAMES, Comparison, Scorer, in_columns

log = logging.getLogger(__name__)

_LEVEL = 0.05
_METHODS = ("bs", "ar")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead compare", description=__doc__)
    add = parser.add_argument
    add("baseline", type=Path, metavar="BASELINE_OUTPUT")
    add("outputs", type=Path, nargs="+", metavar="OUTPUT")
    add("--reference", type=Path, action="append", metavar="FILE", help="may be repeated")
    add("--reference-field", metavar="NAME", help="read this field of --reference, which is CSV, JSON or the like")
    add("--hypothesis-field", metavar="NAME", help="the same for the outputs")
    add("--method", choices=_METHODS, default="bs", help="bootstrap (the default) or approximate randomization")
    flags.add_scoring(parser, list(NAMES), "bleu,chrf")
    corpus_flags.add_reading(parser, f"{corpus_flags.TEST_HELP}; bs and ar are taken as --method")
    parser.set_defaults(metrics=["bleu", "chrf"])
    options = parser.parse_intermixed_args(arguments)

    # `--test` named the significance test before it named a corpus, and still does.
    method = next((name for name in reversed(options.test) if name in _METHODS), options.method)
    test = [name for name in options.test if name not in _METHODS]
    if bool(test) == bool(options.reference):
        raise InputError("give the references either as --test CORPUS or as --reference FILE.")

    paths = [options.baseline, *options.outputs]
    found = segments.read(
        Context(**corpus_flags.reading_options(options)),
        test,
        references=[Text.at(path, options.reference_field) for path in options.reference or ()],
        outputs=[Text.at(path, options.hypothesis_field) for path in paths],
    )
    scorer = Scorer(in_columns(found.references), found.language, options.metrics, options.tokenize)
    for warning in scorer.warnings:
        log.warning("%s", warning)
    warn_if_tokenised([text for texts in found.references for text in texts], found.name)
    for path, lines in zip(paths, found.outputs, strict=True):
        warn_if_tokenised(lines, str(path))
    rows, signatures = scorer.compare(found.outputs, method)
    named = [(str(path), row) for path, row in zip(paths, rows, strict=True)]
    if options.json:
        listed = [{"name": name, **{metric: asdict(c) for metric, c in row.items()}} for name, row in named]
        print(json.dumps({"systems": listed, "signatures": signatures}))
        return 0

    table = [
        ["", *(NAMES[metric] for metric in signatures)],
        *([name, *map(_cell, row.values())] for name, row in named),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("   ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())
    print(f"\n± is the 95% interval. * marks p < {_LEVEL}: a difference from the baseline that chance hardly explains.")
    for metric, signature in signatures.items():
        print(f"{NAMES[metric]:5}{signature}")
    return 0


def _cell(result: Comparison) -> str:
    p = result.p_value
    return f"{result.score:5.2f} ± {result.ci:.2f}  " + (
        "baseline" if p is None else f"p = {p:.4f}{'*' * (p < _LEVEL)}"
    )
