"""The first pass over parallel text checks all of it before anything is written.

It measures and hashes each corpus, holds out a validation set if none is given, and warns of sides that look
misaligned, swapped or tokenised. It refuses a file if a guess about its layout would cost most of its pairs.
"""

import hashlib
import json
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np

from polyhead.data_pipeline.config import GENERAL
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import limits
from polyhead.data_pipeline.inputs.reading import Pair, describe_counts
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.prepare.cleaning import CleaningRules, Tally
from polyhead.data_pipeline.prepare.directions import DirectionPlan
from polyhead.data_pipeline.prepare.partitions import hashes
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.readers.columns import ADVICE
from polyhead.data_pipeline.readers.corpus import Corpus, PairBlock
from polyhead.data_pipeline.text.languages import Languages
from polyhead.data_pipeline.text.tokenised import tokenised_warning

log = logging.getLogger(__name__)

_MOST_WARNINGS = 10  # One corpus gets at most this many alignment warnings.
_SAMPLE = 2000  # A corpus's sample has between this many pairs and twice as many, if the corpus has.

_MOST_HELD_OUT, _ONE_IN = 1000, 20  # Without data.valid, one pair in 20 is held out, up to about 1,000.
_FEWEST_HELD_OUT = 100  # Several directions share twice that many, but each may have at least this many.
_COMMON = 20  # A source with more pairs than this, such as "Yes.", would weigh too much in the validation set.

_WINDOW, _FEWEST = 200, 20  # Alignment is checked in windows of 200 pairs, and not in blocks of fewer than 20.
_MAX_LAG = 20  # Shifts of up to this many lines are looked for.
_WINDOWS_TRIED = 4  # About this many of a block's doubtful windows are searched for a shift.
_QUESTION_MARKS = tuple(mark.encode() for mark in "?？؟")


@dataclass
class Measure:
    """A measure holds the size of one corpus, and the typical length ratio of its targets to its sources."""

    pairs: int = 0
    bytes: int = 0
    ratios: list[float] = field(default_factory=list)  # Each block adds its median of target bytes / source bytes.
    sample: list[Pair] = field(default_factory=list)  # These are the pairs whose number is a multiple of `stride`.
    stride: int = 1

    def add(self, block: PairBlock) -> None:
        while (self.pairs + len(block)) // self.stride > 2 * _SAMPLE:
            self.sample, self.stride = self.sample[::2], 2 * self.stride
        chosen = map(block.pair, range(-self.pairs % self.stride, len(block), self.stride))
        self.sample += [(source[-2000:], target[-2000:]) for source, target in chosen]
        self.pairs += len(block)
        self.bytes += int(block.sizes.sum())
        if len(sizes := block.sizes[block.complete]):
            self.ratios.append(float(np.median(sizes[:, 1] / sizes[:, 0])))

    @property
    def ratio(self) -> float:
        return float(np.median(self.ratios))


