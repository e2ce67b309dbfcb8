"""Define the command-line flags that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

MODEL_HELP = "a run folder, a checkpoint folder or a model folder"
DEVICE_HELP = "cpu, cuda, cuda:1, ... (default: a GPU if there is one)"
_SEARCH: tuple[str, ...] = (
    "beam",
    "alpha",
    "penalty",
    "min_length",
    "max_length",
    "no_repeat_ngram",
    "split_sentences",
)
_SEARCH += ("protect", "batch_tokens")


def add_output(parser: argparse.ArgumentParser, metavar: str) -> None:
    """Add a required `--output`, which is a folder if `metavar` is DIR and otherwise a file."""
    what = "a new or empty folder" if metavar == "DIR" else "the file to write"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=what)


def add_texts(parser: argparse.ArgumentParser) -> None:
    """Add the models, `--input` and `--output` of a command that turns text into text."""
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=f"{MODEL_HELP}; several make an ensemble")
    add("-i", "--input", type=Path, metavar="FILE", help="plain or compressed (default: stdin)")
    add("-o", "--output", type=Path, metavar="FILE", help="written whole (default: stdout)")


def add_precision(parser: argparse.ArgumentParser, *, engines: bool = False) -> None:
    """Add `--precision`, the number format that a model computes in. With `engines`, add the engine's flags."""
    about = "16 bits are meant for a GPU, and change scores slightly" + "; int8 needs --engine ctranslate2" * engines
    choices = ["fp32", "bf16", "fp16", *["int8"] * engines]
    parser.add_argument("--precision", choices=choices, default="fp32", help=f"{about} (default: fp32)")
    if engines:
        about = "ctranslate2 is faster on a CPU, and converts the model once (default: torch)"
        parser.add_argument("--engine", choices=["torch", "ctranslate2"], default="torch", help=about)
        about = "the training pairs; ctranslate2 then considers only likely words, and is faster"
        parser.add_argument("--shortlist", metavar="CORPUS", help=about)


def add_fastest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fastest", action="store_true", help="take the fastest engine and precision for the model")


def engine_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the flags that `add_precision` adds with `engines`."""
    return {name: getattr(options, name) for name in ("precision", "engine", "shortlist")}


def add_device(parser: argparse.ArgumentParser, *, engines: bool = False) -> None:
    """Add `--batch-tokens`, `--device` and the flags of `add_precision`."""
    parser.add_argument("--batch-tokens", type=int, metavar="N", help="source tokens in a batch")
    parser.add_argument("--device", metavar="D", help=DEVICE_HELP)
    add_precision(parser, engines=engines)


def add_search(parser: argparse.ArgumentParser, *, engines: bool = False) -> None:
    """Add the flags of beam search, and those of `add_device`."""
    add_device(parser, engines=engines)
    add = parser.add_argument_group("search", "The defaults are the model's decode settings.").add_argument
    add("--beam", type=int, metavar="N", help="1 is greedy")
    add("--alpha", type=float, metavar="A", help="the exponent of the length penalty; 0 is none")
    add("--penalty", choices=["gnmt", "fairseq"], help="((5 + length) / 6)^A, or length^A")
    add("--min-length", type=int, metavar="N", help="in tokens")
    add("--max-length", type=int, metavar="N", help="in tokens; where the model has none, the source's and 50 more")
    add("--no-repeat-ngram", type=int, metavar="N", help="never write the same N tokens twice")
    add("--split-sentences", action=argparse.BooleanOptionalAction, help="translate a line's sentences one at a time")
    add(
        "--protect", action=argparse.BooleanOptionalAction, help="normalise, truecase, and keep tags, URLs and the like"
    )


def search_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the flags of `add_search`, but for device and precision. One not given is None."""
    return {name: getattr(options, name) for name in _SEARCH}


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling", "Any of the first four samples instead of searching.").add_argument
    add("--sample", action="store_true", default=None, help="draw from the model's whole distribution")
    add("--temperature", type=float, metavar="T", help="below 1 is safer, and 0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw among the fewest tokens that hold P of the probability")
    add("--seed", type=int, metavar="N", help="(default: 1)")


def sampling_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the flags of `add_sampling`. A flag that was not given is None."""
    return {name: getattr(options, name) for name in ("sample", "temperature", "top_k", "top_p", "seed")}


def add_scoring(parser: argparse.ArgumentParser, metrics: Sequence[str], default: str) -> None:
    """Add the flags that choose the metrics, BLEU's tokenizer and JSON output. `default` is only shown in the help."""

    def listed(text: str) -> list[str]:
        if not set(names := text.lower().split(",")) <= set(metrics):
            raise argparse.ArgumentTypeError(f"{text} is no list like {','.join(metrics)}")
        return names

    add = parser.add_argument
    add(
        "--target-lang",
        "--to",
        metavar="L",
        help="picks the tokenizer (default: the model's, or by the reference's script)",
    )
    add("--tokenize", choices=["13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", "none"], help="BLEU's, outright")
    add("--metrics", type=listed, metavar="LIST", help=f"of {','.join(metrics)} (default: {default})")
    add("--json", action="store_true", help="print one JSON object")
