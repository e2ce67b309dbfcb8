"""Read a corpus that is to be scored, such as that of `--test`, exactly as training reads `data.test`."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyhead.data_pipeline.config import NAMED, PAIRS, Entry
from polyhead.data_pipeline.directions import closest, stated
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits, naming, reading
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import locate
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.text.languages import identify, is_language, primary
from polyhead.data_pipeline.text.sentences import TAB
from polyhead.train.scoring.rewrites import BY_TASK

if TYPE_CHECKING:
    from polyhead.data_pipeline.readers.corpus import Corpus

log = logging.getLogger(__name__)

Name = str | os.PathLike[str] | Mapping[str, Any]  # A text may also be a list or a mapping, in Hydra's notation.
Segment = tuple[str, list[str]]  # A segment is a source with its references.

_DEFAULTS = ("en", "de")  # These are the defaults of data.source_lang and data.target_lang.
_REWRITING = {metric: task for task, metrics in BY_TASK.items() for metric in metrics}
_FILES_SEARCHED, _HEAD = 20, 1 << 16  # This much of this many files is searched for the languages that they state.
_VALUE = r"""\s*=\s*["']([\w-]+)["']"""
_STATED_SIDES = (
    re.compile(rf"(?:\bsrc[lL]ang|\bsource-language|<src\b[^<>]*?\blang){_VALUE}"),
    re.compile(rf"""(?:\btrgLang|\btarget-language|<ref\b[^<>]*?\blang){_VALUE}|^"?Language: ([\w@-]+)""", re.M),
)
_STATED_IN_TMX = re.compile(rf"<tuv\b[^<>]*?\blang{_VALUE}")
_COLUMN = re.compile(r'(?<![^\t,;|"_])(?!id\b|no\b)([a-z]{2}(?:[-_][A-Z][A-Za-z]{1,3})?)(?![^\t,;|"\r])')
# The readers' messages name keys of the config, which these commands take as flags or in a mapping.
_AS_FLAGS = (
    (r"data\.(source|target)_lang=", r"--\1-lang "),
    (r"data\.(source|target)_lang", r"--\1-lang"),
    (r"([Ss])et data\.columns=\[(.*?)\]", r"\1et --columns \2"),
    (r"data\.columns=\[(.*?)\]", r"--columns \1"),
    (r"data\.columns", "--columns"),
    (r"data\.(quoted|header|encoding)=([\w-]+)", r"--test '{path:FILE,\1:\2}'"),
    (r"for training data, (set|name its encoding in) data\.encoding", "give --test '{path:FILE,encoding:NAME}'"),
    (r"data\.test(=|\b)", lambda found: "--test" + " " * len(found[1])),
    (r" Nothing was written\.", ""),
)


@dataclass(frozen=True)
class Context:
    """A context holds what the user's flags and the model, if there is one, say about how to read a corpus."""

    source_lang: str | None = None
    target_lang: str | None = None
    columns: tuple[str, ...] | None = None
    raw: bool = False  # If so, a file of lines is never taken for a table or for markup.
    metrics: Sequence[str] = ()
    model: Path | None = None
    metadata: Any = None  # This is the model's `ModelMetadata`.

    def __post_init__(self) -> None:
        if self.columns is not None and (len(self.columns) != 2 or not all(self.columns)):
            raise InputError("--columns takes two names or two numbers, as in --columns 2,3.")

    @property
    def task(self) -> str | None:
        """Return the task other than translation that the model or else the metrics belong to, if there is one."""
        if self.metadata:
            return self.metadata.task if self.metadata.task in _REWRITING.values() else None
        tasks = [_REWRITING.get(metric.lower()) for metric in self.metrics]
        return tasks[0] if tasks and all(tasks) else None


class ScoredCorpus:
    """A scored corpus iterates over the segments of one or more corpora, with their tags and all their references.

    Where the model's run had the same corpus as its validation or test set, it is read with that run's settings.
    `outputs` are finished translations of it, which may show its direction where nothing else does.
    """

    def __init__(self, names: Sequence[Name], context: Context, outputs: Sequence[str] = ()) -> None:
        self._context, self._outputs = context, outputs
        self.language: str | None = None  # This is the target language, unless it is only assumed.
        with _in_flags():
            self._corpora = [self._open(data, entry) for name in names for data, entry in self._entries(name)]
        if not self._corpora:
            raise InputError("--test names no corpus.")
        self.name = ", ".join(corpus.name for _, corpus in self._corpora)
        self.files = [path for _, corpus in self._corpora for path in corpus.paths]

    def __iter__(self) -> Iterator[Segment]:
        with _in_flags():
            for data, corpus in self._corpora:
                is_usable = False
                # The other kinds of data put a tab between references.
                derived = ((source, target.split(TAB)) for source, target in corpus)
                for source, references in corpus.with_references() if data.kind == PAIRS else derived:
                    is_usable = is_usable or bool(source and references[0])
                    yield source and corpus.prefix + source, references
                if not is_usable:
                    raise InputError(
                        f"{corpus.name} has no pair with text on both sides, so there is nothing to score."
                    )

    def whole(self) -> list[Segment]:
        """Return all segments, which may be as many as a test set of training."""
        segments = []
        for segment in self:
            segments.append(segment)
            if len(segments) > limits.EVALUATED:
                raise limits.exceeded(self.name, "the set", limits.EVALUATED, "pairs")
        return segments

    def _entries(self, name: Name) -> Iterator[tuple[PairData, Entry]]:
        """Yield the entries that a name stands for, each with the `data` section that reads it."""
        from polyhead.launch.config import load_config  # Hydra is slow to import.

        written = name if isinstance(name, str) else _in_hydras_notation(name)
        if not written.strip():
            raise InputError("--test names no corpus.")
        data = load_config([f"experiment={self._context.task or 'plain'}", f"data.test={written}"]).data
        assert isinstance(data, PairData)
        flags = {key: getattr(self._context, key) for key in ("source_lang", "target_lang", "columns")}
        flags = {key: value for key, value in flags.items() if value}
        for one in data.test if isinstance(data.test, list) else [data.test] if data.test else []:
            entry = Entry(path=one) if isinstance(one, str) else one
            section, own = _as_in_run(entry, self._context.model) or (data, entry)
            yield section, own.model_copy(update=flags | entry.model_dump(exclude_none=True))

    def _open(self, data: PairData, entry: Entry) -> tuple[PairData, "Corpus"]:
        source, target = (
            getattr(entry, key) or stated(getattr(self._context.metadata, key, None))
            for key in ("source_lang", "target_lang")
        )
        is_known = bool(target)
        if data.kind != PAIRS:
            source = target = source or target or _DEFAULTS[0]
        elif not (source and target):
            source, target, is_known = _languages(entry, data.cache, source, target, self._outputs)
        if data.kind == PAIRS and not entry.tag and (metadata := self._context.metadata) and metadata.directions:
            _check_direction(metadata, entry, source, target)
        self.language = self.language or (target if is_known else None)
        entry = entry.model_copy(update={"source_lang": source, "target_lang": target})
        return data, data.corpus(entry, "test")


def _check_direction(metadata: Any, entry: Entry, source: str, target: str) -> None:
    """Refuse a corpus that a multilingual model would translate in another direction than it is read in."""
    sides = zip((source, target), (metadata.source_lang, metadata.target_lang), strict=True)
    if any(stated(own) and not closest(read, [own]) for read, own in sides):
        raise InputError(
            f"{entry.path or entry.source} is from {source} to {target}. Give --from {source} --to {target}."
        )


def _in_hydras_notation(value: Any) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_in_hydras_notation(v)}" for key, v in value.items() if v is not None) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_in_hydras_notation, value))}]"
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return str(QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes())


