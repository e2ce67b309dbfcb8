"""Take the text out of a segment of TMX or XLIFF, whose inline tags stand for the formatting of the original file."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from xml.etree.ElementTree import Element

import regex

from polyhead.data_pipeline.robustness.spans import FORMAT, TAG

TAGS = "inline tags"

_AROUND, _OPENING, _CLOSING = ("g", "pc", "hi"), ("bpt", "bx", "sc"), ("ept", "ex", "ec")
_ALL = {*_AROUND, *_OPENING, *_CLOSING, "x", "ph", "it", "ut"}
_NATIVE = regex.compile(f"{TAG}|{FORMAT}")
_BLOCKS = "br|hr|p|div|li|ul|ol|dd|dt|td|th|tr|h[1-6]|blockquote|para|tab|cr|lb|pb|break|line-?break"
# An attribute names a break, as in ctype="lb", subType="xlf:lb" and type="x-html-br".
_NAMED = re.compile(rf"(?:.*[-:_])?(?:{_BLOCKS}|newline|lf|crlf|nl|space|nbsp|(?:soft|hard)-?return|paragraph)", re.I)
# The code that a tag stands for is a break: in HTML or other XML, in RTF, as an escape, or as white space itself.
_CODED = re.compile(
    rf"</?(?:\w+:)?(?:{_BLOCKS})(?=[\s/>])|\\(?:line|par|tab|page)(?![a-z])|&(?:nbsp|#0*(?:9|10|13|160)|#x0*(?:[9ad]|a0));"
    r"|\A(?:\s|\\[nrt])+\Z",
    re.I,
)


def text_of(
    element: Element | None, codes: Container[str] = (), data: Mapping[str, str] | None = None, *, keep: bool = False
) -> str:
    """Return a segment's text without the content of the tags in `codes`, and unless `keep`, without inline tags.

    A tag that stands for a line break, a tab or the edge of a paragraph becomes a line feed, which parts the words
    around it. `data` holds the codes that XLIFF 2 keeps outside the segment, by their ids.
    """
    if element is None:
        return ""
    pieces = [element.text or ""]
    for child in element:
        is_code = child.tag in codes
        content = "".join(child.itertext()) if is_code else ""
        before = after = "\n" * _is_break(child, content, data or {})
        if keep and not before:
            before, after = _written(child, content or (data or {}).get(child.get("dataRef", ""), ""))
        pieces += [before, "" if is_code else text_of(child, codes, data, keep=keep), after, child.tail or ""]
    return "".join(pieces)


def count(element: Element | None, text: str, met: Counter[str]) -> None:
    """Add a source's inline tags to `met`, and the tags and placeholders that its plain `text` spells out."""
    if element is not None and len(element):
        met[TAGS] += sum(tag.tag in _ALL for tag in element.iter())
    if "<" in text or "%" in text or "{" in text or "$" in text:
        met.update("tags in the text" if found["name"] else "placeholders" for found in _NATIVE.finditer(text))


def _written(tag: Element, code: str) -> tuple[str, str]:
    """Return the text that goes before and after a tag's content.

    That is its original code if this is an HTML tag or a placeholder, and otherwise a tag of XLIFF 1.2.
    """
    if tag.tag not in _ALL:
        return "", ""
    if _NATIVE.fullmatch(code):
        return code, ""
    name = next(filter(None, map(tag.get, ("x", "rid", "id", "i"))), "")
    name = re.sub(r"[^\w.-]", "", name)[:60]
    if tag.tag in _CLOSING:
        return "</g>", ""
    return (
        (f'<g id="{name}">', "</g>" * (tag.tag in _AROUND))
        if tag.tag in _OPENING + _AROUND
        else (f'<x id="{name}"/>', "")
    )


def _is_break(tag: Element, content: str, data: Mapping[str, str]) -> bool:
    names = [tag.tag, *(tag.get(key, "") for key in ("ctype", "type", "subType"))]
    shown = (tag.get(key, "") for key in ("equiv-text", "equiv", "disp", "equivStart", "dispStart"))
    referred = (data.get(tag.get(key, ""), "") for key in ("dataRef", "dataRefStart"))
    return any(_NAMED.fullmatch(name[:60]) for name in names) or any(map(_CODED.search, (content, *shown, *referred)))
