"""Translate segments of text with inline codes, whatever format the codes come from.

The model sees each code as a numbered tag or placeholder, which its protection carries through. The output is checked,
and a segment whose codes did not survive is translated again piece by piece, so a document never loses one.
"""

import logging
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from polyhead.data_pipeline.directions import same_language, stated
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.decoding import chunks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import ReadOptions
from polyhead.data_pipeline.robustness.placeholders import has_letters
from polyhead.data_pipeline.text.languages import standard_tag

log = logging.getLogger(__name__)

Translate = Callable[[list[str]], list[str]]

_LARGEST = 200_000_000  # characters; a document is held in memory whole
_FORMS = {"open": "<{}>", "close": "</{}>", "anchor": "<{}/>", "word": "{{{}}}"}


@dataclass(frozen=True, eq=False)
class Code:
    """A code is something within a text that is not translated. Only its format knows what its `content` means.

    A `word` stands for one in the sentence, an `anchor` takes no room, and no sentence reaches across a `break`. An
    `open` code belongs to the next `close` code with the same `key`. Codes that are `ordered` must keep their order.
    """

    kind: Literal["open", "close", "word", "anchor", "break"]
    content: Any
    key: Hashable = None
    ordered: bool = False


Segment = list[str | Code]


@dataclass(frozen=True)
class Translation:
    """A translation holds what a format needs: the file, the model's languages, and a way to translate segments."""

    file: File
    translate: Translate
    source_lang: str
    target_lang: str

    def text(self, declared: str | None = None) -> str:
        """Return the file's text. `declared` is the encoding that the file itself names."""
        parts, size = [], 0
        for part in chunks(self.file, ReadOptions(declared=declared)):
            parts.append(part)
            if (size := size + len(part)) > _LARGEST:
                raise InputError(f"{self.file.name} has over {_LARGEST:,} characters, which is the limit.")
            if "\0" in part:
                raise InputError(f"{self.file.name} is not text.")
        return "".join(parts)

    def check_languages(self, source: str | None, target: str | None) -> None:
        """Raise `InputError` if the document states other languages than the model's."""
        for side, theirs, ours in (("from", source, self.source_lang), ("into", target, self.target_lang)):
            if theirs and stated(ours) and not same_language(theirs, ours):
                raise InputError(f"{self.file.name} is to be translated {side} {theirs}, and the model does {ours}.")

    @property
    def target_tag(self) -> str | None:
        """Return the target language as a BCP 47 tag, or None if the model does not state it."""
        return standard_tag(self.target_lang) if stated(self.target_lang) else None

    def segments(self, segments: Sequence[Segment]) -> list[Segment]:
        """Return the translation of each segment, with the same codes and the same white space at its ends."""
        parts = [[*map(_Line, _between_breaks(segment))] for segment in segments]
        lines = [line for some in parts for line in some]
        found = self._texts(line.text for line in lines)
        results = {line: line.restored(found[line.text]) for line in lines}
        if failed := [line for line in lines if results[line] is None]:
            log.warning("%d segments were translated in pieces, as the model did not keep their codes", len(failed))
            found = self._texts(piece for line in failed for piece in line.pieces if isinstance(piece, str))
            results |= {line: [found[p] if isinstance(p, str) else p for p in line.pieces] for line in failed}
        return [[piece for line in some for piece in results[line] or () if piece != ""] for some in parts]

    def _texts(self, texts: Iterable[str]) -> dict[str, str]:
        """Translate each distinct text that has letters, and keep the white space round it."""
        plain = {text: " ".join(text.split()) for text in texts}
        wanted = [*filter(has_letters, dict.fromkeys(plain.values()))]
        found = {text: output or text for text, output in zip(wanted, self.translate(wanted), strict=True)}
        return {
            text: text if found.get(own, own) == own else text.replace(text.strip(), found[own], 1)
            for text, own in plain.items()
        }


def joined(segment: Segment, escape: Callable[[str], str] = str) -> str:
    """Return a segment as text, for a format whose codes hold their own markup."""
    return "".join(escape(piece) if isinstance(piece, str) else piece.content for piece in segment)