def _as_in_run(entry: Entry, model: Path | None) -> tuple[PairData, Entry] | None:
    """Return the `data` section of the model's run and its own entry for this corpus, if it was scored on it."""
    if model is None:
        return None
    from polyhead.train.storage.run_folder import RECORD, RunFolder  # It imports torch, as the model has.

    def is_same(given: str | None, own: str | None) -> bool:
        if not (given and own):
            return given == own
        given, own = os.path.abspath(os.path.expanduser(given)), os.path.normpath(os.path.expanduser(own))
        return given == os.path.abspath(own) or given.endswith(os.sep + own)  # The run may have started elsewhere.

    model = model.expanduser().absolute()
    for folder in (RunFolder(path) for path in (model, *model.parents[:2]) if (path / RECORD).is_file()):
        with suppress(InputError):
            if isinstance(data := folder.data_config(folder.config()), PairData):
                for own in (*data.corpora("test"), *data.corpora("valid")):
                    if all(is_same(getattr(entry, key), getattr(own, key)) for key in ("path", "source", "target")):
                        return data, own
    return None


def _languages(
    entry: Entry, cache: Path, source: str | None, target: str | None, outputs: Sequence[str]
) -> tuple[str, str, bool]:
    """Fill in the languages that nobody has named, and return them with whether the target's is more than a default.

    They are those that the files state for their sides. Of two that the files merely hold, the target is German beside
    English, as in training, and otherwise that of the outputs.
    """
    sources, targets, held = _stated(entry, cache)
    named = target

    def other(codes: list[str], known: str | None) -> str | None:
        rest = [code for code in codes if not known or primary(code) != primary(known)]
        return rest[0] if len(set(map(primary, rest))) == 1 else None

    source = source or other(sources, target)
    target = target or other(targets, source)
    if not (source or target) and not set(_DEFAULTS) <= set(map(primary, held)) and len(held) > 1:
        target = next((code for likely in _identified(outputs) for code in held if primary(code) == likely), None)
    source, target = source or other(held, target) if target else source, target or (source and other(held, source))
    is_known = bool(target)
    source = source or _DEFAULTS[primary(target or "") == _DEFAULTS[0]]
    target = target or _DEFAULTS[primary(source) != _DEFAULTS[1]]
    if entry.path and not named:
        said = f"{entry.path} is read from {source} into {target}"
        if _identified(outputs)[:1] == [primary(source)]:
            log.warning("%s, but the outputs read as %s. Set --source-lang and --target-lang.", said, source)
        elif held or sources:
            log.info("%s; --source-lang and --target-lang say otherwise", said)
    return source, target, is_known


