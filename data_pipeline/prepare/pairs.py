"""Build the vocabulary and the shards of parallel text.

`survey.py` checks the corpus, and `scatter.py` cleans it and spreads it over partitions. Here each partition is
deduplicated, shuffled, encoded and written as one shard.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import write_record
from polyhead.data_pipeline.config import GENERATED, SPLITS
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.inputs.reading import describe_counts
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.loading import dataset, order
from polyhead.data_pipeline.prepare import cleaning, coverage, partitions
from polyhead.data_pipeline.prepare.builder import ShardBuilder
from polyhead.data_pipeline.prepare.cleaning import Tally
from polyhead.data_pipeline.prepare.scatter import scatter
from polyhead.data_pipeline.prepare.survey import Survey
from polyhead.data_pipeline.readers.corpus import Corpus
from polyhead.data_pipeline.shards import writer
from polyhead.data_pipeline.shards.manifest import Manifest, Pool, Split
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import cores, learn

log = logging.getLogger(__name__)

_BATCH = 10_000  # SentencePiece encodes this many pairs at once, on all cores.
_SAMPLE_BYTES = 400  # If pairs average more bytes than this, the vocabulary is learnt from fewer of them.


class _Outcome(BaseModel):
    """An outcome records one partition's shard (None if no pair was left), and what was dropped or truncated."""

    written: writer.WrittenShard | None
    dropped: Tally
    cut: dict[str, int] = {}


