"""Build the vocabulary and the shards of parallel text.

`survey.py` checks the corpus, and `scatter.py` cleans it and spreads it over partitions. Here each partition is
deduplicated, shuffled, encoded and written as one shard.
"""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import write_record
from polyhead.data_pipeline.config import GENERAL, GENERATED
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.inputs.reading import describe_counts
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.loading import dataset, order
from polyhead.data_pipeline.prepare import adaptation, cleaning, coverage, partitions
from polyhead.data_pipeline.prepare.builder import ShardBuilder
from polyhead.data_pipeline.prepare.cleaning import Tally
from polyhead.data_pipeline.prepare.directions import DirectionPlan, fair_sample
from polyhead.data_pipeline.prepare.scatter import scatter
from polyhead.data_pipeline.prepare.summary import describe_added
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
        return {split: self.config.opened(split) for split in self.config.splits}

    @cached_property
    def plan(self) -> DirectionPlan:
        adaptation.check_related(self.config.related or {}, self._inherited)
        if self.config.trim_vocabulary and not self._given:
            raise InputError("data.trim_vocabulary needs a vocabulary to trim. Set train.init_from or data.vocabulary.")
        return DirectionPlan.of(self.config, self.corpora, self._inherited)

    @cached_property
    def survey(self) -> Survey:
        survey = Survey(self.config, self.corpora, self.plan)
        dataset.check_mixture(self.config, len(survey.pools))
        return survey

    def digests(self, stored: Manifest | None) -> dict[str, Any]:
        """Return digests of the text, however it is stored. It is not parsed again while its files are unchanged.

        Existing shards are compared by the edition of the rules that made them.
        """
        self.config = self.config.in_edition_of(stored.origin if stored else None)
        used = (corpora for split, corpora in self.corpora.items() if corpora or split != GENERAL)
        prints = [[corpus.fingerprint() for corpus in corpora] for corpora in used]
        prints += [[*map(repr, self.plan.of_corpus.values())]] * bool(self.plan.directions)
        self._fingerprint = hashlib.sha256(repr([prints, self.config.is_mixed]).encode()).hexdigest()
        digests = stored.origin if stored and stored.fingerprint == self._fingerprint else self.survey.digests
        return {split: digests.get(split) for split in self.corpora} | {"edition": self.config.edition}

    def announce(self, place: str) -> None:
        log.info("preparing %s pairs in %s", f"{sum(m.pairs for m in self.survey.measures):,}", place)
        if held_out := self.survey.held_out:
            kind = "sentences" if self.plan.is_multilingual else "sources"
            log.info("data.valid is not set, so %d %s of data.train are held out for validation", len(held_out), kind)
        if self.plan.is_multilingual:
            for warning in self.plan.warnings([corpus for corpus, _ in self.survey.origins["valid"]]):
                self.corpora["train"][0].reading.warn(warning)

    def partition(self) -> range:
        self._unknown = self._check_coverage(self._given) if self._given and not self._adapts else []
        filtered = [corpus for corpus in self.corpora["train"] if self.config.filter and not corpus.entry.synthetic]
        self._scattered = scattered = scatter(self.config, self.survey, self._folder, filtered)
        self._refuse_empty([sum(scattered.counts[a:b]) for a, b in scattered.pools], scattered.dropped)
        self._vocabulary = self._staged_vocabulary()
        self._unknown += self._check_coverage(self._vocabulary) if self._adapts else []
        return range(len(scattered.counts))

    @property
    def _adapts(self) -> bool:
        """Tell whether the given vocabulary may change. The first release never changed one."""
        config, has_codes = self.config, bool(self.plan.directions and self.plan.directions.codes)
        may_change = config.extend_vocabulary or config.trim_vocabulary or has_codes
        return self._given is not None and config.edition > 1 and may_change

    def _check_coverage(self, vocabulary: Vocabulary) -> list[str]:
        is_new = self.config.edition > 1
        samples = ((name, side, texts, is_new and s == "train") for s, name, side, texts in self.survey.samples)
        return coverage.check(vocabulary, samples)

    def _refuse_empty(self, sizes: Sequence[int], dropped: Tally) -> None:
        if not all(sizes):
            name = self._name(self.survey.pools[sizes.index(0)]) if len(sizes) > 1 else "data.train"
            limit = f" with data.max_length={self.config.max_length}" * (cleaning.TOO_LONG in dropped.counts)
            advice = " data.clean=false keeps all that have two sides." * self.config.clean
            raise InputError(f"no pair of {name} is left{limit}: {describe_counts(dropped.counts)}.{advice}")

    def _name(self, corpora: Sequence[Corpus]) -> str:
        """Return the name of corpora of one direction, for messages."""
        direction = f" ({self.plan.of_corpus[corpora[0]].name})" if self.plan.is_multilingual else ""
        return ", ".join(corpus.name for corpus in corpora) + direction

    def _records(self, number: int, dropped: Tally) -> list[bytes]:
        """Return a partition's records in shuffled order, and count the duplicates that were left out in `dropped`."""
        path, scattered = partitions.path_of(self._folder, number), self._scattered
        records, duplicates, repeated = partitions.shuffled(path, self.config.clean)
        if len(records) + duplicates != scattered.counts[number] or path.stat().st_size != scattered.sizes[number]:
            raise InputError(f"{path} was damaged, perhaps by a crash of the machine. Run the command again.")
        dropped.add(cleaning.DUPLICATE, duplicates, map(partitions.pair, repeated))
        return records

    def _sample(self) -> list[tuple[list[bytes], list[bytes]]]:
        """Return the sources and the targets of each pool's share of `data.vocab_sample`."""
        config, scattered = self.config, self._scattered
        counts = [sum(scattered.counts[first:stop]) for first, stop in scattered.pools]
        most = config.vocab_sample * min(1, _SAMPLE_BYTES * sum(counts) / sum(scattered.sizes))
        found = []
        for (first, stop), wanted in zip(scattered.pools, order.quotas(config.shares(counts), int(most)), strict=True):
            sources, targets = list[bytes](), list[bytes]()
            for number in range(first, stop):
                if wanted <= 0:
                    break
                some = config.sentences(*partitions.sides(self._records(number, Tally())[:wanted]))
                sources, targets, wanted = sources + some[0], targets + some[1], wanted - len(some[0])
            found.append((sources, targets))
        return found

    def _adapted(self, given: Vocabulary) -> Vocabulary:
        if not self._adapts:
            return given
        sample = self._sample()
        vocabulary = self.adapted(given, [[text for pool in sample for text in pool[side]] for side in (0, 1)])
        if len(vocabulary) != len(given) and self.config.trim_vocabulary:
            log.info("trimmed the vocabulary from %s subwords to %s", f"{len(given):,}", f"{len(vocabulary):,}")
        return vocabulary

    def adapted(self, given: Vocabulary, sides: adaptation.Sides) -> Vocabulary:
        """Return the given vocabulary as it would be for training pairs with these sources and targets."""
        return adaptation.adapted(given, self.config, self.plan, sides) if self._adapts else given

    def _learn_vocabulary(self) -> Vocabulary:
        config, sample = self.config, self._sample()
        log.info("learning the vocabulary from %s pairs", f"{sum(len(sources) for sources, _ in sample):,}")

        def texts(*sides: int) -> list[bytes]:
            if not config.directions:
                return [text for side in sides for pool in sample for text in pool[side]]
            by_language = defaultdict[str, list[bytes]](list)
            for corpora, pool in zip(self.survey.pools, sample, strict=True):
                for side in sides:
                    by_language[corpora[0].direction[side]] += pool[side]
            return fair_sample(by_language)

        tags = sorted({*config.tags, *self.plan.tags})
        if config.vocab_joint:
            models = [learn(texts(0, 1), config.vocab_size, config.vocab_kind, tags)] * 2
        else:
            models = [learn(texts(0), config.vocab_size, config.vocab_kind, tags)]
            models += [learn(texts(1), config.vocab_size, config.vocab_kind)]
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
            pool = next(n for n, (_, stop) in enumerate(self._scattered.pools) if number < stop)
            vocabulary = self.plan.framed(self._vocabulary, self.survey.pools[pool][0])
            examples = Examples.join([config.encode(vocabulary, *sides, cut) for sides in batches])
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
        cut = {split: Counter[str]() for split in self.corpora}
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
            quotas = order.quotas(self.config.shares(packs), train.packs)
            for pool, size, quota in zip(pools, packs, quotas, strict=True):
                tokens = sum(length * count for written in pool for length, count in written.lengths["target"].items())
                train.pools.append(Pool(packs=size, target_tokens=tokens, quota=quota))
        if self.plan.directions:
            sizes = (sum(sum(written.lengths["target"].values()) for written in pool) for pool in pools)
            train.directions = [(self.plan.of_corpus[c[0]], size) for c, size in zip(survey.pools, sizes, strict=True)]
        evaluated = (split for split in self.corpora if split in survey.evaluation)
        splits = {"train": train} | {split: self._write_evaluation_set(split, cut[split]) for split in evaluated}
        warnings = survey.warnings + self._unknown + self._warn(dropped, train.pairs, cut)
        corpora = survey.corpora["train"]
        read = {c: m.pairs + c.left_out.total() for c, m in zip(corpora, survey.measures, strict=True)}
        shown = survey.pools if self.config.is_mixed else [[corpus] for corpus in corpora]
        return self._manifest(
            self._vocabulary,
            splits,
            origin=origin,
            facts=self.config.facts(),
            generated=any(corpus.entry.path == GENERATED for corpus in corpora),
            dropped=dict(sum((corpus.left_out for corpus in corpora), Counter())) | dropped.counts,
            examples=dropped.examples | self._scattered.noticed.examples,
            corpora=[(self._name(some), sum(map(read.__getitem__, some))) for some in shown],
            warnings=warnings,
            directions=self.plan.directions,
            languages=self.plan.default,
            added=self._added(),
            filter_shares=self._scattered.filter_shares,
            borderline=[*reversed(self._scattered.borderline.below), *self._scattered.borderline.above],
        )

    def _added(self) -> dict[str, list[str]]:
        """Return the subwords that the given vocabulary has gained, each with the old ones that it starts from."""
        if not (self._given and self._adapts):
            return {}
        related = self.config.related or {}
        added = adaptation.origins(self._given, self._vocabulary, self._inherited, self.plan.directions, related)
        if added:
            log.info("added to the vocabulary: %s", describe_added(added))
        return added

    def _write_evaluation_set(self, split: str, cut: Counter[str]) -> Split:
        """Write a validation or test set with every line in order, so that a score is that of the whole file."""
        pairs = self.survey.evaluation[split]
        sources, targets = ([pair[side].encode() for pair in pairs] for side in (0, 1))
        origins, parts, start = self.survey.origins[split], [], 0
        for corpus, count in origins if self.plan.directions else [(origins[0][0], len(pairs))]:
            vocabulary, some = self.plan.framed(self._vocabulary, corpus), slice(start, start := start + count)
            parts.append(self.config.encode(vocabulary, sources[some], targets[some], cut))
        examples = Examples.join(parts)
        decoded = zip(*(map(self._vocabulary.decode, examples[side].tolist()) for side in vocab.SIDES), strict=True)
        further = [self.survey.further_references[split].get(number, []) for number in range(len(pairs))]
        if any(further) or list(decoded) != pairs:  # A user's vocabulary may normalise the text, or lack characters.
            record = {"pairs": pairs} | ({"further_references": further} if any(further) else {})
            write_record(self._folder / dataset.TEXT.format(split), "text", dataset.TEXT_VERSION, record)
        written = writer.write_shard(self._folder, split, 0, examples, self.config.pack_tokens)
        stored = writer.write_index(self._folder, split, [written])
        stored.directions = [(self.plan.of_corpus[corpus], count) for corpus, count in origins if self.plan.directions]
        return stored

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