def _identified(outputs: Sequence[str]) -> list[str]:
    return identify(list(outputs[:: len(outputs) // 100 + 1]))


def _stated(entry: Entry, cache: Path) -> tuple[list[str], list[str], list[str]]:
    """Return the languages that a corpus's files state for their sources, for their targets, and for either."""
    from polyhead.data_pipeline.readers import formats

    if entry.path in NAMED or not entry.path:
        return [], [], ["en", "fr"] if entry.path == "wmt14_en_fr" else []
    try:
        files = formats.opened(locate(entry.path, None, cache), None)
    except InputError:  # It may be a prefix. If not, the reader says what is wrong.
        beside = glob.glob(f"{glob.escape(os.path.expanduser(entry.path))}[._-]*")
        files = [File.at(Path(name)) for name in sorted(beside) if os.path.isfile(name)]
    sources: list[str] = []
    targets: list[str] = []
    held: list[str] = []
    for file in files[:_FILES_SEARCHED]:
        text = formats.start_text(file.head(_HEAD))
        found = [[match[match.lastindex or 0] for match in side.finditer(text)] for side in _STATED_SIDES]
        columns = _COLUMN.findall(text.partition("\n")[0] if text[:1] not in "[{" else text.partition("}")[0])
        by_name = [word for _, word in naming.slots(file.label) if is_language(word)][:1]
        sources, targets = sources + found[0], targets + found[1]
        held += [*found[0], *found[1], *_STATED_IN_TMX.findall(text)] or columns * (len(columns) > 1) or by_name
    sources, targets, held = (list(filter(is_language, dict.fromkeys(codes))) for codes in (sources, targets, held))
    return sources, targets, held


def _as_flags(message: str) -> str:
    """Return a reader's message with flags in place of the config's keys."""
    for key, flag in _AS_FLAGS:
        message = re.sub(key, flag, message)
    return message


@contextmanager
def _in_flags() -> Iterator[None]:
    """Reword what the readers log and raise within the block."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = _as_flags(record.getMessage()), ()
        return True

    reading.log.addFilter(reword)
    try:
        yield
    except InputError as error:
        raise InputError(_as_flags(str(error))) from None
    finally:
        reading.log.removeFilter(reword)
