"""The size of a training corpus in tokens, without preparing it."""

from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from polyhead.data_pipeline import manifest
from polyhead.data_pipeline.prepare import Preparation
from polyhead.data_pipeline.settings import DataConfig
from polyhead.data_pipeline.vocab import Vocabulary

_SAMPLE = 50_000  # pairs
_NEWS_LENGTH = 30


@dataclass(frozen=True)
class Estimate:
    basis: str
    vocab_size: int
    source_length: float  # the mean, in tokens
    target_length: float
    pairs: int | None


def estimate(config: DataConfig) -> Estimate:
    """From the shards if they exist, else from a sample of the text, else that of news. Writes nothing."""
    if not config.corpora("train") and not (Path(config.dir).expanduser() / manifest.FILE).exists():
        return Estimate("assumed, as data.train is not set", config.vocab_size, _NEWS_LENGTH, _NEWS_LENGTH, None)
    preparation = Preparation(config)
    if preparation.is_done():
        record = manifest.Manifest.load(preparation.folder)
        train = record.splits["train"]
        source, target = (train.tokens[side] / train.pairs for side in ("source", "target"))
        return Estimate("from the shards", record.vocab_size, source, target, train.pairs)
    corpus = preparation.corpora["train"]
    stride = -(-corpus.pairs // _SAMPLE)
    sample = list(islice(filter(all, corpus), 0, None, stride))
    vocabulary = Vocabulary.learn(chain.from_iterable(sample), config.vocab_size)
    source, target = (sum(map(len, vocabulary.encode(side))) / len(sample) for side in zip(*sample, strict=True))
    vocab_size = len(vocabulary) if stride == 1 else config.vocab_size
    return Estimate("from a sample of the text", vocab_size, source, target, corpus.pairs)
