"""Decide which two columns of a table, or keys of a record, hold the source and the target."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from os.path import commonprefix
from statistics import median

import regex

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.reading import NoCorpus, ReadOptions
from polyhead.data_pipeline.readers import junk
from polyhead.data_pipeline.readers.orientation import is_wanted
from polyhead.data_pipeline.text.languages import Languages, identify

Rows = Sequence[Sequence[str]]

_ROLES = (
    {"source", "src", "original", "input", "question", "prompt", "article", "document", "dialogue", "原文"},
    {"target", "tgt", "trg", "translation", "translated", "reference", "ref", "output", "answer", "completion"}
    | {"response", "summary", "译文"},
)
_FILLERS = {"text", "txt", "string", "sentence", "sentences", "sent", "segment", "term", "phrase", "words", "content"}
_LANGUAGE_WORDS = {"lang", "language", "locale", "code"}
_GLUED = re.compile(rf"^(source|src|target|tgt|trg)(?=({'|'.join(sorted(_FILLERS | _LANGUAGE_WORDS))})$)")
_AS_SIDE = 3  # the score of `source` and `target`, which say more than `input` or `answer`
_BY_LANGUAGE = 10  # the lowest score of a language's name; one that only tells the role scores less
_SENTENCE_WORDS = 4  # the language of shorter cells is too often mistaken
ADVICE = "Set data.columns=[SOURCE,TARGET] to their names, or to their numbers from 1."


def _words(name: str) -> list[str]:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return regex.findall(r"[^\W_]+", _GLUED.sub(r"\1 ", name.casefold()))


def _code(name: str, languages: Languages) -> str | None:
    """Return the code of the side's language that a column is named for, as in `text_de` and `German (Austria)`."""
    core = [word for word in _words(name) if word not in _FILLERS | _ROLES[0] | _ROLES[1]]
    bare = re.sub(r"\(.*", "", unicodedata.normalize("NFKC", name)).strip()
    codes = [name, "-".join(core), languages.code_of(" ".join(core)), languages.code_of(bare)]
    if not languages.first_edition and (code := languages.code_of_variety(core)):
        codes = [code]
    return next((code for code in codes if code and languages.match(code)), None)


def _fit(name: str, languages: Languages) -> tuple[int, int] | None:
    """Return the side that a column's name stands for (0 is the source), and a score of how clearly it does."""
    if len(name) > 60:
        return None
    words = [word for word in _words(name) if word not in _FILLERS]
    core = [word for word in words if word not in _ROLES[0] | _ROLES[1]]
    if not core:
        sides = {side for side in (0, 1) if _ROLES[side].intersection(words)}
        if len(sides) == 1:
            return sides.pop(), _AS_SIDE if {"source", "src", "target", "tgt", "trg"}.intersection(words) else 2
        return (0, 1) if _words(name) == ["text"] else None
    if (code := _code(name, languages)) and (found := languages.match(code)):
        # How far apart two regions lie does not settle which of them the user wants.
        return found[0], _BY_LANGUAGE + found[1] // 100
    return _fit(name.partition(".")[2], languages) if re.fullmatch(r"\w+(\.[\w-]+)+", name) else None


def named(names: Sequence[str], place: str, reading: ReadOptions) -> tuple[int | None, int | None]:
    """Return the indices of the source and target columns by their names, with None for a side that has none."""
    if reading.columns:
        return asked(reading.columns[0], names), asked(reading.columns[1], names)
    fits = [_fit(name.strip(), reading.languages) for name in names]
    best = [max((fit[1] for fit in fits if fit and fit[0] == side), default=0) for side in (0, 1)]
    source, target = ([i for i, fit in enumerate(fits) if fit == (side, best[side])] for side in (0, 1))
    if source and target:
        for rivals in (source, target):
            if len(rivals) > 1:
                raise InputError(f"{place}: the columns {listed(names, rivals)} fit the same side. {ADVICE}")
        return source[0], target[0]
    alone = [
        found[0] if len(found) == 1 and best[side] > _BY_LANGUAGE else None
        for side, found in enumerate((source, target))
    ]
    return alone[0], alone[1]


def asked(column: str, names: Sequence[str]) -> int | None:
    """Return the index of the column that the user named. An exact match wins over one of the same words."""
    for same in (lambda name: name == column, lambda name: _words(name) == _words(column)):
        for last_part in (False, True):
            for number, name in enumerate(names):
                if same(name.rpartition(".")[2] if last_part else name.strip()):
                    return number
    return None


