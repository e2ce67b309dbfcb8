"""Translate the unfinished units of XLIFF 1.2 and 2, and mark them as a machine's in each version's own way."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.train.documents.segments import Code, Segment, Translation

_CONTAINERS = ("g", "mrk", "pc")
_OPENING, _CLOSING = ("bx", "bpt", "sc", "sm"), ("ex", "ept", "ec", "em")
_UNFINISHED = (None, "new", "needs-translation", "initial")
_MARKS = {
    1: {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    2: {"state": "translated", "subState": "polyhead:machine-translation"},
}
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def translated(job: Translation) -> bytes:
    etree = require("lxml.etree", "documents")
    text = job.text().encode()
    try:
        parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True, strip_cdata=False)
        root = etree.fromstring(text, parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{job.file.name} is not well-formed XML: {error.msg}.") from None
    if _name(root) != "xliff":
        raise InputError(f"{job.file.name} is no XLIFF, as its root is <{_name(root)}>.")
    version, space = 2 if root.get("version", "").startswith("2") else 1, root.tag.removesuffix("xliff")
    source_key, target_key = ("srcLang", "trgLang") if version == 2 else ("source-language", "target-language")
    for holder in [root] if version == 2 else root.iter(f"{space}file"):
        job.check_languages(holder.get(source_key), holder.get(target_key))
        if job.target_tag and not holder.get(target_key):
            holder.set(target_key, job.target_tag)

    units = [unit for unit in root.iter(space + ("segment" if version == 2 else "trans-unit")) if _is_open(unit, space)]
    sources = [[*unit.findall(f"{space}source"), *unit.findall(f"{space}seg-source")][-1:] for unit in units]
    if [] in sources:
        raise InputError(f"{job.file.name}, line {units[sources.index([])].sourceline:,}: a unit has no source.")
    outputs = job.segments([list(_pieces(source)) for (source,) in sources])
    for unit, (source,), output in zip(units, sources, outputs, strict=True):
        if (target := unit.find(f"{space}target")) is None:
            source.addnext(target := unit.makeelement(f"{space}target"))
            target.tail, source.tail = source.tail, unit.text
        target.text, target[:] = None, []
        _fill(target, output)
        (unit if version == 2 else target).attrib.update(_MARKS[version])
    return bytes(etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True)) + b"\n"


def _name(element: Any) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _is_open(unit: Any, space: str) -> bool:
    """Tell whether a unit may be translated, and has no translation that a person has worked on."""
    flags = (element.get("translate") for element in (unit, *unit.iterancestors()))
    if next(filter(None, flags), "yes") == "no" or unit.get("approved") == "yes":
        return False
    if (target := unit.find(f"{space}target")) is None:
        return True
    state = target.get("state") or unit.get("state")
    is_blank = not "".join(target.itertext()).strip()
    return (is_blank and state not in ("final", "signed-off")) or (state is not None and state in _UNFINISHED)


def _pieces(element: Any) -> Iterator[str | Code]:
    """Yield an element's text and inline codes. Where white space is significant, a line break is a code too."""
    is_kept = any(e.get("{http://www.w3.org/XML/1998/namespace}space") == "preserve" for e in _lineage(element))

    def texts(text: str | None) -> Iterator[str | Code]:
        for number, part in enumerate(re.split(r"(\s*[\n\t]\s*)" if is_kept else r"(\s*\n\s*\n\s*)", text or "")):
            yield Code("break", part) if number % 2 else part

    yield from texts(element.text)
    guarded = None  # the id of the marker that has begun a stretch which is not to be translated
    for child in element:
        name = _name(child)
        is_fixed = child.get("translate") == "no" or child.get("mtype") == "protected" if name else True
        key = name and (child.get("rid") or child.get("startRef") or child.get("id"))
        if name in _CONTAINERS and not is_fixed and not guarded:
            ends = [Code("break", "")] * (child.get("mtype") == "seg")
            yield from (Code("open", ("start", child), child), *ends, *_pieces(child), *ends)
            yield Code("close", ("end", child), child)
        elif name in (*_OPENING, *_CLOSING):
            guarded = key if name == "sm" and is_fixed else None if key == guarded else guarded
            yield Code("open" if name in _OPENING else "close", ("whole", child), key)
        else:
            yield Code("word" if name else "anchor", ("whole", child), ordered=bool(guarded) or name == "it")
        yield from [Code("word", child.tail or "", ordered=True)] if guarded else texts(child.tail)


def _lineage(element: Any) -> list[Any]:
    return [element, *element.iterancestors()]


def _fill(target: Any, segment: Segment) -> None:
    inside = [target]
    for piece in segment:
        content = piece if isinstance(piece, str) else piece.content
        if isinstance(content, str):
            holder, where = (inside[-1][-1], "tail") if len(inside[-1]) else (inside[-1], "text")
            setattr(holder, where, (getattr(holder, where) or "") + _NOT_IN_XML.sub("", content))
        elif content[0] == "end":
            inside.pop()
        else:
            is_whole = content[0] == "whole"
            child = copy.deepcopy(content[1]) if is_whole else target.makeelement(content[1].tag, content[1].attrib)
            child.tail = None
            inside[-1].append(child)
            inside += [] if is_whole else [child]
