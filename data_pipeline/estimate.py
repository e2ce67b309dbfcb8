"""The size of a training corpus in tokens, without preparing it."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from polyhead.data_pipeline import manifest, remote, vocab
from polyhead.data_pipeline.corpus import not_downloaded
from polyhead.data_pipeline.dataset import local_folder
from polyhead.data_pipeline.learning import learn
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
    """From the shards if they exist, else from a sample of the text, else that of news. Fetches no named data set."""
    given = Vocabulary.find(Path(config.vocabulary).expanduser()) if config.vocabulary else None
    size = len(given) if given else config.vocab_size * (1 if config.vocab_joint else 2)
    if not remote.is_url(config.dir) and not (local_folder(config.dir) / manifest.FILE).exists():
        absent = not_downloaded(config)
        if absent or not config.corpora("train"):
            why = f"{absent[0]} is not downloaded" if absent else "data.train is not set"
            return Estimate(f"assumed, as {why}", size, _NEWS_LENGTH, _NEWS_LENGTH, None)
    preparation = Preparation(config)
    if preparation.is_done():
        record = manifest.Manifest.load(preparation.folder)
        train = record.splits["train"]
        source, target = (train.tokens[side] / train.pairs for side in vocab.SIDES)
        return Estimate("from the shards", record.vocab_size, source, target, train.pairs)

    pairs = sum(measure.pairs for measure in preparation.survey.measures)
    stride = -(-pairs // _SAMPLE)
    sample = [pair for corpus in preparation.corpora["train"] for pair in islice(filter(all, corpus), 0, None, stride)]
    sides = [[pair[side].encode() for pair in sample] for side in (0, 1)]
    if not (vocabulary := given):
        texts = [sides[0] + sides[1]] if config.vocab_joint else sides
        models = [learn(sentences, config.vocab_size, config.vocab_kind) for sentences in texts]
        vocabulary = Vocabulary.of_models(models[0], models[-1])
    source, target = (vocabulary.encode_field(*side).lengths.mean() for side in zip(sides, vocab.SIDES, strict=True))
    return Estimate("from a sample of the text", len(vocabulary) if stride == 1 else size, source, target, pairs)
