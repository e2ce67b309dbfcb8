"""Hide a text's spans from a model, behind tokens that it learns to carry over to their place in the translation.

There are two steps. `mask` replaces each span by a *stand-in*, a private-use character that indexes a list of items.
`with_marks` then turns a sentence's stand-ins into *marks*, which the model reads. The marks are control characters,
since every vocabulary with byte fallback has a token for each, and no clean text has any.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import regex

from polyhead.data_pipeline.robustness.spans import STAND_INS, Spans
from polyhead.data_pipeline.vocab import Vocabulary

WORD_MARKS = "".join(map(chr, range(0x01, 0x09)))
OPEN_MARKS = "".join(map(chr, range(0x0E, 0x1C, 2)))  # Each is closed by the character after it.
MARK = re.compile("[\x01-\x08\x0e-\x1b]")
STAND_IN = re.compile(f"[{STAND_INS}]")
MOST_ITEMS = 60_000  # in one line; the private planes have room for as many again, which a glossary may add

_FIRST = 0xF0000
_TAG_MARKS = re.compile("(?: ?[\x0e-\x1b])+ ?")
_LETTER = regex.compile(r"\p{L}")
# The text on either side of these tags belongs to different sentences.
_BLOCKS = re.compile(
    "br|hr|p|div|li|[uod]l|d[dt]|t[dhr]|table|t(?:head|body|foot)|h[1-6]|blockquote|pre|section|option|caption", re.I
)


@dataclass(frozen=True)
class Item:
    """An item is one hidden span. An `open` and a `close` tag name each other's stand-in as their `partner`."""

    text: str
    kind: Literal["word", "number", "tag", "block", "open", "close"] = "word"
    partner: str = ""


class Items:
    """This class holds the items of one line, or of one training pair, by their stand-ins."""

    def __init__(self) -> None:
        self._items: list[Item] = []

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, stand_in: str) -> Item:
        return self._items[ord(stand_in) - _FIRST]

    def __setitem__(self, stand_in: str, item: Item) -> None:
        self._items[ord(stand_in) - _FIRST] = item

    def add(self, item: Item) -> str:
        self._items.append(item)
        return chr(_FIRST + len(self._items) - 1)

    def add_pair(self, opening: str = "", closing: str = "") -> tuple[str, str]:
        first, second = (chr(_FIRST + len(self._items) + offset) for offset in (0, 1))
        self._items += [Item(opening, "open", second), Item(closing, "close", first)]
        return first, second

    def unmasked(self, text: str) -> str:
        return STAND_IN.sub(lambda found: self[found[0]].text, text)


def has_letters(text: str) -> bool:
    return bool(_LETTER.search(text))


def is_of_words(vocabulary: Vocabulary) -> bool:
    """Return whether most of a vocabulary's subwords have letters, as those of a model for a language do."""
    learnt = [piece for piece in vocabulary.pieces()[:2000] if not piece.startswith("<")]
    return 2 * sum(map(has_letters, learnt)) > len(learnt)


def has_marks(vocabulary: Vocabulary) -> bool:
    """Return whether each mark is a token of its own on both sides, which decodes to it again."""
    marks = "".join(filter(MARK.match, map(chr, range(32))))
    sides = (vocabulary.tokenize([marks], side)[0] for side in ("source", "target"))
    return all([vocabulary.decode([token]) for token in tokens[-len(marks) :]] == list(marks) for tokens in sides)


