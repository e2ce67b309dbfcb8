"""These subclasses of `TextToText` run inference for grammar correction, summarization and dialogue."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from polyhead.data_pipeline.kinds.summaries import beginnings
from polyhead.data_pipeline.text.sentences import TAB, one_line
from polyhead.data_pipeline.transforms import turns
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.inference.batching import BatchDecoder
from polyhead.train.inference.engines import Request
from polyhead.train.inference.lines import Translation
from polyhead.train.inference.options import Options
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.search import Hypothesis, LengthPenalty, Symbols
from polyhead.train.search.transformers_beam import TransformersBeam
from polyhead.train.storage.model_folder import ModelMetadata

FORGOT_TURNS = "was cut to the newest turns"  # how the warning starts that every long dialogue gets


class Edit(NamedTuple):
    """An edit replaces the original sentence's words from `start` up to `stop` with `words`."""

    start: int
    stop: int
    words: list[str]


def edits(written: list[str], corrected: list[str]) -> list[Edit]:
    """Return the word-level edits that turn `written` into `corrected`.

    Where a run of words is replaced by equally many, each word is an edit of its own.
    """
    found = []
    for kind, start, stop, first, last in SequenceMatcher(None, written, corrected, autojunk=False).get_opcodes():
        if kind == "replace" and stop - start == last - first:
            found += [Edit(at, at + 1, [word]) for at, word in enumerate(corrected[first:last], start)]
        elif kind != "equal":
            found.append(Edit(start, stop, corrected[first:last]))
    return found


def edited(written: list[str], chosen: Iterable[Edit]) -> str:
    """Apply the chosen edits to the words, and return the sentence."""
    words = list(written)
    for edit in sorted(chosen, reverse=True):
        words[edit.start : edit.stop] = edit.words
    return " ".join(words)


class Corrector(TextToText):
    """The corrector decodes a correction, then keeps only those of its edits that the model is confident of."""

    takes_tags = False

    @cached_property
    def margin(self) -> float | None:
        """Return by how much an edit, made alone, must raise the log-probability above that of changing nothing."""
        return self.metadata.task_config().margin

    def _lists(
        self, requests: Sequence[Request], found: Sequence[list[Hypothesis]], options: Options
    ) -> list[list[Translation]]:
        """Drop the edits that miss the margin from each best hypothesis, and score the text that remains.

        N-best lists, samples and outputs with a prefix or terms are left as they are.
        """
        lists = super()._lists(requests, found, options)
        if (margin := self.margin) is None or options.nbest or options.sample:
            return lists
        proposed = {}
        for number, (request, best) in enumerate(zip(requests, lists, strict=True)):
            constrained = request.goal.terms or len(request.goal.prefix) > len(self._opening)
            written = self._vocabulary.decode(request.source[request.lead :]).split()
            if best and not constrained and (some := edits(written, best[0].text.split())):
                proposed[number] = written, some
        pairs = [
            (requests[number].source, self._as_output(self._goals.target(edited(written, alone))))
            for number, (written, some) in proposed.items()
            for alone in [[], *([edit] for edit in some)]
        ]
        totals = iter(self._decoder.forced(pairs, options.batch_tokens))
        texts = {}
        for number, (written, some) in proposed.items():
            unchanged = next(totals)
            texts[number] = edited(written, [edit for edit in some if next(totals) > unchanged + margin])
        pairs = [(requests[number].source, self._as_output(self._goals.target(text))) for number, text in texts.items()]
        penalty, rescored = (
            LengthPenalty(options.penalty, options.alpha),
            self._decoder.forced(pairs, options.batch_tokens),
        )
        for (number, text), (_, target), total in zip(texts.items(), pairs, rescored, strict=True):
            lists[number] = [Translation(text, total, total / penalty(len(target)))]
        return lists


class Summarizer(TextToText):
    """The summarizer reads each document as one source, truncated to its first tokens.

    If `task.transformers_search` is set, beam search follows the rules of Hugging Face's `transformers`.
    """

    takes_tags = keeps_content = False
    reads_beginning = True

    def __init__(self, models: Sequence[Seq2Seq], vocabulary: Vocabulary, metadata: ModelMetadata) -> None:
        super().__init__(models, vocabulary, metadata)
        if theirs := metadata.task_config().transformers_search:
            search = TransformersBeam(theirs.early_stopping, theirs.forced_end)
            self._decoder = BatchDecoder(models, replace(Symbols.of(vocabulary), banned=()), search)
            self._opening = self._opening if theirs.forced_start else ()

    def _sources(self, texts: list[str], options: Options) -> tuple[list[list[int]], list[bool]]:
        return beginnings(self._vocabulary, [*map(one_line, texts)], options.max_source_length)

    def _parts(self, text: str, limit: int, split: bool, constrained: bool, warnings: list[str]) -> list[list[int]]:
        parts, (shortened,) = beginnings(self._vocabulary, [one_line(text)], limit)
        if shortened:
            warnings.append(f"was cut to its first {limit:,} tokens, which is what the model takes")
        return parts


class Responder(TextToText):
    """The responder replies to a dialogue, of which it reads the newest turns that fit in the model's source length."""

    takes_tags = keeps_content = False

    def _sources(self, texts: list[str], options: Options) -> tuple[list[list[int]], list[bool]]:
        return turns.latest(self._vocabulary, texts, options.max_source_length)

    def _parts(self, text: str, limit: int, split: bool, constrained: bool, warnings: list[str]) -> list[list[int]]:
        parts, (shortened,) = turns.latest(self._vocabulary, [text], limit)
        if shortened and turns.latest(self._vocabulary, [text.rpartition(TAB)[2]], limit)[1][0]:
            warnings.append(f"has a last turn that was cut to the end that fits in the model's {limit:,} tokens")
        elif shortened:
            warnings.append(f"{FORGOT_TURNS} that fit in the model's {limit:,} tokens")
        return parts