def masked(text: str, pattern: re.Pattern[str], code: Callable[[re.Match[str]], Code]) -> Segment:
    """Return the text as a segment with a code for each match."""
    segment: Segment = []
    at = 0
    for found in pattern.finditer(text):
        segment += [text[at : found.start()], code(found)]
        at = found.end()
    return [piece for piece in [*segment, text[at:]] if piece != ""]


def _between_breaks(segment: Segment) -> Iterator[Segment]:
    """Yield each break by itself, and each stretch between two with its adjacent texts joined."""
    for is_break, run in groupby(segment, lambda piece: isinstance(piece, Code) and piece.kind == "break"):
        pieces: Segment = []
        for is_text, alike in groupby(run, lambda piece: isinstance(piece, str)):
            found = list(alike)
            pieces += ["".join(map(str, found))] if is_text else found
        yield from ([[piece] for piece in pieces] if is_break else [pieces])


class _Line:
    """A line is a segment as the model reads it. A code whose partner is elsewhere becomes an anchor that stays put."""

    def __init__(self, pieces: Segment) -> None:
        self.pieces, codes = pieces, [piece for piece in pieces if isinstance(piece, Code)]
        words, name = "".join(piece for piece in pieces if isinstance(piece, str)), "x"
        while re.search(rf"[<{{]/?{name}\d", words, re.I):
            name += "x"
        self._openers: dict[Code, Code] = {}
        unclosed: list[Code] = []
        for code in codes:
            if code.kind == "close" and unclosed and unclosed[-1].key == code.key:
                self._openers[code] = unclosed.pop()
            unclosed += [code] * (code.kind == "open")
        paired = {*self._openers, *self._openers.values()}
        loose = {code for code in codes if code.kind in ("open", "close") and code not in paired}
        self._ordered = [code for code in codes if code.ordered or code in loose]
        numbers = {code: number for number, code in enumerate(codes, 1)}
        tags = {
            code: _FORMS["anchor" if code in loose or code.kind == "break" else code.kind].format(
                f"{name}{numbers[self._openers.get(code, code)]}"
            )
            for code in codes
        }
        self._codes = {tag: code for code, tag in tags.items()}
        self._pattern = re.compile(rf"(</?{name}\d+/?>|\{{{name}\d+\}})")
        self.text = "".join(tags.get(piece, piece) for piece in pieces) if has_letters(words) else ""  # type: ignore

    def restored(self, output: str) -> Segment | None:
        """Return the model's output with its codes back in place, or None if they are not all there and in order."""
        if output == self.text:
            return self.pieces
        pieces: Segment = [self._codes.get(part, part) for part in self._pattern.split(output)]
        codes = [piece for piece in pieces if isinstance(piece, Code)]
        if len(codes) != len(pieces) // 2 or len(codes) != len(set(codes)) or len(codes) != len(self._codes):
            return None
        ordered = set(self._ordered)
        if [code for code in codes if code in ordered] != self._ordered or not self._nests(codes):
            return None
        return _with_tight_pairs(pieces)

    def _nests(self, codes: Sequence[Code]) -> bool:
        """Tell whether each pair is well formed, and lies within the same pair as before."""

        def parents(order: Iterable[Code]) -> dict[Code, object] | None:
            found: dict[Code, object] = {}
            inside: list[Code] = []
            loose = 0
            for code in order:
                if code in self._openers:
                    if not inside or inside.pop() is not self._openers[code]:
                        return None
                elif code in openers:
                    found[code] = inside[-1:], loose
                    inside.append(code)
                elif code.kind in ("open", "close"):
                    found[code], loose = inside[-1:], loose + 1
            return found

        openers = set(self._openers.values())
        return parents(codes) == parents(self._codes.values())


def _with_tight_pairs(pieces: Segment) -> Segment:
    """Move spaces from just inside a pair of codes to just outside. Texts and codes alternate, from a text on."""
    for step, kind, places in ((1, "open", range(len(pieces) - 2, 0, -2)), (-1, "close", range(1, len(pieces), 2))):
        for at in places:
            code, inner, outer = pieces[at], str(pieces[at + step]), str(pieces[at - step])
            tight = inner.lstrip(" ") if step > 0 else inner.rstrip(" ")
            if isinstance(code, Code) and code.kind == kind and tight and tight != inner:
                pieces[at + step] = tight
                pieces[at - step] = outer.rstrip(" ") + " " if step > 0 else " " + outer.lstrip(" ")
    return pieces