def numbered(reading: ReadOptions) -> tuple[int, int] | None:
    """Return the indices of the two columns if `data.columns` gives them as numbers."""
    if reading.columns and all(column.isdecimal() for column in reading.columns):
        return int(reading.columns[0]) - 1, int(reading.columns[1]) - 1
    return None


def of_languages(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the indices of columns such as `sourceLang` and `targetLang`, which give each row's languages."""
    words = [set(_words(name)) for name in names]
    source, target = (
        [i for i, w in enumerate(words) if w & role and w & _LANGUAGE_WORDS and w <= role | _LANGUAGE_WORDS]
        for role in _ROLES
    )
    return (source[0], target[0]) if source and target else None


def other_languages(names: Sequence[str], languages: Languages) -> list[int]:
    """Return the indices of the columns that are named for a language of neither side."""
    last_parts = (name.strip().rpartition(".")[2].replace("_", "-") for name in names)
    codes = [part if languages.is_code(part) else languages.code_of(part) for part in last_parts]
    return [
        i
        for i, code in enumerate(codes)
        if code and code.lower() not in ("id", "no", "nr") and not languages.match(code)
    ]


def name_both_sides(names: Sequence[str], reading: ReadOptions) -> bool:
    """Tell whether there are columns for both languages, or ones that are called source and target."""
    fits = (_fit(name.strip(), reading.languages) for name in names)
    return {fit[0] for fit in fits if fit and fit[1] >= _AS_SIDE} == {0, 1}


def are_known(names: Sequence[str], languages: Languages) -> bool:
    """Tell whether a row has names such as `id` and `comment`, and otherwise only those of text or of a side."""
    words = [_words(name) for name in names if name.strip()]
    is_known = (
        _fit(name.strip(), languages) or set(_words(name)) <= junk.METADATA | _FILLERS for name in names if name.strip()
    )
    distinct = len(set(map(tuple, words))) == len(words) > 1
    return distinct and all(words) and any(map(_is_metadata, names)) and all(is_known)


def _is_metadata(name: str) -> bool:
    """Tell whether a name such as `id`, `sentence_id` or `Unnamed: 0` is that of facts about a pair."""
    words = _words(name.rpartition(".")[2] or name)
    return bool(words) and (words[-1] in junk.METADATA or words[0] == "unnamed")


def choose(names: Sequence[str] | None, sample: Rows, place: str, reading: ReadOptions) -> tuple[int, int]:
    """Return the source and target columns: by `data.columns`, else by the header, else by what the cells hold.

    Unless the user chose them, columns that hold junk are refused.
    """
    chosen = _likeliest(names, sample, place, reading)
    if not (reading.columns or reading.first_edition):
        _check(chosen, names or [], sample, place, reading)
    return chosen


def _check(chosen: tuple[int, int], names: Sequence[str], sample: Rows, place: str, reading: ReadOptions) -> None:
    """Refuse columns that do not look like the two sides, and record whether they were guessed."""
    languages = reading.languages
    titles = [names[column].strip() if column < len(names) else "" for column in chosen]
    scores = [fit[1] if (fit := _fit(title, languages)) and fit[0] == side else 0 for side, title in enumerate(titles)]
    cells = [[cell for row in sample if column < len(row) and (cell := row[column].strip())] for column in chosen]
    for side, (title, score) in enumerate(zip(titles, scores, strict=True)):
        by_language, problem = score > _BY_LANGUAGE, None
        if by_language:
            is_wanted(_code(title.rpartition(".")[2] or title, languages) or "", reading)
        if by_language and not _is_metadata(title):  # `id` and `no` are also Indonesian and Norwegian.
            continue
        # What is named as the target of a named source may well be a number or a label.
        if not (side and min(scores) > 1 and not by_language):
            problem = junk.kind_of_junk(cells[side], cells[1 - side], sure=min(scores) > 1 and not by_language)
        if not (problem or score) and _is_metadata(title):
            problem = "facts about the pairs, by its name"
        if not (problem or score) and scores[1 - side] > _BY_LANGUAGE and languages.rules_out(cells[side], side):
            problem = f"text that does not read as {languages[side]}"
        if problem:
            example = f", such as {cells[side][-1][:40]!r}" if cells[side] else ""
            raise NoCorpus(
                f"{place}: the column {listed(names, [chosen[side]])} would be the {('source', 'target')[side]}, but "
                f"it holds {problem}{example}. If the file does hold pairs: {ADVICE}"
            )
    if not any(scores) and languages.differ:
        _check_languages(cells, f"{place}: the columns {listed(names, chosen)}", reading)
    if min(scores) < _AS_SIDE:
        reading.guessed[place] = f"is read from the columns {listed(names, chosen)}"


def _check_languages(cells: list[list[str]], these: str, reading: ReadOptions) -> None:
    """Refuse two unnamed columns of sentences in one language, and warn of one in a language of neither side."""
    languages = reading.languages
    if any(not column or median(len(cell.split()) for cell in column) < _SENTENCE_WORDS for column in cells):
        return
    for side in (0, 1):
        if languages.rules_out(cells[side], side):
            found = [identify(column)[:1] for column in cells]
            key = f"data.{('source', 'target')[side]}_lang"
            if found[0] == found[1]:
                raise NoCorpus(
                    f"{these} both read as {found[0][0]}, and {key} is {languages[side]}. "
                    f"If they do hold pairs: {ADVICE}"
                )
            reading.warn(f"{these}: one reads as {found[side][0]}, and {key} is {languages[side]}.")


def _likeliest(names: Sequence[str] | None, sample: Rows, place: str, reading: ReadOptions) -> tuple[int, int]:
    width = max(map(len, [names or [], *sample]))
    shown = names or [str(number + 1) for number in range(width)]
    source, target = named(names, place, reading) if names else (None, None)
    if source is not None and target is not None:
        return source, target
    if reading.columns:
        if (numbers := numbered(reading)) and min(numbers) >= 0 and max(numbers) < width:
            return numbers
        raise NoCorpus(
            f"{place} has not both of data.columns=[{','.join(reading.columns)}]. "
            f"Its columns are {listed(shown, range(len(shown)))}."
        )
    if names and len(other_languages(names, reading.languages)) + ((source, target) != (None, None)) > 1:
        raise NoCorpus(
            f"{place} has the columns {listed(names, range(len(names)))}, which are not those of "
            f"{reading.languages}. Correct these, or set data.columns=[SOURCE,TARGET]."
        )

    cells = [[row[i].strip() for row in sample if i < len(row) and row[i].strip()] for i in range(width)]
    for column in of_languages(names or []) or ():
        cells[column] = []
    candidates = _text_columns(cells, len(sample))
    if len(candidates) < 2:
        raise NoCorpus(f"{place} has fewer than two columns of text. If it does hold pairs: {ADVICE}")
    if len(candidates) == 2 and source in candidates:
        return source, sum(candidates) - source
    if len(candidates) == 2 and target in candidates:
        return sum(candidates) - target, target
    if len(candidates) > 2:
        sides = [reading.languages.side_of_text(cells[i]) for i in candidates[:20]]
        if not sides.count(0) == sides.count(1) == 1:
            raise InputError(f"{place} has text in the columns {listed(shown, candidates)}. {ADVICE}")
        first, second = candidates[sides.index(0)], candidates[sides.index(1)]
    else:
        first, second = candidates
        if reading.languages.look_swapped(cells[first], cells[second]):
            reading.warn(
                f"{place}: the columns look swapped for {reading.languages}, so column {second + 1} is read as the "
                f"source. data.columns=[{first + 1},{second + 1}] keeps them as they stand."
            )
            return second, first
    if names or width > 2:
        reading.tell(f"{place}: the source and the target are the columns {listed(shown, (first, second))}")
    return first, second


def _text_columns(cells: list[list[str]], rows: int) -> list[int]:
    """Return the indices of the columns that look like running text, as opposed to ids, labels or remarks."""

    def has_words(column: list[str]) -> bool:
        return 2 * sum(map(junk.is_text, column)) >= len(column)

    candidates = [i for i, column in enumerate(cells) if column]
    if len(candidates) == 2 and has_words(cells[candidates[0]]) != has_words(cells[candidates[1]]):
        return [] if rows > 3 and any(all(map(str.isdecimal, cells[i])) for i in candidates) else candidates
    tests: list[Callable[[list[str]], bool]] = [
        has_words,
        lambda column: 2 * len(column) >= rows,  # not occasional remarks
        lambda column: len(set(column)) > 1,
        lambda column: len(commonprefix(column)) < 20,  # not attributions
        lambda column: len(set(column)) > len(column) // 5,  # not labels
    ]
    for test in tests:
        if len(passed := [i for i in candidates if test(cells[i])]) >= 2:
            candidates = passed
    return candidates


def listed(names: Sequence[str], which: Sequence[int]) -> str:
    """Return the names of the columns `which`, shortened for a message."""
    shown = [" ".join(names[i].split())[:40] if i < len(names) else str(i + 1) for i in which[:12]]
    return ", ".join(shown) + ", ..." * (len(which) > 12)
