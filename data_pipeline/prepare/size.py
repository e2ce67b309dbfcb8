"""Estimate the size of the training data without preparing it.

`measure` counts a corpus before it has a vocabulary, for the config's `auto` values. `estimate` finds the mean length
of an example in tokens, for planning a run.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, cast

from polyhead.data_pipeline.config import Data
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import reading, remote
from polyhead.data_pipeline.kinds.base.streamed import Streamed
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.loading.dataset import local_folder
from polyhead.data_pipeline.prepare.pairs import PairBuilder
from polyhead.data_pipeline.prepare.preparation import Preparation, given_vocabulary
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.shards import manifest
from polyhead.data_pipeline.shards.store import Store
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import learn
from polyhead.data_pipeline.vocab.vocabulary import NoVocabulary, load_vocabulary

_BYTES_IN_TOKEN = 4  # A token has about this many bytes of UTF-8, in both Latin and Chinese text.
_ALPHABET_SAMPLE = 20_000  # Characters are counted in this many pairs from the start of each corpus.
_COVERAGE = 0.999

_SAMPLE, _SAMPLE_BYTES = 50_000, 64 << 20  # `estimate` samples this many pairs, or this many bytes of a stream.
_NEWS_LENGTH = 30  # A sentence of news has about this many tokens.


@dataclass(frozen=True)
class CorpusSize:
    """This is the size of a training corpus. Its token counts are exact from shards, and estimated from raw text."""

    pairs: int
    source_tokens: int
    target_tokens: int
    alphabet: int = 0  # This many distinct characters make up nearly all the text. It is 0 if shards were measured.
    vocab_size: int = 0  # It is 0 unless shards were measured.
    made_with: dict[str, Any] = field(default_factory=dict)  # These are the shards' settings, if any were measured.
    valid_tokens: int = 0  # This counts the validation set's target tokens. It is 0 unless shards were measured.

    @property
    def target_length(self) -> float:
        """Return the mean number of target tokens in a pair."""
        return self.target_tokens / self.pairs


def measure(config: PairData, *, download: bool) -> CorpusSize | None:
    """Measure the corpus from its shards, or else from its text.

    Return None if there is neither, or if the text would have to be downloaded and `download` is false.
    """
    folder = Store(config.dir, config.cache).mirror() if remote.is_url(config.dir) else local_folder(config.dir)
    if folder and (folder / manifest.FILE).exists():
        stored = manifest.Manifest.load(folder)
        train = stored.splits["train"]
        source, target = (train.tokens.get(side, train.pairs) for side in ("source", "target"))
        valid = stored.splits["valid"].tokens.get("target", 0) if "valid" in stored.splits else 0
        return CorpusSize(train.pairs, source, target, 0, stored.vocab_size, stored.origin, valid)
    if not download and config.not_downloaded():
        return None
    reading.log.disabled = True  # Preparation logs the same notes on the text, so they would show twice.
    try:
        return _of_text(config)
    finally:
        reading.log.disabled = False


def _of_text(config: PairData) -> CorpusSize | None:
    pairs, sources, targets, characters = 0, 0, 0, Counter[str]()
    for corpus in config.opened("train"):
        first = pairs
        with progress(f"measuring {corpus.name}", None) as advance:
            for block in corpus.blocks():
                if pairs - first < _ALPHABET_SAMPLE:
                    characters.update(b"".join(block.texts).decode())
                sizes = block.sizes[block.complete]
                pairs, sources, targets = pairs + len(sizes), sources + sizes[:, 0].sum(), targets + sizes[:, 1].sum()
                advance(len(block))
    source, target = (int(size) // _BYTES_IN_TOKEN + pairs for size in (sources, targets))
    return CorpusSize(pairs, source, target, _common(characters)) if pairs else None


def _common(characters: Counter[str]) -> int:
    """Return how many of the most frequent characters it takes to cover `_COVERAGE` of the text."""
    left = _COVERAGE * characters.total()
    for number, (_, count) in enumerate(characters.most_common(), 1):
        if (left := left - count) <= 0:
            return number
    return 0


@dataclass(frozen=True)
class TokenEstimate:
    """This estimate gives the vocabulary's size and the examples' mean lengths. `basis` says where they come from."""

    basis: str
    vocab_size: int
    source_length: float  # This is the mean, in tokens.
    # This is the mean of the field that a step counts. If the data is not pairs, the two lengths are the same.
    target_length: float
    pairs: int | None
    vocabulary: Vocabulary = field(default_factory=NoVocabulary)
    facts: dict[str, Any] = field(default_factory=dict)
    is_extended: bool = False  # This says whether a given vocabulary gains subwords.


def estimate(config: Data) -> TokenEstimate:
    """Estimate from the shards if they exist, else from a sample of the text, else assume the lengths of news.

    No named data set is downloaded.
    """
    given = given_vocabulary(config)
    if not remote.is_url(config.dir) and not (local_folder(config.dir) / manifest.FILE).exists():
        absent = config.not_downloaded()
        if isinstance(config, PairData) and (absent or not config.corpora("train")):
            why = f"{absent[0]} is not downloaded" if absent else "data.train is not set"
            lengths = _NEWS_LENGTH, _NEWS_LENGTH
            size, vocabulary = _size(config, given), given or NoVocabulary()
            return TokenEstimate(f"assumed, as {why}", size, *lengths, None, vocabulary, config.facts())
    preparation = Preparation(config)
    if preparation.is_done():
        record = manifest.Manifest.load(preparation.folder)
        train, vocabulary = record.splits["train"], load_vocabulary(preparation.folder, record.vocab_size)
        target = train.tokens[train.counted] / train.pairs
        source = train.tokens["source"] / train.pairs if "source" in train.tokens else target
        return TokenEstimate(
            "from the shards",
            record.vocab_size,
            source,
            target,
            train.pairs,
            vocabulary,
            record.facts,
            bool(record.added),
        )
    if isinstance(preparation.builder, PairBuilder):
        return _of_pairs(preparation.builder, given)
    return _of_stream(cast(Streamed, config), given)


def _size(config: PairData, given: Vocabulary | None) -> int:
    return len(given) if given else config.vocab_size * (1 if config.vocab_joint else 2)


def _of_pairs(builder: PairBuilder, given: Vocabulary | None) -> TokenEstimate:
    config = builder.config
    pairs = sum(measure.pairs for measure in builder.survey.measures)
    stride = -(-pairs // _SAMPLE)
    sample = [pair for corpus in builder.corpora["train"] for pair in islice(filter(all, corpus), 0, None, stride)]
    sides = [[pair[side].encode() for pair in sample] for side in (0, 1)]
    if given:
        vocabulary = builder.adapted(given, sides)
    else:
        texts = [sides[0] + sides[1]] if config.vocab_joint else sides
        models = [learn(sentences, config.vocab_size, config.vocab_kind) for sentences in texts]
        vocabulary = Vocabulary.of_models(models[0], models[-1])
    examples = config.encode(vocabulary, sides[0], sides[1])
    source, target = (examples[side].lengths.mean() for side in ("source", "target"))
    size = len(vocabulary) if stride == 1 or given else _size(config, given)
    is_extended = bool(given and set(vocabulary.pieces()) - set(given.pieces()))
    basis = "from a sample of the text"
    return TokenEstimate(basis, size, source, target, pairs, vocabulary, config.facts(), is_extended)


def _of_stream(config: Streamed, given: Vocabulary | None) -> TokenEstimate:
    """Estimate from the start of a stream. If the stream is longer than the sample, its size stays unknown."""
    vocabulary, facts = given or config.learn_vocabulary(), config.facts()
    count = tokens = size = 0
    for examples in config.examples("train", vocabulary, facts):
        count, tokens = count + len(examples), tokens + len(examples[config.counted].tokens)
        if (size := size + sum(field.tokens.nbytes for field in examples.fields.values())) > _SAMPLE_BYTES:
            break
    if not count:
        raise InputError(f"data.train holds no {config.unit}.")
    total = count if size <= _SAMPLE_BYTES else None
    return TokenEstimate("from the files", len(vocabulary), tokens / count, tokens / count, total, vocabulary, facts)
