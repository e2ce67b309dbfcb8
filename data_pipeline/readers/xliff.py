"""Read XLIFF 1.2 and 2, with a pair for each segment of each unit that is to be translated, and has been."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import Pair, ReadOptions, nothing_translated
from polyhead.data_pipeline.readers import inline, markup
from polyhead.data_pipeline.readers.orientation import Orientation

_CODES = {"bpt", "ept", "it", "ph"}
_UNFINISHED = re.compile(r"new|initial|(x-)?needs-[a-z\d-]{1,30}")
_SUGGESTED = ("fuzzy-match", "mt-suggestion", "tm-suggestion")

Segment = tuple[Element | None, Element | None, str | None]  # a source, its target, and why that is unfinished


def read(file: File, reading: ReadOptions) -> Iterator[Pair]:
    orient, found, left_out = Orientation(file.name, reading), False, Counter[str]()
    met = Counter[str]()
    for unit, around in markup.units(file, reading, {"trans-unit", "unit"}):
        if unit.get("translate", around.get("translate")) == "no":
            continue
        source = around.get("source-language") or around.get("srcLang") or ""
        target = around.get("target-language") or around.get("trgLang") or ""
        if not target and (element := unit.find("target")) is not None:
            target = element.get("xml:lang", "")
        segments, codes = (_segments_1(unit), _CODES) if unit.tag == "trans-unit" else (_segments_2(unit), set())
        data = {code.get("id", ""): markup.text_of(code) for code in unit.iterfind("originalData/data")}
        for *sides, state in segments:
            first, second = (
                markup.text_of(side, codes)
                if reading.first_edition
                else inline.text_of(side, codes, data, keep=reading.keep_tags)
                for side in sides
            )
            if not ((first + second).strip() and (pair := orient((first, second), source, target))):
                continue
            if state and not reading.first_edition:
                left_out[f"marked {state}"] += 1
            else:
                found = True
                inline.count(sides[0], markup.text_of(sides[0], codes), met)
                yield pair
    orient.finish()
    if not found:
        raise nothing_translated(file.name, left_out)
    reading.left_out[file.name], reading.inline[file.name] = left_out, +met


def _unfinished(element: Element | None) -> str | None:
    """Return the state of a target or a segment if nobody has finished its translation, and otherwise None."""
    if element is None:
        return None
    state, qualifier = (element.get(key, "").strip().lower() for key in ("state", "state-qualifier"))
    return state if _UNFINISHED.fullmatch(state) else qualifier if not state and qualifier in _SUGGESTED else None


def _segments_1(unit: Element) -> list[Segment]:
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{side}//mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    state = _unfinished(unit.find("target"))
    if state in _SUGGESTED and unit.get("approved") == "yes":
        state = None
    if sources and sources.keys() == targets.keys():
        return [(sources[mid], targets[mid], state) for mid in sources]
    return [(unit.find("source"), unit.find("target"), state)]


def _segments_2(unit: Element) -> list[Segment]:
    for character in unit.iter("cp"):  # a character that XML cannot hold
        if re.fullmatch("[0-9A-Fa-f]{1,5}", code := character.get("hex", "")):
            character.text = chr(int(code, 16))
    return [(part.find("source"), part.find("target"), _unfinished(part)) for part in unit.iterfind("segment")]
