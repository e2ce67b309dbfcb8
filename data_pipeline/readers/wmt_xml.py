"""Read WMT's XML of 2021 and later, in which each document holds its source and its references."""

from collections.abc import Iterator

from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.readers.markup import text_of, units
from polyhead.data_pipeline.readers.orientation import Orientation


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    """Yield each segment with its first reference."""
    return ((source, references[0]) for source, references in read_references(file, reading))


def read_references(file: File, reading: ReadOptions) -> Iterator[tuple[str, list[str]]]:
    """Yield each segment with all its references. As in sacreBLEU, test suites and segments without one are skipped."""
    orient, found = Orientation(file.name, reading), False
    for document, _ in units(file, reading, {"doc"}):
        source = document.find("src")
        if source is None or "testsuite" in document.attrib:
            continue
        references = [
            (reference.get("lang", ""), {segment.get("id"): text_of(segment) for segment in reference.iter("seg")})
            for reference in document.iterfind("ref")
        ]
        for segment in source.iter("seg"):
            stated = ((texts.get(segment.get("id")), language) for language, texts in references)
            turned = (orient((text_of(segment), text), source.get("lang", ""), code) for text, code in stated if text)
            if pairs := list(filter(None, turned)):
                found = True
                # Read backwards, the first reference is the source, and the source its only reference.
                yield pairs[0][0], [reference for text, reference in pairs if text == pairs[0][0]]
    orient.finish()
    if not found:
        raise NoCorpus(f"{file.name} has no segment with a reference, in {reading.languages}.")
