"""Stream the elements of an XML file one at a time. No DTD is read and no external entity resolved."""

from collections import ChainMap
from collections.abc import Container, Iterator, Mapping
from html.entities import html5
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.decoding import chunks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import ReadOptions

Unit = tuple[Element, Mapping[str, str]]  # with the attributes of the elements around it; the nearest wins

_LONGEST_ENTITY = 100


class _Collector:
    """Receives expat's events, and builds a tree for each unit: an element that has one of the wanted tags."""

    def __init__(self, name: str, tags: Container[str]) -> None:
        self._name, self._tags = name, tags
        self._around: list[ChainMap[str, str]] = [ChainMap()]
        self._tree: TreeBuilder | None = None
        self._inside = 0  # levels within a unit
        self._size = 0  # the length of the unit's text, which entities can make longer than its markup
        self.done: list[Unit] = []
        self.pending = 0  # characters since the last tag outside a unit
        self.parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler, parser.SkippedEntityHandler = self._declared, self._undeclared

    @property
    def place(self) -> str:
        return f"{self._name}, line {self.parser.CurrentLineNumber:,}"

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if len(self._around) + self._inside > limits.NESTING:
            raise limits.exceeded(self.place, "the nesting", limits.NESTING, "levels")
        if self._tree is None and tag in self._tags:
            self._tree, self._size = TreeBuilder(), 0
        if self._tree is None:
            self._around.append(self._around[-1].new_child(attributes))
            self.pending = 0
        else:
            self._inside += 1
            self._tree.start(tag, attributes)

    def _end(self, tag: str) -> None:
        if self._tree is None:
            self._around.pop()
            return
        element = self._tree.end(tag.rpartition(":")[2])
        self._inside -= 1
        if not self._inside:
            self.done.append((element, self._around[-1]))
            self._tree, self.pending = None, 0

    def _text(self, text: str) -> None:
        if self._tree is not None:
            self._tree.data(text)
            self._size += len(text)
            if self._size > limits.RECORD:
                raise limits.exceeded(self.place, "an element", limits.RECORD, "characters")

    def _declared(self, name: str, is_parameter: bool, value: str | None, *_: Any) -> None:
        if value is None or is_parameter or len(value) > _LONGEST_ENTITY or "&" in value or "<" in value:
            kind = "an external entity" if value is None else "an entity that is more than a short text"
            raise InputError(f"{self.place} declares {kind}, {name}. Such entities are never resolved.")

    def _undeclared(self, name: str, is_parameter: bool) -> None:
        if f"{name};" not in html5:
            raise InputError(f"{self.place}: the entity &{name}; is not declared in the file.")
        self._text(html5[f"{name};"])


def units(file: File, reading: ReadOptions, tags: Container[str]) -> Iterator[Unit]:
    """Yield each element that has one of `tags`, with the attributes of the elements around it."""
    collector, texts = _Collector(file.name, tags), chunks(file, reading)
    for text in chain([next(texts, "").lstrip()], texts, [None]):
        collector.pending += len(text or "")
        try:
            collector.parser.Parse(text or "", text is None)
        except expat.ExpatError as error:
            place = f"{file.name}, line {error.lineno:,}, column {error.offset + 1:,}"
            raise InputError(f"{place}: the XML is cut or malformed; {expat.ErrorString(error.code)}.") from None
        except UnicodeError:
            raise InputError(f"{collector.place}: the text is not in the encoding that it declares.") from None
        if collector.pending > limits.RECORD:
            raise limits.exceeded(collector.place, "an element", limits.RECORD, "characters")
        done, collector.done = collector.done, []
        yield from done


def text_of(element: Element | None, codes: Container[str] = ()) -> str:
    """Return the element's text without inline tags, and without the content of the formatting tags in `codes`."""
    if element is None:
        return ""
    pieces = [element.text or ""]
    for child in element:
        if child.tag not in codes:
            pieces.append(text_of(child, codes))
        pieces.append(child.tail or "")
    return "".join(pieces)
