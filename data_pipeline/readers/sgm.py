"""Read WMT's SGM files, one for each side. They are not XML, as `&` and `<` stand unescaped in the text."""

import html
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.decoding import line_blocks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions

_TAG = re.compile(r"<(/?)(doc|seg|srcset|refset|tstset)(?:\s([^<>]*))?>", re.I)
_ATTRIBUTE = re.compile(r"""\b(docid|sysid|id)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""", re.I)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")

_Key = tuple[str, str]  # the ids of a document and of a segment in it


def is_sgm(head: str) -> bool:
    return bool(re.match(r"\s*(<[?!][^<>]*>\s*)*<(mteval|srcset|refset|tstset)\b", head, re.I))


def read(source: File, target: File, reading: ReadOptions) -> Iterator[Pair]:
    """Yield the segments paired by their ids, since the two files may order their documents differently."""
    targets = _segments(target, reading)
    ahead: dict[_Key, str] = {}
    for key, text in _segments(source, reading):
        if key not in ahead:
            for other, translation in targets:
                ahead[other] = translation
                if other == key:
                    break
            else:
                raise _unpaired(source, target, key, reading)
        yield text, ahead.pop(key)
    for key in chain(ahead, (key for key, _ in targets)):
        raise _unpaired(target, source, key, reading)


def read_references(source: File, target: File, reading: ReadOptions) -> Iterator[tuple[str, list[str]]]:
    """Yield each segment with all its references, which are held in memory."""
    references = defaultdict(list)
    for key, text in _segments(target, reading, every=True):
        references[key].append(text)
    for (key, _), (text, _) in zip(_segments(source, reading), read(source, target, reading), strict=True):
        yield text, references[key]


def _unpaired(has: File, lacks: File, key: _Key, reading: ReadOptions) -> InputError:
    counts = [sum(1 for _ in _segments(file, reading)) for file in (has, lacks)]
    return InputError(
        f"{has.name} has {counts[0]:,} segments and {lacks.name} has {counts[1]:,}, without segment {key[1]} of the "
        f"document {key[0]}, so they cannot be paired."
    )


def _segments(file: File, reading: ReadOptions, *, every: bool = False) -> Iterator[tuple[_Key, str]]:
    """Yield each segment's key and text. Of several references only the first is read, unless `every`."""
    document, wanted, in_set, count, number = "", True, False, 0, 0
    systems: dict[str, str] = {}
    segment, text = None, io.StringIO()
    for number, line in enumerate(chain.from_iterable(line_blocks(file, reading)), 1):
        at = 0
        for tag in _TAG.finditer(line):
            closes, name = tag[1], tag[2].lower()
            attributes = {key.lower(): "".join(values) for key, *values in _ATTRIBUTE.findall(tag[3] or "")}
            if segment is not None:
                if not (closes and name == "seg"):
                    raise InputError(f"{file.name}, line {number:,}: segment {segment} has no </seg>.")
                text.write(line[at : tag.start()])
            elif name == "seg" and not closes:
                segment, text = attributes.get("id", str(count + 1)), io.StringIO()
                closes = "/" * tag[0].endswith("/>")
            elif name == "doc" and not closes:
                document, system = attributes.get("docid", ""), attributes.get("sysid", "")
                wanted = every or systems.setdefault(document, system) == system
            elif name.endswith("set"):
                in_set = not closes
            if closes and segment is not None:
                count += 1
                if wanted:
                    yield (document, segment), _ENTITY.sub(lambda entity: html.unescape(entity[0]), text.getvalue())
                segment = None
            at = tag.end()
        if segment is not None and text.tell() + text.write(line[at:] + "\n") > limits.LINE:
            raise limits.exceeded(f"{file.name}, line {number:,}", "the segment", limits.LINE, "characters")
    if in_set or segment is not None:
        raise InputError(f"{file.name} is cut: it ends at line {number:,} without its closing tags.")
    if not count:
        raise NoCorpus(f"{file.name} has no <seg> element.")
