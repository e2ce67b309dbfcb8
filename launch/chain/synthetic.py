"""Have a model translate text into synthetic pairs: a backward model for back-translation, or a teacher."""

import logging
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from polyhead.data_pipeline.atomic import Damaged, atomic_write, explained, file_digest, is_partial, make_folder
from polyhead.data_pipeline.config import Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.decoding import line_blocks
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.inputs.locate import locate
from polyhead.data_pipeline.inputs.reading import ReadOptions, describe_counts
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.text.languages import Languages
from polyhead.launch.console.translation_job import TranslationJob, model_digests
from polyhead.train.inference.lines import Answer, Line
from polyhead.train.storage import stages

if TYPE_CHECKING:
    from polyhead.train.distributed.ranks import Ranks

log = logging.getLogger(__name__)

TAG = "<bt>"
_SAMPLING = {"top_k": 10, "temperature": 0.7}
_LEAST_BLEU = 10  # A backward model that scores less gets a warning.
_CHECKED = 1000  # The language and the format are judged by this many lines.
_NOT_PLAIN = re.compile(r'[{\[].*[}\]],?$|<.*>$|.*\t|"[^"]*"\s*[:,;]\s*"')
_LOOP = re.compile(r"([^\W\d].{1,40}?)\1{3}")  # A stretch that starts with a letter comes four times in a row.
# A translation with a warning that holds one of these phrases is a failure of that kind.
_FAILURES = {
    "is empty": "empty",
    "cut off": "cut off",
    "far shorter": "incomplete",
    "model lost": "lost a URL or the like",
}


