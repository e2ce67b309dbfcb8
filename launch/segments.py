"""Line up the sources, references and outputs that a command scores, whatever format each comes in.

A file of lines is read as it stands. A file with a structure, such as TMX, SGM, JSON or a table, gives the side that
it is named for, so that markup is never scored as text.
"""

import glob
import io
import json
import logging
import re
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import archives, naming
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.reading import NoCorpus, ReadOptions
from polyhead.data_pipeline.readers import delimited, formats, sgm, table, wmt_xml
from polyhead.data_pipeline.readers import json as json_reader
from polyhead.data_pipeline.text.languages import Languages
from polyhead.data_pipeline.text.sentences import one_line
from polyhead.launch.console import inputs
from polyhead.launch.corpora import Context, Name, ScoredCorpus

log = logging.getLogger(__name__)

SOURCE, REFERENCE, HYPOTHESIS = "source", "reference", "hypothesis"
_HEAD, _LINES = 1 << 16, 50  # A file's format is judged by this many bytes, and a pipe's by this many lines.
_REGULAR = 0.9  # A file that is not named as a table is one if this share of its lines has a separator.


@dataclass(frozen=True)
class Text:
    """A text is one input of a command: a file, or lines that a Python caller holds."""

    content: Path | Sequence[str]
    name: str
    field: str | None = None  # This names the field of a table or of JSON that holds the text.

    @classmethod
    def at(cls, path: Path, field: str | None = None) -> "Text":
        return cls(path, "the input" if str(path) == "-" else str(path), field)


@dataclass(frozen=True)
class Segments:
    """These are the aligned inputs of a scoring command. Each segment has one or more references."""

    sources: list[str] | None
    references: list[list[str]]
    outputs: list[list[str]]  # Each system has one list.
    name: str  # This is the name of the references.
    language: str | None  # This is the target language, if the user or the files state it.
    files: list[Path]  # These were read, so no output may replace them.


@dataclass(frozen=True)
class _Side:
    """A side is what one input gave: one or more texts for each segment."""

    name: str
    rows: list[list[str]]
    sources: list[str] | None = None  # A file that holds both sides says what its rows translate.
    language: str | None = None


def read(
    context: Context,
    test: Sequence[Name] = (),
    source: Text | None = None,
    references: Sequence[Text] = (),
    outputs: Sequence[Text] = (),
) -> Segments:
    """Read and align the inputs. The corpora in `test` stand in for `source` and `references`."""
    with ExitStack() as cleanup:
        reader = _Reader(context, cleanup, [text for text in (source, *references, *outputs) if text], bool(test))
        systems = [reader.side(text, HYPOTHESIS) for text in outputs]
        reader.outputs = [row[0] for row in systems[0].rows] if systems else []
        if test:
            corpus = ScoredCorpus(test, context, reader.outputs)
            sources, targets = ([side] for side in _sides(corpus))
            files = corpus.files
        else:
            sources = [reader.side(source, SOURCE)] if source else []
            targets = [reader.side(text, REFERENCE) for text in references]
            files = [text.content for text in (source, *references) if text and isinstance(text.content, Path)]
    count = _common_length([*sources, *systems, *targets] if not test else [*systems, *targets, *sources])
    _check_sources([*targets, *systems], count)
    rows = [[text for side in targets for text in side.rows[number]] for number in range(count)]
    if empty := sum(not any(row) for row in rows[: _filled(rows)]):
        log.warning("%s has no reference for %s of its %s segments.", targets[0].name, f"{empty:,}", f"{count:,}")
    return Segments(
        [" ".join(row) for row in sources[0].rows[:count]] if sources else None,
        rows,
        [[" ".join(row) for row in side.rows[:count]] for side in systems],
        targets[0].name,
        context.target_lang or targets[0].language,
        files,
    )


