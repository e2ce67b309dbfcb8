"""WMT's XML, of 2021 and later: each document holds its source and its references."""

from collections.abc import Iterator

from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, Reading
from polyhead.data_pipeline.readers.markup import text_of, units
from polyhead.data_pipeline.readers.table import Orientation


def read(file: File, reading: Reading) -> Iterator[Pair]:
    """With each segment's first reference. As in sacreBLEU, test suites and segments without one are left out."""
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
            for language, texts in references:
                text = texts.get(segment.get("id"))
                if text and (pair := orient((text_of(segment), text), source.get("lang", ""), language)):
                    found = True
                    yield pair
                    break
    orient.finish()
    if not found:
        raise NoCorpus(f"{file.name} has no segment with a reference, in {reading.languages}.")
