"""Predict the class of each image file, or of each text. It prints one line for each input, in their order."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyhead.data_pipeline.config import Entry, default_cache
from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags, inputs, ranking
from polyhead.launch.console.outputs import output_file
from polyhead.train.inference.limits import LONGEST_LINE
from polyhead.train.inference.lines import windows

if TYPE_CHECKING:
    from polyhead.train.inference.classify import StoredClassifier

Results = Iterator[tuple[dict[str, str], Any]]  # for each input, the fields that identify it and its logits


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead classify", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help=flags.MODEL_HELP)
    add("files", nargs="*", type=Path, metavar="FILE", help="images or folders; or tables or lines (default: stdin)")
    add("--text", action="append", default=[], help="instead of a file; may be repeated")
    add("--columns", metavar="A[,B]", help="of a table, by name or number (default: those of the training data)")
    add("--header", action=argparse.BooleanOptionalAction, help="(default: a table has one if columns go by name)")
    add("-o", "--output", type=Path, metavar="FILE", help="written whole (default: stdout)")
    ranking.add_flags(parser, top=1)
    flags.add_precision(parser)
    options = parser.parse_intermixed_args(arguments)
    from polyhead.train.devices import find_device
    from polyhead.train.inference.classify import IMAGES, StoredClassifier

    classifier = StoredClassifier(options.model, find_device(options.device), options.precision)
    results = (_classify_images if classifier.metadata.task == IMAGES else _classify_texts)(classifier, options)
    with output_file(options.output, options.files) as output:
        for about, logits in results:
            found = ranking.best(logits, options.top, classifier.classes.__getitem__)
            output.write(ranking.line(about, "label", found, options.json))
            output.flush()
    return 0


def _classify_images(classifier: "StoredClassifier", options: argparse.Namespace) -> Results:
    from polyhead.data_pipeline.inputs.naming import is_hidden
    from polyhead.data_pipeline.transforms.images import is_image

    if options.text or options.columns or not options.files:
        raise InputError(f"{options.model} classifies images. Name their files or folders.")
    paths = []
    for path in options.files:
        within = [inner for inner in sorted(path.rglob("*")) if not is_hidden(str(inner.relative_to(path)))]
        if not (found := [inner for inner in within if is_image(inner.name)] if path.is_dir() else [path]):
            raise InputError(f"the folder {path} holds no images.")
        paths += found
    return zip(({"file": str(path)} for path in paths), classifier.images(paths), strict=True)


def _classify_texts(classifier: "StoredClassifier", options: argparse.Namespace) -> Results:
    rows = _rows(options, classifier.metadata.facts.get("columns"))
    for some in windows(rows, lambda row: sum(map(len, row))):
        yield from (({}, logits) for logits in classifier.texts(some))


def _rows(options: argparse.Namespace, trained_on: list[str] | None) -> Iterator[Sequence[str] | None]:
    """Yield each input as a row of one or two texts, from `--text`, the files or stdin. None marks a pause."""
    from polyhead.data_pipeline.kinds.labelled import TEXT_NAMES
    from polyhead.data_pipeline.readers.fields import Fields
    from polyhead.data_pipeline.transforms.images import is_image

    chosen = options.columns.split(",") if options.columns else None
    if chosen and len(chosen) > 2:
        raise InputError(f"--columns {options.columns} names more than two texts.")
    count = len(chosen or trained_on or [TEXT_NAMES])
    for line in options.text or ([] if options.files else inputs.lines_and_pauses(None)):
        row = None if line is None else line.encode(errors="replace").decode().split("\t", count - 1)
        if row and line and len(row) < count and len(line) > LONGEST_LINE:
            yield None  # The texts so far are answered first.
            raise InputError(f"the first text of a pair has over {LONGEST_LINE:,} characters, which is the limit.")
        if row and line and len(row) < count:
            raise InputError(f"{options.model} classifies pairs of texts. Put a tab between the two.")
        yield row
    wanted = chosen or (trained_on if count == 2 else [[*(trained_on or []), *TEXT_NAMES]])
    for path in options.files:
        if is_image(path.name):
            raise InputError(f"{path} is an image, and {options.model} classifies texts.")
        entry = Entry(path=str(path), header=options.header)
        yield from Fields(entry, wanted or [], "test", default_cache(), "--columns").texts()