def pairs(
    context: Context, test: Sequence[Name], source: Path, target: Path
) -> tuple[Iterator[tuple[str, str]], list[Path]]:
    """Return an iterator over each source with its first target, and the files that it reads.

    It streams, unless `source` or `target` has a structure. Whatever can be read twice is checked first, so that a
    fault near its end does not follow hours of scoring.
    """
    if test:
        deque(corpus := ScoredCorpus(test, context), 0)
        return ((text, targets[0]) for text, targets in corpus), corpus.files
    paths = [source, target]
    if any(path.is_file() and _has_structure(File.at(path), context) for path in paths):
        found = read(context, (), Text.at(source), [Text.at(target)])
        return zip(found.sources or [], (row[0] for row in found.references), strict=True), paths
    lines = inputs.pairs(source, target)
    first = list(islice(lines, _LINES))
    for path, start in zip(paths, zip(*first, strict=True), strict=False):
        data = "\n".join(start).encode(errors="replace")
        if not path.is_file() and _has_structure(File("", "", partial(io.BytesIO, data), len(data)), context):
            raise InputError(f"{path} is not lines of text. Save it as a file, or give --raw to score it as it stands.")
    return chain(first, lines), paths


class _Reader:
    """A reader turns each input into a side. It holds what they share: copies of pipes, and the order of SGM."""

    def __init__(self, context: Context, cleanup: ExitStack, texts: Sequence[Text], has_test: bool) -> None:
        self._context, self._cleanup, self._has_test = context, cleanup, has_test
        self._files = {t.content: self._file(t.content, t.name) for t in texts if isinstance(t.content, Path)}
        # SGM files may order their documents differently, so all follow the first.
        self._order = next((file for file in self._files.values() if not context.raw and _is_sgm(file)), None)
        self._corpora: dict[Path, tuple[_Side, _Side]] = {}
        self._read_as_outputs: set[Path] = set()
        self.outputs: list[str] = []

    def _file(self, path: Path, name: str) -> File:
        """Return the file at `path`. A pipe is copied, since its format is judged before it is read."""
        if str(path) != "-" and (path.is_file() or path.is_dir() or not path.exists()):
            if path.is_dir() or (not path.exists() and any(path.parent.glob(f"{glob.escape(path.name)}.*"))):
                raise InputError(f"{name} is no file. A folder or a prefix of aligned files is given as --test {name}.")
            return File.at(path, name)
        copy = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), path.name)
        with copy.open("wb") as file:
            stream = sys.stdin.buffer if str(path) == "-" else self._cleanup.enter_context(path.open("rb"))
            shutil.copyfileobj(stream, file)
        return File.at(copy, name)

    def side(self, text: Text, role: str) -> _Side:
        if not isinstance(text.content, Path):
            return _Side(text.name, [[line] for line in text.content])
        file = self._files[text.content]
        assert file.path
        if text.field:
            return _Side(text.name, list(inputs.field_values(file.path, [text.field], f"--{role}-field")))
        if not _has_structure(file, self._context):
            return _Side(text.name, [[line] for line in inputs.whole_lines(file.path, file.name)])
        if self._order and _is_sgm(file):
            return self._of_sgm(self._order, file, role)
        try:
            return self._of_corpus(file, file.path, role)
        except InputError as error:
            ways = f"--{role}-field NAME reads one field of a table or of JSON, and --raw reads a file's lines"
            raise InputError(f"{str(error).replace(str(file.path), file.name)} {ways} as they stand.") from None

    def _of_sgm(self, order: File, file: File, role: str) -> _Side:
        if self._has_test:
            raise InputError(
                f"{file.name} is SGM, which is paired by its ids. Give --reference FILE instead of --test."
            )
        rows = [list(map(one_line, texts)) for _, texts in sgm.read_references(order, file, ReadOptions())]
        if role == HYPOTHESIS and any(len(row) > 1 for row in rows):
            raise InputError(f"{file.name} holds the outputs of several systems. Give each a file of its own.")
        return _Side(file.name, rows if role == REFERENCE else [row[:1] for row in rows])

    def _of_corpus(self, file: File, path: Path, role: str) -> _Side:
        if role == HYPOTHESIS:
            with suppress(NoCorpus):
                if formats.reader_of(file) is wmt_xml.read:
                    raise InputError(f"{file.name} is a test set of WMT, of which only the references can be read.")
            self._read_as_outputs.add(path)
        elif role == REFERENCE and path in self._read_as_outputs:
            log.warning("the targets of %s are scored against themselves.", file.name)
        if path not in self._corpora:
            self._corpora[path] = _sides(ScoredCorpus([path], self._context, self.outputs))
        log.info("the %s is the %s side of %s", role, "source" if role == SOURCE else "target", file.name)
        side = self._corpora[path][role != SOURCE]
        return replace(side, name=file.name, rows=[row[:1] for row in side.rows] if role == HYPOTHESIS else side.rows)


