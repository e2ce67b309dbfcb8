"""XLIFF 1.2 and 2: a pair for each segment of each unit that is to be translated."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, Reading
from polyhead.data_pipeline.readers.markup import text_of, units
from polyhead.data_pipeline.readers.table import Orientation

_CODES = {"bpt", "ept", "it", "ph"}


def read(file: File, reading: Reading) -> Iterator[Pair]:
    orient, found = Orientation(file.name, reading), False
    for unit, around in units(file, reading, {"trans-unit", "unit"}):
        if unit.get("translate", around.get("translate")) == "no":
            continue
        source = around.get("source-language") or around.get("srcLang") or ""
        target = around.get("target-language") or around.get("trgLang") or ""
        if not target and (element := unit.find("target")) is not None:
            target = element.get("xml:lang", "")
        for pair in _segments_1(unit) if unit.tag == "trans-unit" else _segments_2(unit):
            if "".join(pair).strip() and (turned := orient(pair, source, target)):
                found = True
                yield turned
    orient.finish()
    if not found:
        raise NoCorpus(f"{file.name} has no unit to translate.")


def _segments_1(unit: Element) -> list[Pair]:
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{side}//mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    if sources and sources.keys() == targets.keys():
        return [(text_of(sources[mid], _CODES), text_of(targets[mid], _CODES)) for mid in sources]
    return [(text_of(unit.find("source"), _CODES), text_of(unit.find("target"), _CODES))]


def _segments_2(unit: Element) -> list[Pair]:
    for character in unit.iter("cp"):  # one that XML cannot hold
        if re.fullmatch("[0-9A-Fa-f]{1,5}", code := character.get("hex", "")):
            character.text = chr(int(code, 16))
    return [(text_of(segment.find("source")), text_of(segment.find("target"))) for segment in unit.iterfind("segment")]
