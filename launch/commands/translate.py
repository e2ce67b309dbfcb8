"""Translate text, one sentence a line."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import whole_file
from polyhead.data_pipeline.readers.text import decode_lines, read_lines

_WINDOW = 2000  # lines that are read, sorted by length and translated together


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead translate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a run folder, a checkpoint folder or a model folder")
    parser.add_argument("-i", "--input", type=Path, metavar="FILE", help="plain or gzipped (default: stdin)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="written whole (default: stdout)")
    parser.add_argument("--beam", type=int, metavar="N", help="1 is greedy (default: the run's decode.beam)")
    parser.add_argument("--alpha", type=float, metavar="A", help="of the length penalty (default: decode.alpha)")
    parser.add_argument("--batch-tokens", type=int, metavar="N", help="source tokens in a batch")
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    options = parser.parse_args(arguments)
    from polyhead.train.translator import Translator

    translator = Translator.load(options.model, device=options.device)
    lines = read_lines(options.input) if options.input else decode_lines(sys.stdin.buffer, "the input")
    window = 1 if not options.input and sys.stdin.isatty() else _WINDOW
    with _output(options.output) as output:
        while texts := list(islice(lines, window)):
            done = translator.translate(
                texts, beam=options.beam, alpha=options.alpha, batch_tokens=options.batch_tokens
            )
            output.write("".join(line + "\n" for line in done).encode())
            output.flush()
    return 0


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must be written to, not replaced
            with path.open("wb") as file:
                yield file
        else:
            with whole_file(path.resolve()) as partial, partial.open("wb") as file:
                yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
