"""Define the flags that say how `evaluate`, `score` and `compare` read their corpora."""

import argparse
from typing import Any

TEST_HELP = "anything that data.test takes, such as a prefix, a folder, a URL or a TMX; may be repeated"


def add_reading(parser: argparse.ArgumentParser, test_help: str = TEST_HELP) -> Any:
    """Add `--test` and the flags that go with it, and return their group. `--target-lang` is the caller's to add."""
    group = parser.add_argument_group("corpus")
    add = group.add_argument
    add("--test", action="append", default=[], metavar="CORPUS", help=test_help)
    add(
        "--source-lang",
        "--from",
        metavar="L",
        help="(default: the model's, else the one that the files state, else en)",
    )
    add("--columns", type=lambda text: tuple(text.split(",")), metavar="A,B", help="a table's sides, by name or number")
    add("--raw", action="store_true", help="read a file's lines as they stand, even if it looks like a table or markup")
    return group


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the flags that a `corpora.Context` takes."""
    return {name: getattr(options, name) for name in ("source_lang", "target_lang", "columns", "raw")}
