"""Tell running text from ids, labels and other junk, so that a wrong guess about columns is refused."""

import re
from collections.abc import Sequence
from statistics import median

import regex

_NO_TEXT = re.compile(r"[\W\d_]*|(?=.*\d)[!-~]*|(https?://|www\.)\S*", re.S)  # numbers, ids, dates and addresses
_IDENTIFIER = re.compile(r"[./#$]*[\w-]++([._/\\:@]++[\w-]++)+|[a-z]{2,}+([A-Z][a-z]*+)+|[A-Z]+_\w+|\w*[a-z]_\w+", re.A)
_FEWEST = 4  # Fewer cells than this say too little about their column, unless all are whole numbers.
_MOST_LABELS, _LABEL_WORDS = 30, 3
_SHORTER = 6  # A translation of one or two words is not this many times shorter than its source throughout.

# A column with one of these names says something about the pairs, and is no side of them.
METADATA = frozenset(
    {"id", "ids", "uid", "uuid", "idx", "index", "key", "no", "nr", "num", "number", "row", "line", "code"}
    | {"label", "class", "category", "tag", "tags", "type", "topic", "domain", "genre", "status", "state", "split"}
    | {"author", "speaker", "role", "from", "user", "translator", "lang", "language", "locale", "score", "rating"}
    | {"date", "time", "timestamp", "url", "link", "file", "filename", "path", "location", "context"}
    | {"comment", "comments", "note", "notes", "remark", "remarks"}
)


def is_text(cell: str) -> bool:
    return not _NO_TEXT.fullmatch(cell.strip())


def _is_code(cell: str) -> bool:
    """Tell whether a cell is a number, a date, an address or an identifier such as `menu.open` or `saveAs`."""
    start = cell[:200]
    mostly_digits = sum(map(str.isdecimal, start)) >= sum(map(str.isalpha, start))
    return mostly_digits or not is_text(start) or bool(_IDENTIFIER.fullmatch(start))


def are_keys(column: Sequence[str], beside: Sequence[str]) -> bool:
    """Tell whether a column holds identifiers, such as `menu.open`, where the one beside it holds text."""
    keys, keys_beside = (sum(bool(_IDENTIFIER.fullmatch(cell[:200])) for cell in cells) for cells in (column, beside))
    return len(column) > 1 and 2 * keys > len(column) and 2 * keys_beside < keys


def kind_of_junk(column: Sequence[str], beside: Sequence[str], *, sure: bool = False) -> str | None:
    """Say what a column holds if that is no side of a corpus. `beside` is the other side, and no cell is empty.

    If `sure`, the column is named as a side, so it takes more to doubt it.
    """
    body = column[len(column) > 2 :]  # The first cell may be a header that was not recognised.
    if len(body) > 1 and all(map(str.isdecimal, body)) and not (sure and all(map(_is_code, beside))):
        return "numbers"
    if len(column) < _FEWEST or not beside:
        return None
    codes, codes_beside = (sum(map(_is_code, cells)) / len(cells) for cells in (column, beside))
    if (codes == 1 and codes_beside < 0.5) if sure else codes > 0.5:
        return "numbers, ids, dates or addresses"
    distinct = set(column)
    if 2 * len(set(beside)) > len(beside) and len(distinct) <= min(_MOST_LABELS, len(column) // 3):
        if all(len(cell.split()) <= _LABEL_WORDS and regex.match(r"\w", cell[-1]) for cell in distinct):
            return "labels"
        if len(distinct) == 1:
            return "one text over and over"
    size, size_beside = (median(len(cell.encode(errors="replace")) for cell in cells) for cells in (column, beside))
    if not sure and size_beside > _SHORTER * size and median(len(cell.split()) for cell in column) <= 2 and size < 25:
        return "names or labels"
    return None