def mask(text: str, spans: Spans, items: Items) -> str:
    """Return the text with a stand-in for each span, and add the spans to `items`.

    Spans that touch become one item, and so does a pair of tags with no letter between them. A tag that lacks its
    partner stands alone.
    """
    parts: list[str] = []
    opened: list[tuple[str, int, int]] = []  # each open tag's name, its place in `parts`, and the texts before it
    names: dict[str, int] = defaultdict(int)
    at = texts = 0
    for found in spans.find(text):
        between, at, name = text[at : found.start()], found.end(), found["name"]
        parts += filter(None, [between])
        texts += has_letters(between)
        if not (name or found[0].startswith("<!--")):
            if parts and not between and items[parts[-1]].kind in ("word", "number"):
                items[parts[-1]] = Item(items[parts[-1]].text + found[0])
            else:
                parts.append(items.add(Item(found[0], "number" if found.groupdict().get("number") else "word")))
            continue
        parts.append(items.add(Item(found[0], "block" if name and _BLOCKS.fullmatch(name) else "tag")))
        if not name or found["empty"] or items[parts[-1]].kind == "block":
            continue
        if not found["slash"]:
            opened.append((name, len(parts) - 1, texts))
            names[name] += 1
        elif names[name]:
            while True:
                other, place, before = opened.pop()
                names[other] -= 1
                if other == name:
                    break
            first, last = parts[place], parts[-1]
            if before == texts and len(parts) - place < 20:
                is_empty = len(parts) - place == 2
                items[first] = Item(items.unmasked("".join(parts[place:])), "tag" if is_empty else "word")
                del parts[place + 1 :]
            else:
                items[first] = replace(items[first], kind="open", partner=last)
                items[last] = replace(items[last], kind="close", partner=first)
    return "".join(parts) + text[at:]


def mask_pair(source: str, target: str, spans: Spans, items: Items) -> tuple[str, str]:
    """Mask the spans that a source and its translation share, with the same stand-ins on both sides.

    A number matches by its digits. Any other span stays as text, except for tags, which are dropped.
    """
    source = mask(source, spans, items)
    if not len(items):
        return source, target
    target = mask(target, spans, items)

    def key(stand_in: str) -> tuple[str, str]:
        item = items[stand_in]
        return item.kind, re.sub(r"\D", "", item.text) if item.kind == "number" else item.text

    waiting, shared = defaultdict[tuple[str, str], deque[str]](deque), {}
    for stand_in in STAND_IN.findall(source):
        waiting[key(stand_in)].append(stand_in)
    for stand_in in STAND_IN.findall(target):
        if items[stand_in].kind != "close" and waiting[key(stand_in)]:
            shared[stand_in] = own = waiting[key(stand_in)].popleft()
            if items[own].partner:
                shared[items[stand_in].partner] = items[own].partner
    shared |= {own: own for own in shared.values()}

    def kept(found: re.Match[str]) -> str:
        item = items[found[0]]
        return shared.get(found[0]) or {"word": item.text, "number": item.text, "block": " "}.get(item.kind, "")

    return STAND_IN.sub(kept, source), STAND_IN.sub(kept, target)


def assign_marks(
    source: str, items: Items, words: Iterable[str] = WORD_MARKS, pairs: Iterable[str] = OPEN_MARKS
) -> dict[str, str]:
    """Return the mark of each stand-in of a sentence, from left to right for as long as the marks last."""
    marks: dict[str, str] = {}
    words, pairs = iter(words), iter(pairs)
    for stand_in in STAND_IN.findall(source):
        item = items[stand_in]
        if item.kind == "open" and (mark := next(pairs, None)):
            marks |= {stand_in: mark, item.partner: chr(ord(mark) + 1)}
        elif not item.partner and (mark := next(words, None)):
            marks[stand_in] = mark
    return marks


def with_marks(text: str, marks: Mapping[str, str], items: Items) -> str:
    """Return the text as the model has it. A word without a mark stands as itself, and a tag without one is left out.

    The marks of paired tags go before any space, so that the word after them is tokenised as it is anywhere else.
    """

    def marked(found: re.Match[str]) -> str:
        item = items[found[0]]
        return marks.get(found[0]) or (item.text if item.kind in ("word", "number") else "")

    def space_last(found: re.Match[str]) -> str:
        return found[0].replace(" ", "") + " " * (" " in found[0] or not found.start())

    return _TAG_MARKS.sub(space_last, re.sub("  +", " ", STAND_IN.sub(marked, text))).strip(" ")