@dataclass(frozen=True)
class SyntheticPairs:
    """This stage translates `side` of the data into the other, and keeps the pairs as two aligned files in `folder`.

    The source side is the real pairs' own sources and `data.monolingual.source`, and the target side is
    `data.monolingual.target`.
    """

    folder: Path
    models: Sequence[str]
    data: PairData
    side: str
    seed: int

    @property
    def languages(self) -> tuple[str, str]:
        """Return the language that the models read, and the one that they write."""
        pair = self.data.source_lang, self.data.target_lang
        return pair if self.side == "source" else (pair[1], pair[0])

    @property
    def entry(self) -> Entry:
        """Return the pairs as a corpus of `data.train`."""
        codes = [re.sub(r"[^\w-]", "_", code) for code in (self.data.source_lang, self.data.target_lang)]
        source, target = (f"{self.folder / 'pairs'}.{code}" for code in (codes if len(set(codes)) > 1 else "st"))
        tag = TAG if self.side == "target" else None
        return Entry(source=source, target=target, tag=tag, synthetic=True, encoding="utf-8")

    @cached_property
    def files(self) -> list[File]:
        """Return the files of the monolingual text."""
        name = getattr(self.data.monolingual, self.side)
        try:
            return locate(name, None, self.data.cache).files if name else []
        except InputError as error:
            raise InputError(f"data.monolingual.{self.side}: {error}") from None

    @cached_property
    def _reading(self) -> ReadOptions:
        return ReadOptions(encoding=self.data.encoding)

    def _monolingual(self, file: File) -> Iterator[str]:
        return filter(None, map(str.strip, chain.from_iterable(line_blocks(file, self._reading))))

    def texts(self) -> Iterator[str]:
        for corpus in self.data.opened("train") if self.side == "source" else ():
            yield from (source for source, _ in corpus if source and not corpus.entry.synthetic)
        yield from chain.from_iterable(map(self._monolingual, self.files))

    def check_text(self) -> None:
        """Read all the monolingual text, and raise `InputError` unless it is sentences in the right language."""
        languages, key = Languages(*self.languages), f"data.monolingual.{self.side}"
        for file in self.files:
            lines = self._monolingual(file)
            if not (sample := list(islice(lines, _CHECKED))):
                raise InputError(f"{file.name}, in {key}, holds no text.")
            if sum(bool(_NOT_PLAIN.match(line[:2000]) or "\0" in line) for line in sample) > len(sample) / 2:
                raise InputError(f"{file.name}, in {key}, is not plain text with a sentence a line.")
            if languages.side_of_text(sample) == 1 or languages.rules_out(sample, 0):
                raise InputError(f"{file.name}, in {key}, does not read as {languages.source}.")
            sum(1 for _ in lines)

    def record(self) -> dict[str, Any]:
        return stages.load(self.folder / stages.PAIRS)

    def _identity(self) -> dict[str, Any]:
        """Return what the pairs depend on, by the words that a message uses for it."""
        digest = xxhash.xxh3_128()
        for text in self.texts():
            digest.update(text.encode() + b"\n")
        return {"text": digest.hexdigest(), "languages": [*self.languages], "models": model_digests(self.models)}

    def begin(self) -> bool:
        """Claim the folder for this text and these models, and return whether the pairs are there already."""
        record, identity = self.record(), self._identity()
        if not record:
            if self.folder.exists() and not all(map(is_partial, self.folder.iterdir())):
                raise InputError(f"{self.folder} is not Polyhead's. Move it, or choose another run.dir.")
            make_folder(self.folder)
            stages.save(self.folder / stages.PAIRS, {"models": [*self.models], "identity": identity})
        elif changed := [key for key in identity if identity[key] != record["identity"][key]]:
            raise InputError(
                f"{self.folder} was translated with other {changed[0]}. Choose another run.dir. "
                "Nothing was overwritten."
            )
        try:
            stages.verify_pairs(self.folder)
        except Damaged as damage:
            log.warning("%s The pairs are made again.", damage)
            return False
        return "files" in record

    def make(self, ranks: "Ranks", stop: Callable[[], bool]) -> bool:
        """Make the pairs with all ranks, after `begin`. Return False if a rank was asked to stop first."""
        log.info("translating %s to %s with %s", *self.languages, ", ".join(self.models))
        if self.side == "target":
            ranks.on_rank_zero(self._warn_of_a_weak_model)
        paths = [file.path for file in self.files if file.path]

        def work() -> tuple[TranslationJob, bool]:
            from polyhead.launch.console.loading import load_fastest

            job = TranslationJob(self.folder / "chunks", lambda: map(Line, range(1, 1 << 62), self.texts()), paths)
            search = _SAMPLING | {"seed": self.seed} if self.side == "target" else {}
            model = load_fastest(self.models, str(ranks.device), samples=bool(search))[0].toward(*self.languages)
            options = model.options(**search)
            return job, job.work(lambda lines: model.answers(lines, options), judged, stop)

        job, is_finished = ranks.on_all_ranks(work)
        if not all(ranks.all_gather_object(is_finished)):
            return False
        ranks.on_rank_zero(lambda: self._join(job))
        return True

    def _warn_of_a_weak_model(self) -> None:
        from polyhead.train.storage.final_model import scores_of
        from polyhead.train.storage.model_folder import find_model

        bleu = scores_of(find_model(Path(self.models[0]))).get("valid", {}).get("bleu")
        if bleu is not None and bleu < _LEAST_BLEU:
            log.warning(
                f"the backward model scores only {bleu:.1f} BLEU, so its translations may do more harm than good. "
                "Compare with a run without data.monolingual.target, or give a new run a larger budget."
            )

    def _join(self, job: TranslationJob) -> None:
        paths, dropped = [Path(str(name)) for name in (self.entry.source, self.entry.target)], Counter[str]()
        with (
            explained(f"write in {self.folder}"),
            atomic_write(paths[self.side == "target"]) as read,
            atomic_write(paths[self.side == "source"]) as written,
            read.open("w", encoding="utf-8", newline="\n") as inputs,
            written.open("w", encoding="utf-8", newline="\n") as outputs,
        ):
            for text, (translation, failure) in zip(self.texts(), job.results(), strict=True):
                if failure:
                    dropped[failure] += 1
                else:
                    inputs.write(" ".join(text.splitlines()) + "\n")
                    outputs.write(translation + "\n")
        lines = sum(job.sizes)
        if dropped.total() == lines:
            raise InputError(f"every translation by {', '.join(self.models)} failed: {describe_counts(dropped)}.")
        counts = {"lines": lines, "pairs": lines - dropped.total(), "dropped": dropped}
        record = {key: self.record()[key] for key in ("models", "identity")}
        stages.save(self.folder / stages.PAIRS, record | counts | {"files": {p.name: file_digest(p) for p in paths}})
        shutil.rmtree(job.folder, ignore_errors=True)
        say = log.warning if 2 * dropped.total() > lines else log.info
        say("kept %s synthetic pairs; dropped %s", f"{counts['pairs']:,}", describe_counts(dropped))


def judged(answer: Answer) -> tuple[str, str | None]:
    """Return an answer's translation, and the way in which it has failed, if it has."""
    source, text = answer.line.text, answer.translations[0].text
    found = [kind for phrase, kind in _FAILURES.items() if any(phrase in warning for warning in answer.warnings)]
    if answer.refusal or not text:
        return "", "too long" if answer.refusal else "empty"
    found += ["repetitive"] * bool(_loops(text) and not _loops(source))
    return text, next(iter(found), None)


def _loops(text: str) -> bool:
    return bool(_LOOP.search(text[:2000].casefold()))
