"""Translate subtitles a sentence at a time, and share each translation among the lines that its sentence was on."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import regex

from polyhead.data_pipeline.robustness.placeholders import has_letters
from polyhead.data_pipeline.text.words import UNSPACED
from polyhead.train.documents.segments import Code, Segment, Translation, joined, masked

_TAG = r"<(/?)([A-Za-z]+|[0-9][0-9:.]*)(?:[ .][^<>]*)?>|\{\\[^{}]*\}"
_TAGS = re.compile(_TAG)
_DASH = r"[-–—]\s*|>>\s*|&gt;&gt;\s*"
_ENDS = regex.compile(r"(?<!\.\.)[\p{Sentence_Terminal}♪\])][\"'”’»」』]*$")
_UNIT = regex.compile(rf"(?:[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+)\p{{P}}*\s*|\s+")
_LONGEST_PAUSE, _MOST_LINES = 3.0, 12  # A sentence ends at a pause of this many seconds, or after this many lines.


@dataclass(frozen=True)
class Cue:
    """A cue is the text that shows between two times, in seconds."""

    start: float
    end: float
    lines: list[str]


@dataclass
class _Row:
    """A row is one line of a cue. What comes `before` and `after` its text, such as a dash or italics, stays on it."""

    cue: int
    before: str
    text: Segment
    after: str

    @classmethod
    def of(cls, cue: int, line: str, escaped: bool) -> "_Row":
        pieces = masked(line, _TAGS, _code)
        keys = [(piece.kind, piece.key) for piece in pieces if isinstance(piece, Code)]
        first, last = 0, len(pieces)
        while first < last:
            head, tail = pieces[first], pieces[last - 1]
            wraps = isinstance(head, Code) and isinstance(tail, Code) and head.key == tail.key and head is not tail
            if wraps and keys.count(("close", getattr(head, "key", None))) == 1:
                first, last = first + 1, last - 1
            elif isinstance(head, Code) and (head.kind != "open" or ("close", head.key) not in keys):
                first += 1
            elif isinstance(tail, Code) and (tail.kind != "close" or ("open", tail.key) not in keys):
                last -= 1
            else:
                break
        before, text = joined(pieces[:first]), pieces[first:last]
        if text and isinstance(text[0], str) and (dash := re.match(_DASH, text[0])):
            before, text[0] = before + dash[0], text[0][dash.end() :]
        plain: Segment = [html.unescape(piece) if escaped and isinstance(piece, str) else piece for piece in text]
        return cls(cue, before, plain, joined(pieces[last:]))

    @property
    def words(self) -> str:
        return "".join(piece for piece in self.text if isinstance(piece, str)).strip()


def _code(tag: re.Match[str]) -> Code:
    if not tag[2] or tag[2][0].isdigit():  # It is a position or a time.
        return Code("anchor", tag[0], ordered=True)
    return Code("close" if tag[1] else "open", tag[0], tag[2].lower())


def translated_cues(cues: Sequence[Cue], job: Translation, *, escaped: bool) -> list[list[str]]:
    """Return each cue's translated lines. If the format is `escaped`, its text has HTML's character references."""
    rows = [_Row.of(number, line, escaped) for number, cue in enumerate(cues) for line in cue.lines]
    groups = list(_sentences(rows, cues))
    sources: list[Segment] = [[piece for row in group for piece in (" ", *row.text)][1:] for group in groups]
    found: list[list[str]] = [[] for _ in cues]
    for group, source, output in zip(groups, sources, job.segments(sources), strict=True):
        shares = [row.text for row in group] if joined(output) == joined(source) else _shared(output, group)
        shown = ""
        for row, share in zip(group, shares, strict=True):
            text = joined(share, lambda words: html.escape(words, False) if escaped else words).strip()
            lines = found[row.cue]
            if text or not lines:  # A cue that gets no words shows the ones before it for longer.
                shown = text or shown
                lines.append(row.before + shown + row.after)
            else:
                lines[-1] += row.before + row.after
    return found


def _sentences(rows: Sequence[_Row], cues: Sequence[Cue]) -> Iterator[list[_Row]]:
    """Group the rows that a sentence runs across. A new speaker, a long pause or a row without words ends one."""
    start = 0
    for at, (row, following) in enumerate(pairwise(rows), 1):
        is_new = re.search(rf"(?:{_DASH})$|<v[ .]", following.before) or following.words[:1] in "[(♪"
        is_late = cues[following.cue].start - cues[row.cue].end > _LONGEST_PAUSE
        is_wordless = not (has_letters(row.words) and has_letters(following.words))
        if is_new or is_late or is_wordless or _ENDS.search(row.words) or at - start >= _MOST_LINES:
            yield list(rows[start:at])
            start = at
    if rows:
        yield list(rows[start:])


def _shared(output: Segment, rows: Sequence[_Row]) -> list[Segment]:
    """Cut a translation between words, and outside any tags, in the proportions of the rows' own lengths."""
    units: list[Segment] = [[]]
    depth = 0
    for piece in output:
        for part in _UNIT.findall(piece) if isinstance(piece, str) else [piece]:
            last = units[-1][-1] if units[-1] else None
            can_cut = isinstance(last, str) and (last[-1].isspace() or regex.match(f"[{UNSPACED}]", last))
            units += [[]] * bool(can_cut and depth <= 0 and not str(part).isspace())
            units[-1].append(part)
            depth += {"open": 1, "close": -1}.get(getattr(part, "kind", ""), 0)
    ends = [0, *accumulate(sum(len(part) for part in unit if isinstance(part, str)) for unit in units)]
    wanted, cuts = [*accumulate(len(row.words) + 1 for row in rows)], [0]
    for number, length in enumerate(wanted[:-1], 1):
        least = min(cuts[-1] + 1, len(units))
        choices = range(least, max(least, len(units) - (len(rows) - number)) + 1)
        cuts.append(min(choices, key=lambda cut: abs(ends[cut] / max(1, ends[-1]) - length / wanted[-1])))
    return [[part for unit in units[start:stop] for part in unit] for start, stop in pairwise([*cuts, len(units)])]
