"""Rank a model's top classes or tokens by probability, and format them as `classify` and `fill` print them."""

import argparse
import json
from collections.abc import Callable, Mapping
from typing import Any

Ranking = list[tuple[str, float]]


def add_flags(parser: argparse.ArgumentParser, top: int) -> None:
    parser.add_argument("--top", type=_count, default=top, metavar="N", help=f"answers to show (default: {top})")
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")


def best(logits: Any, top: int, name: Callable[[int], str]) -> Ranking:
    """Return the `top` likeliest entries of a vector of logits as (name, probability). `name` names an index."""
    probabilities, indices = logits.double().softmax(0).topk(min(top, len(logits)))
    return list(zip(map(name, indices.tolist()), probabilities.tolist(), strict=True))


def line(about: Mapping[str, Any], kind: str, ranking: Ranking, as_json: bool) -> bytes:
    """Format a ranking as a line of JSON, in which `kind` is the key of each name, or of tab-separated cells.

    The values of `about`, which identify the input, come first. Each name and its probability follow.
    """
    if as_json:
        return json.dumps({**about, "top": [{kind: name, "probability": p} for name, p in ranking]}).encode() + b"\n"
    cells = [*map(str, about.values()), *(cell for name, p in ranking for cell in (name, f"{p:.4f}"))]
    escapes = {ord(character): repr(character)[1:-1] for character in "\t\n\r"}
    return "\t".join(cell.translate(escapes) for cell in cells).encode(errors="surrogateescape") + b"\n"


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text} is no number from 1 up")
    return int(text)