class PairBuilder(ShardBuilder[PairData]):
    """This builder cleans and shuffles pairs as text, and then sorts each partition by length."""

    activity = "encoding"

    @cached_property
    def corpora(self) -> dict[str, list[Corpus]]:
        return {split: [self.config.corpus(entry, split) for entry in self.config.corpora(split)] for split in SPLITS}

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.config, self.corpora)

    def digests(self, stored: Manifest | None) -> dict[str, Any]:
        """Return digests of the text, however it is stored. It is not parsed again while its files are unchanged.

        Existing shards are compared by the edition of the rules that made them.
        """
        self.config = self.config.in_edition_of(stored.origin if stored else None)
        prints = [[corpus.fingerprint() for corpus in corpora] for corpora in self.corpora.values()]
        self._fingerprint = hashlib.sha256(repr([prints, self.config.is_mixed]).encode()).hexdigest()
        digests = stored.origin if stored and stored.fingerprint == self._fingerprint else self.survey.digests
        return {split: digests[split] for split in SPLITS} | {"edition": self.config.edition}

    def announce(self, place: str) -> None:
        log.info("preparing %s pairs in %s", f"{sum(m.pairs for m in self.survey.measures):,}", place)
        if held_out := self.survey.held_out:
            log.info("data.valid is not set, so %d sources of data.train are held out for validation", len(held_out))

    def partition(self) -> range:
        self._unknown: list[str] = []
        if self._given:
            is_new = self.config.edition > 1
            samples = ((name, side, texts, is_new and s == "train") for s, name, side, texts in self.survey.samples)
            self._unknown = coverage.check(self._given, samples)
        self._scattered = scattered = scatter(self.config, self.survey, self._folder)
        self._refuse_empty([sum(scattered.counts[a:b]) for a, b in scattered.pools], scattered.dropped)
        self._vocabulary = self._staged_vocabulary()
        return range(len(scattered.counts))

    def _refuse_empty(self, sizes: Sequence[int], dropped: Tally) -> None:
        if not all(sizes):
            name = self.survey.corpora["train"][sizes.index(0)].name if self.config.is_mixed else "data.train"
            limit = f" with data.max_length={self.config.max_length}" * (cleaning.TOO_LONG in dropped.counts)
            advice = " data.clean=false keeps all that have two sides." * self.config.clean
            raise InputError(f"no pair of {name} is left{limit}: {describe_counts(dropped.counts)}.{advice}")

    def _shares(self, sizes: Sequence[int]) -> list[float]:
        """Return each corpus's relative sampling weight: the configured one, or else that of temperature sampling."""
        config = self.config
        by_temperature = [(size / max(sizes)) ** (1 / config.temperature) for size in sizes]
        return config.weights if config.weights and config.is_mixed else by_temperature

    def _records(self, number: int, dropped: Tally) -> list[bytes]:
        """Return a partition's records in shuffled order, and count the duplicates that were left out in `dropped`."""
        path, scattered = partitions.path_of(self._folder, number), self._scattered
        records, duplicates, repeated = partitions.shuffled(path, self.config.clean)
        if len(records) + duplicates != scattered.counts[number] or path.stat().st_size != scattered.sizes[number]:
            raise InputError(f"{path} was damaged, perhaps by a crash of the machine. Run the command again.")
        dropped.add(cleaning.DUPLICATE, duplicates, map(partitions.pair, repeated))
        return records

    def _learn_vocabulary(self) -> Vocabulary:
        config, scattered = self.config, self._scattered
        counts = [sum(scattered.counts[first:stop]) for first, stop in scattered.pools]
        most = config.vocab_sample * min(1, _SAMPLE_BYTES * sum(counts) / sum(scattered.sizes))
        sources: list[bytes] = []
        targets: list[bytes] = []
        for (first, stop), wanted in zip(scattered.pools, order.quotas(self._shares(counts), int(most)), strict=True):
            for number in range(first, stop):
                if wanted <= 0:
                    break
                some = config.sentences(*partitions.sides(self._records(number, Tally())[:wanted]))
                sources, targets, wanted = sources + some[0], targets + some[1], wanted - len(some[0])
        log.info("learning the vocabulary from %s pairs", f"{len(sources):,}")
        tags = sorted({entry.tag for entry in config.corpora("train") if entry.tag})
        if config.vocab_joint:
            models = [learn(sources + targets, config.vocab_size, config.vocab_kind, tags)] * 2
        else:
            models = [learn(sources, config.vocab_size, config.vocab_kind, tags)]
            models += [learn(targets, config.vocab_size, config.vocab_kind)]
        if (size := min(len(Vocabulary.of_models(model, model)) for model in set(models))) < config.vocab_size:
            log.info("the text supports only %d of the %d pieces of data.vocab_size", size, config.vocab_size)
        return Vocabulary.of_models(models[0], models[1])

    def _size(self, number: int) -> int:
        return self._scattered.counts[number]

    def _threads(self) -> int:
        """Take a few partitions at a time, so that SentencePiece has text for all cores while others are sorted."""
        return 2 if cores() < 8 else 3

    def _write_shard(self, number: int) -> None:
        """Sort a shuffled partition by length, with ties left random, and cut it into packs."""
        config, dropped, cut = self.config, Tally(), Counter[str]()
        records = self._records(number, dropped)
        written = None
        if records:
            batches = (partitions.sides(records[at : at + _BATCH]) for at in range(0, len(records), _BATCH))
            examples = Examples.join([config.encode(self._vocabulary, *sides, cut) for sides in batches])
            sizes = examples.sizes
            by_size = np.argsort(sizes, kind="stable")
            fitting = int((sizes <= config.max_length).sum()) if config.clean else len(sizes)
            dropped.add(
                cleaning.TOO_LONG, len(sizes) - fitting, (partitions.pair(records[i]) for i in by_size[fitting:])
            )
            del records[:]
            if fitting:
                examples = examples.take(by_size[:fitting])
                written = writer.write_shard(self._folder, "train", number, examples, config.pack_tokens)
        self._save_outcome(number, _Outcome(written=written, dropped=dropped, cut=cut))
        partitions.path_of(self._folder, number).unlink()

    def finish(self, origin: dict[str, Any]) -> Manifest:
        survey, folder = self.survey, self._folder
        dropped = self._scattered.dropped.model_copy(deep=True)
        pools: list[list[writer.WrittenShard]] = []
        cut = {split: Counter[str]() for split in SPLITS}
        for first, stop in self._scattered.pools:
            pools.append([])
            for number in range(first, stop):
                outcome = _Outcome.model_validate(self._load_outcome(number))
                dropped.merge(outcome.dropped)
                cut["train"].update(outcome.cut)
                pools[-1] += [outcome.written] if outcome.written else []
        self._refuse_empty([len(pool) for pool in pools], dropped)
        train = writer.write_index(folder, "train", [written for pool in pools for written in pool])
        if self.config.is_mixed:
            packs = [sum(written.shard.packs for written in pool) for pool in pools]
            for pool, size, quota in zip(pools, packs, order.quotas(self._shares(packs), train.packs), strict=True):
                tokens = sum(length * count for written in pool for length, count in written.lengths["target"].items())
                train.pools.append(Pool(packs=size, target_tokens=tokens, quota=quota))
        splits = {"train": train} | {
            s: self._write_evaluation_set(s, cut[s]) for s in ("valid", "test") if s in survey.evaluation
        }
        warnings = survey.warnings + self._unknown + self._warn(dropped, train.pairs, cut)
        corpora = survey.corpora["train"]
        return self._manifest(
            self._vocabulary,
            splits,
            origin=origin,
            facts=self.config.facts(),
            generated=any(corpus.entry.path == GENERATED for corpus in corpora),
            dropped=dict(sum((corpus.left_out for corpus in corpora), Counter())) | dropped.counts,
            examples=dropped.examples | self._scattered.noticed.examples,
            corpora=[(c.name, m.pairs + c.left_out.total()) for c, m in zip(corpora, survey.measures, strict=True)],
            warnings=warnings,
        )

    def _write_evaluation_set(self, split: str, cut: Counter[str]) -> Split:
        """Write a validation or test set with every line in order, so that a score is that of the whole file."""
        pairs = self.survey.evaluation[split]
        sources, targets = ([pair[side].encode() for pair in pairs] for side in (0, 1))
        examples = self.config.encode(self._vocabulary, sources, targets, cut)
        decoded = zip(*(map(self._vocabulary.decode, examples[side].tolist()) for side in vocab.SIDES), strict=True)
        further = [self.survey.further_references[split].get(number, []) for number in range(len(pairs))]
        if any(further) or list(decoded) != pairs:  # A user's vocabulary may normalise the text, or lack characters.
            record = {"pairs": pairs} | ({"further_references": further} if any(further) else {})
            write_record(self._folder / dataset.TEXT.format(split), "text", dataset.TEXT_VERSION, record)
        written = writer.write_shard(self._folder, split, 0, examples, self.config.pack_tokens)
        return writer.write_index(self._folder, split, [written])

    def _warn(self, dropped: Tally, kept: int, cut: dict[str, Counter[str]]) -> list[str]:
        warnings = [f"in data.{split}, {count:,} {how}." for split in cut for how, count in (+cut[split]).items()]
        if leaked := self._scattered.noticed.counts.get(cleaning.OVERLAP):
            warnings.append(
                f"{leaked:,} training pairs have their source in the validation or test set, and are kept, as "
                "data.clean is false. Scores will be too high."
            )
        if sum(dropped.counts.values()) > kept:
            warnings.append(f"most training pairs were dropped: {describe_counts(dropped.counts)}.")
        for warning in warnings:
            log.warning("%s", warning)
        return warnings