class Survey:
    """A survey reads every corpus once, when it is constructed, and keeps what the later stages need to know."""

    def __init__(self, config: PairData, corpora: dict[str, list[Corpus]], plan: DirectionPlan) -> None:
        self._config, self.corpora, self.plan = config, corpora, plan
        # Each sample has its split, its name, its side and its texts.
        self.samples: list[tuple[str, str, str, list[str]]] = []
        self.digests: dict[str, str | None] = dict.fromkeys(corpora)  # These hash the text, whatever its file format.
        self.measures: list[Measure] = []  # Each training corpus has one.
        self.evaluation: dict[str, list[Pair]] = {}  # These are the validation and test pairs, with their tags.
        # These are the corpora that those pairs come from, in their order, with the number from each.
        self.origins: dict[str, list[tuple[Corpus, int]]] = defaultdict(list)
        # These are the references after the first, by the split and the pair's number. Only WMT's formats have any.
        self.further_references: dict[str, dict[int, list[str]]] = defaultdict(dict)
        # These are the sources (or group keys) of the validation and test sets that the user gave.
        self.given_sources: set[bytes] = set()
        self.held_out: set[bytes] = set()

        # Each direction holds out pairs of its own.
        firsts = {plan.of_corpus.get(corpus): corpus for corpus in reversed(corpora["train"])}
        most = max(_FEWEST_HELD_OUT, min(_MOST_HELD_OUT, 2 * _MOST_HELD_OUT // len(firsts or [0])))
        hold_outs = {} if corpora["valid"] else {direction: HoldOut(most) for direction in reversed(firsts)}
        for split in ("valid", "test", GENERAL, "train"):  # The short splits come first, so their errors show at once.
            digest = hashlib.sha256()
            for corpus in corpora[split]:
                if corpus.prefix or (split == "train" and config.is_mixed):
                    digest.update(f"\0{corpus.prefix}\0".encode())
                digest.update(b"\0synthetic" * bool(corpus.entry.synthetic))
                if plan.directions:
                    digest.update(repr(plan.of_corpus[corpus]).encode())
                self._read(corpus, split, digest, hold_outs.get(plan.of_corpus.get(corpus)))
                digest.update(b"\0" * bool(corpus.prefix))
                self.digests[split] = digest.hexdigest()
        for direction, hold_out in hold_outs.items():
            held, chosen = hold_out.choose(config.clean, self.given_sources)
            self.held_out |= held | {target.encode() for _, (_, target) in chosen if plan.is_multilingual}
            self.evaluation.setdefault("valid", []).extend((tag + source, target) for tag, (source, target) in chosen)
            by_prefix = {c.prefix: c for c in corpora["train"] if plan.of_corpus.get(c) == direction}
            self.origins["valid"] += [(by_prefix[tag], len([*run])) for tag, run in groupby(tag for tag, _ in chosen)]

    @cached_property
    def evaluated_texts(self) -> set[bytes]:
        """Return both sides of every validation and test pair, the sources with and without their tags."""
        texts = (text.encode() for pairs in self.evaluation.values() for pair in pairs for text in pair)
        return {*texts, *self.given_sources, *self.held_out}

    @cached_property
    def pools(self) -> list[list[Corpus]]:
        """Return the training corpora in the groups that are shuffled together, and that a mixture samples from."""
        config, pools = self._config, defaultdict[object, list[Corpus]](list)
        is_by_corpus = config.is_mixed and (config.weights or not config.directions)
        for corpus in self.corpora["train"]:
            direction = self.plan.of_corpus.get(corpus)
            pools[corpus if is_by_corpus else direction and (direction, corpus.entry.tag == direction.tag)] += [corpus]
        return list(pools.values())

    @property
    def warnings(self) -> list[str]:
        told = (corpus.reading.told for corpora in self.corpora.values() for corpus in corpora)
        return list({message: 0 for said in told for message, level in said.items() if level >= logging.WARNING})

    def _read(self, corpus: Corpus, split: str, digest: "hashlib._Hash", hold_out: "HoldOut | None") -> None:
        measure, suspected, start = Measure(), set[str](), len(self.evaluation.get(split, []))
        read, lost = Counter[str](), defaultdict[str, Tally](Tally)  # These count by the part, if anything was guessed.
        with progress(f"reading {corpus.name}", None) as advance:
            for block in corpus.blocks():
                digest.update(b"\n".join([*block.texts, b""]))
                measure.add(block)
                read[block.part] += len(block)
                if corpus.reading.guessed:
                    ratio = measure.ratios[-1] if measure.ratios else 1
                    CleaningRules.of(self._config, corpus, ratio, set(), set()).keep(block, lost[block.part], Tally())
                watched = corpus.is_aligned and len(suspected) < _MOST_WARNINGS
                if watched and block.part not in suspected and (message := alignment_warning(block, corpus.languages)):
                    suspected.add(block.part)
                    corpus.reading.warn(message)
                if split != "train":
                    self.given_sources.update(block.groups, block.targets if self.plan.is_multilingual else ())
                    pairs = map(block.pair, range(len(block)))
                    self.evaluation.setdefault(split, []).extend((s and corpus.prefix + s, t) for s, t in pairs)
                    if len(self.evaluation[split]) > limits.EVALUATED:
                        raise limits.exceeded(f"data.{split}", "the set", limits.EVALUATED, "pairs")
                elif hold_out and not corpus.entry.synthetic:
                    hold_out.add(block, corpus.prefix)
                advance(len(block))
        for part, tally in lost.items():
            _refuse_bad_guess(corpus, part, read[part], tally)
        if not measure.ratios:
            raise InputError(f"{corpus.name}, in data.{split}, has no pair with text on both sides.")
        if split == "train":
            self.measures.append(measure)
        else:
            self.origins[split].append((corpus, measure.pairs))
        if (
            split != "train"
            and corpus.is_aligned
            and not corpus.reading.first_edition
            and any(part.references for part in corpus.parts)
        ):
            numbered = enumerate(corpus.with_references(), start)
            if further := {number: texts[1:] for number, (_, texts) in numbered if texts[1:]}:
                self.further_references[split] |= further
                digest.update(json.dumps(further).encode())
        for number, side in enumerate(("source", "target")):
            name, texts = f"the {side} side of {corpus.name}", [pair[number] for pair in measure.sample]
            self.samples.append((split, name, side, texts))
            if self._config.takes_raw_text and (message := tokenised_warning(texts, name)):
                corpus.reading.warn(message)


def _refuse_bad_guess(corpus: Corpus, part: str, pairs: int, lost: Tally) -> None:
    """Raise an error if a file's layout was guessed, and most of its pairs then break a cleaning rule."""
    guesses = (item for item in corpus.reading.guessed.items() if f"{item[0]}, sheet ".startswith(f"{part}, sheet "))
    if 2 * sum(lost.counts.values()) > pairs and (guess := next(guesses, None)):
        raise InputError(
            f"{guess[0]} {guess[1]}, but most of its {pairs:,} pairs are then of no use: "
            f"{describe_counts(lost.counts)}. {ADVICE}"
        )


class HoldOut:
    """This class chooses a validation set from the training pairs, in bounded memory.

    It collects the groups with the lowest hashes, so the choice does not depend on the order of the corpus. A group is
    usually all the pairs that have the same source.
    """

    def __init__(self, most: int = _MOST_HELD_OUT) -> None:
        self._most = most
        self._lowest: dict[tuple[int, bytes], Counter[tuple[str, Pair]]] = {}
        self._bound, self._pairs = (1 << 64) - 1, 0

    def add(self, block: PairBlock, prefix: str) -> None:
        keys = hashes(block.groups)
        self._pairs += int(block.complete.sum())
        for index in np.flatnonzero((keys <= self._bound) & block.complete).tolist():
            if (
                len(pairs := self._lowest.setdefault((int(keys[index]), block.groups[index]), Counter()))
                < _MOST_HELD_OUT
            ):
                pairs[prefix, block.pair(index)] += 1
        if len(self._lowest) > 4 * _MOST_HELD_OUT:
            self._lowest = {key: self._lowest[key] for key in sorted(self._lowest)[: 2 * _MOST_HELD_OUT]}
            self._bound = max(self._lowest)[0]

    def choose(self, clean: bool, taken: set[bytes]) -> tuple[set[bytes], list[tuple[str, Pair]]]:
        """Return the chosen groups, and their pairs with their prefixes. Groups in `taken` belong to another split."""
        groups = {group: pairs for (_, group), pairs in sorted(self._lowest.items()) if group not in taken}
        if len(groups) < 2:
            raise InputError("data.train has fewer than two distinct sources, so none can be held out. Set data.valid.")

        def fits(pairs: Counter[tuple[str, Pair]]) -> bool:
            _, (source, target) = next(iter(pairs))
            return pairs.total() <= _COMMON and not (clean and source == target)

        held: set[bytes] = set()
        chosen: list[tuple[str, Pair]] = []
        room = min(self._most, max(1, self._pairs // _ONE_IN))
        for group in [group for group, pairs in groups.items() if fits(pairs)] or groups:
            if room <= 0:
                break
            held.add(group)
            chosen += groups[group] if clean else groups[group].elements()
            room -= groups[group].total()
        return held, chosen


def alignment_warning(block: PairBlock, languages: Languages) -> str | None:
    """Return a warning if a block's sides look shifted, swapped or unrelated, and otherwise None.

    Alignment is judged by two signs: a translation is about as long as its source, and a question's translation is a
    question. Swapped sides are found by language identification.
    """
    lengths = np.log1p(block.sizes)
    if found := _shift(block, lengths):
        start, lag = found
        return (
            f"{block.part}: the sides look shifted from about pair {block.first + start + 1:,} on. Each source fits "
            f"the target {abs(lag)} line{'s' * (abs(lag) > 1)} {'below' if lag > 0 else 'above'} better than its own."
        )
    if block.first:
        return None
    some = range(0, len(block), len(block) // 100 + 1)
    if languages.look_swapped(*map(list, zip(*map(block.pair, some), strict=True))):
        return f"{block.part}: the sides look swapped. The source reads as {languages.target}, not {languages.source}."
    lengths = lengths[block.complete]
    if len(lengths) >= _WINDOW and lengths.std(0).min() > 0.15 and _correlation(*lengths.T) < 0.15:
        return f"{block.part}: the sides look misaligned or shifted. The lengths of sources and targets are unrelated."
    return None


def _shift(block: PairBlock, lengths: np.ndarray) -> tuple[int, int] | None:
    """Return the pair at which the targets start to look shifted, and by how many lines, or None.

    It correlates the differences between neighbouring lines, so that a corpus sorted by length does not mislead it.
    """
    size = min(_WINDOW, len(block))
    if size < _FEWEST:
        return None
    starts = np.unique(np.minimum(np.arange(0, len(block), size), len(block) - size))
    steps = np.diff(lengths[starts[:, None] + np.arange(size)], axis=1)
    doubtful = starts[_correlation(steps[..., 0], steps[..., 1]) < 0.3]
    convincing = min(0.9, max(0.55, 5 / np.sqrt(size)))
    lags = range(-min(_MAX_LAG, size // 10), min(_MAX_LAG, size // 10) + 1)
    for start in np.unique([*doubtful[:2], *doubtful[:: len(doubtful) // _WINDOWS_TRIED + 1]]).astype(int):
        texts = block.texts[2 * start : 2 * (start + size)]
        questions = np.array([text.endswith(_QUESTION_MARKS) for text in texts], float).reshape(-1, 2)
        for signal in [lengths[start : start + size], *[questions] * int(questions.sum(0).min() >= 10)]:
            source, target = np.diff(signal, axis=0).T
            fits = _correlation(source, np.stack([np.roll(target, -lag) for lag in lags]))
            if fits.max() > max(convincing, fits[lags.index(0)] + 0.4):
                return int(start), lags[int(fits.argmax())]
    return None


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation along the last axis, or 0 where either input is constant."""
    first, second = (values - values.mean(-1, keepdims=True) for values in (first, second))
    return (first * second).sum(-1) / (np.sqrt((first**2).sum(-1) * (second**2).sum(-1)) + 1e-9)