def _sides(corpus: ScoredCorpus) -> tuple[_Side, _Side]:
    sources, references = map(list, zip(*corpus.whole(), strict=True))
    return _Side(corpus.name, [[text] for text in sources]), _Side(corpus.name, references, sources, corpus.language)


def _start(file: File) -> str:
    return formats.start_text(file.head(_HEAD))


def _is_sgm(file: File) -> bool:
    start = _start(file)
    return sgm.is_sgm(start) or bool(re.match(r"\s*<(doc|seg)\b", start, re.I) and re.search(r"<seg\b", start, re.I))


def _has_structure(file: File, context: Context) -> bool:
    """Tell whether a file is in one of the formats of a corpus, rather than one text on each line."""
    if context.raw or not (start := _start(file)).strip():
        return False
    if _is_sgm(file) or archives.is_zip(file.head()):
        return True
    try:
        reader = formats.reader_of(file)
    except NoCorpus:
        return "\0\0" not in start  # Reading the lines of a damaged file says where the damage is.
    lines = [line for line in start.split("\n")[: -1 if len(start) > _HEAD // 4 and "\n" in start else None] if line]
    if reader is json_reader.read and not formats.has_known_extension(file.label) and re.match(r'\s*\["', start):
        with suppress(ValueError):  # A sentence may start with a bracket and a quote too.
            return isinstance(json.loads(lines[0].strip().rstrip(",")), list)
        return start.rstrip().endswith('"]')
    if reader is not delimited.read or naming.extension(file.label) == ".csv":
        return True
    if naming.extension(file.label) in (".tsv", ".tab"):
        return "\t" in start.strip()
    # In the other tasks, a tab separates the turns of a dialogue.
    for separator in ["\t"] * (context.task is None) + [" ||| "]:
        if len(lines) > 1 and sum(separator in line.strip() for line in lines) >= _REGULAR * len(lines):
            return True
    reading = ReadOptions(Languages(*_wanted(context)), quiet=True)
    with suppress(InputError):
        headers = ([re.split(rf'"?{separator} *"?', lines[0].strip('"\r'))] for separator in (",", ";", r"\|"))
        return any(table.named_header(rows, file.name, reading) is not None for rows in headers) and " " not in lines[0]
    return False


def _wanted(context: Context) -> list[str]:
    keys = {"source_lang": "en", "target_lang": "de"}
    return [getattr(context, key) or getattr(context.metadata, key, None) or code for key, code in keys.items()]


def _filled(rows: Sequence[Sequence[str]]) -> int:
    """Return the number of the last row that is not blank."""
    return next((number for number in range(len(rows), 0, -1) if "".join(rows[number - 1]).strip()), 0)


def _common_length(sides: Sequence[_Side]) -> int:
    """Return the number of segments, after checking that the sides differ only in the blank lines at their ends."""
    first, count = sides[0], max(_filled(side.rows) for side in sides)
    if any(len(side.rows) < count for side in sides):
        is_short = len(first.rows) < count
        other = next(s for s in sides if (_filled(s.rows) == count if is_short else len(s.rows) < count))
        raise InputError(
            f"{first.name} has {len(first.rows):,} lines and {other.name} has {len(other.rows):,}, so they cannot be "
            "paired."
        )
    if not _filled(sides[-1].rows):
        raise InputError(f"{sides[-1].name} is empty, so there is nothing to score.")
    return len(first.rows) if len({len(side.rows) for side in sides}) == 1 else count


def _check_sources(sides: Sequence[_Side], count: int) -> None:
    """Refuse files of both sides that are equally long, but mostly translate other sentences or in another order."""
    known = [(side.name, side.sources) for side in sides if side.sources]
    for name, sources in known[1:]:
        differing = [n for n in range(count) if sources[n].split() != known[0][1][n].split()]
        if 2 * len(differing) > count:
            raise InputError(
                f"{known[0][0]} and {name} have other sources, from segment {differing[0] + 1:,} on, so they cannot be "
                "paired."
            )
