"""The second pass over the text cleans each pair and sends it to its partition. It resumes if it was killed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline.atomic import read_record, write_record
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.filtering.scores import WRONG_LANGUAGE, scores_of
from polyhead.data_pipeline.filtering.thresholds import Borderline, shares_below
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.prepare import partitions
from polyhead.data_pipeline.prepare.cleaning import FOREIGN, MISMATCHED, CleaningRules, Tally
from polyhead.data_pipeline.prepare.survey import Survey
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.readers.corpus import Corpus, PairBlock

BUFFER = 48 << 20  # bytes
_RECORD, _VERSION = "scatter.json", 1


class Scattering(BaseModel):
    """This record says how much of the corpus is in the partition files, so that the pass can resume from there."""

    # Each of the survey's pools has its own range of partitions.
    pools: list[tuple[int, int]]
    sizes: list[int]  # This is each partition's size in bytes.
    counts: list[int]  # This is each partition's number of records.
    blocks: int = 0
    pairs: int = 0
    dropped: Tally = Tally()
    noticed: Tally = Tally()
    filter_shares: list[tuple[float, float]] = []
    borderline: Borderline = Borderline()

    @classmethod
    def load(cls, folder: Path) -> "Scattering | None":
        exists = (folder / _RECORD).exists()
        return cls.model_validate(read_record(folder / _RECORD, "scatter", _VERSION)) if exists else None


def scatter(config: PairData, survey: Survey, folder: Path, filtered: Sequence[Corpus] = ()) -> Scattering:
    """Clean the training pairs and append them to partition files in `folder`, continuing any earlier attempt.

    The pairs of the `filtered` corpora must also reach `data.filter_threshold`.
    """
    total = sum(measure.pairs for measure in survey.measures)
    state = Scattering.load(folder) or _start(survey)
    if state.pairs == total:
        return state
    for number, size in enumerate(state.sizes):
        with partitions.path_of(folder, number).open("ab") as file:
            os.truncate(file.fileno(), min(size, file.tell()))

    scored = scores_of(filtered, config.cache)
    state.filter_shares = list(shares_below(list(scored.values())))
    records: list[bytes] = []
    numbers: list[np.ndarray] = []

    def flush() -> None:
        chosen = np.concatenate([np.empty(0, np.int64), *numbers])
        partitions.append(folder, records, chosen)
        state.counts = (state.counts + np.bincount(chosen, minlength=len(state.counts))).tolist()
        state.sizes = [partitions.size_of(folder, number) for number in range(len(state.sizes))]
        write_record(folder / _RECORD, "scatter", _VERSION, state.model_dump())
        records.clear()
        numbers.clear()

    held = 0
    with progress("cleaning and shuffling", total, done=state.pairs) as advance:
        blocks = islice(_blocks(config, survey, state, scored), state.blocks, None)
        for block, rules, scores, prefix, (first, stop) in blocks:
            kept = rules.keep(block, state.dropped, state.noticed)
            if len(scores):
                kept = _filter(block, scores, kept, config.filter_threshold, state)
            new = partitions.records(block.sources, block.targets, kept, prefix)
            # Without cleaning, duplicates are spread out, because together they might overfill one partition.
            keys = partitions.hashes(new) + np.arange(len(new), dtype=np.uint64) * np.uint64(not config.clean)
            records += new
            numbers.append(first + (keys % np.uint64(stop - first)).astype(np.int64))
            state.blocks, state.pairs = state.blocks + 1, state.pairs + len(block)
            advance(len(block))
            if (held := held + int(block.sizes.sum()) + 64 * len(block)) >= BUFFER and state.pairs < total:
                flush()
                held = 0
    if state.pairs != total:
        raise InputError(f"data.train changed while it was read: it had {total:,} pairs, and then {state.pairs:,}.")
    flush()
    return state


def _filter(block: PairBlock, scores: np.ndarray, kept: np.ndarray, threshold: float, state: Scattering) -> np.ndarray:
    """Return the mask `kept` without the pairs that score below the threshold, and count those."""
    state.borderline.add(block, scores, kept, threshold)
    is_foreign = scores == WRONG_LANGUAGE
    for rule, breaks in ((FOREIGN, is_foreign), (MISMATCHED, ~is_foreign & (scores < threshold))):
        found = np.flatnonzero(kept & breaks).tolist()
        state.dropped.add(rule, len(found), map(block.pair, found))
    return kept & (scores >= threshold)


def _start(survey: Survey) -> Scattering:
    by_corpus = dict(zip(survey.corpora["train"], survey.measures, strict=True))
    groups = [[by_corpus[corpus] for corpus in pool] for pool in survey.pools]
    counts = [partitions.count_for(sum(m.pairs for m in group), sum(m.bytes for m in group)) for group in groups]
    stops = list(accumulate(counts))
    pools = [(stop - count, stop) for count, stop in zip(counts, stops, strict=True)]
    return Scattering(pools=pools, sizes=[0] * stops[-1], counts=[0] * stops[-1])


def _blocks(
    config: PairData, survey: Survey, state: Scattering, scored: Mapping[Corpus, np.ndarray]
) -> Iterator[tuple[PairBlock, CleaningRules, np.ndarray, bytes, tuple[int, int]]]:
    """Yield each training block with its cleaning rules, any scores, its source prefix and its range of partitions."""
    ranges = {corpus: own for pool, own in zip(survey.pools, state.pools, strict=True) for corpus in pool}
    for corpus, measure in zip(survey.corpora["train"], survey.measures, strict=True):
        rules = CleaningRules.of(config, corpus, measure.ratio, survey.held_out, survey.given_sources)
        rules = replace(rules, either_side=survey.plan.is_multilingual)
        if corpus.entry.synthetic:
            rules = replace(rules, either_side=True, evaluated=survey.evaluated_texts, drop_leaks=True)
        scores, start = scored.get(corpus, np.empty(0)), 0
        for block in corpus.blocks():
            own = scores[start : (start := start + len(block))].astype(np.float32)
            yield block, rules, own, corpus.prefix.encode(), ranges[corpus]
