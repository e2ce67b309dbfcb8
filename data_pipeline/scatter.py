"""The second pass over the text: clean each pair, and send it to its partition. It continues where it was killed."""

import os
from collections.abc import Iterator
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline import partitions
from polyhead.data_pipeline.cleaning import Rules, Tally
from polyhead.data_pipeline.corpus import Block
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import read_record, write_record
from polyhead.data_pipeline.languages import primary
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.settings import DataConfig
from polyhead.data_pipeline.survey import Survey

BUFFER = 48 << 20  # bytes
_RECORD, _VERSION = "scatter.json", 1


class Scattering(BaseModel):
    """What is on the disk so far."""

    pools: list[tuple[int, int]]  # the range of partitions of each corpus of a mixture, or of all corpora together
    sizes: list[int]  # of each partition, in bytes
    counts: list[int]  # and in records
    blocks: int = 0
    pairs: int = 0
    dropped: Tally = Tally()
    noticed: Tally = Tally()

    @classmethod
    def load(cls, folder: Path) -> "Scattering | None":
        exists = (folder / _RECORD).exists()
        return cls.model_validate(read_record(folder / _RECORD, "scatter", _VERSION)) if exists else None


def scatter(config: DataConfig, survey: Survey, folder: Path) -> Scattering:
    total = sum(measure.pairs for measure in survey.measures)
    state = Scattering.load(folder) or _start(config, survey)
    if state.pairs == total:
        return state
    for number, size in enumerate(state.sizes):
        with partitions.path_of(folder, number).open("ab") as file:
            os.truncate(file.fileno(), min(size, file.tell()))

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
        for block, rules, prefix, (first, stop) in islice(_blocks(config, survey, state), state.blocks, None):
            kept = rules.keep(block, state.dropped, state.noticed)
            new = partitions.records(block.sources, block.targets, kept, prefix)
            # Duplicates that are to stay need not meet, and might overfill the partition where they did.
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


def _start(config: DataConfig, survey: Survey) -> Scattering:
    groups = [[measure] for measure in survey.measures] if config.is_mixed else [survey.measures]
    counts = [partitions.count_for(sum(m.pairs for m in group), sum(m.bytes for m in group)) for group in groups]
    stops = list(accumulate(counts))
    pools = [(stop - count, stop) for count, stop in zip(counts, stops, strict=True)]
    return Scattering(pools=pools, sizes=[0] * stops[-1], counts=[0] * stops[-1])


def _blocks(
    config: DataConfig, survey: Survey, state: Scattering
) -> Iterator[tuple[Block, Rules, bytes, tuple[int, int]]]:
    for number, (corpus, measure) in enumerate(zip(survey.corpora["train"], survey.measures, strict=True)):
        # Within one language, as in correcting grammar, a text may rightly stay as it is.
        translates = primary(corpus.languages.source) != primary(corpus.languages.target)
        rules = Rules(config.clean, survey.held_out, survey.given_sources, translates, config.max_ratio, measure.ratio)
        for block in corpus.blocks():
            yield block, rules, corpus.prefix.encode(), state.pools[number * config.is_mixed]
