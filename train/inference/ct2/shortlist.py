"""Learn a lexical shortlist: for each source token, the target tokens that its translation is likely to use.

A search then computes the output layer only for the tokens that its batch may need. The tokens are aligned by IBM
Model 1, one chunk of pairs at a time, so memory does not grow with the corpus.
"""

import heapq
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import xxhash

from polyhead.data_pipeline.config import Entry, default_cache
from polyhead.data_pipeline.errors import InputError, first_sentence
from polyhead.data_pipeline.vocab import EOS, Vocabulary
from polyhead.train.storage.model_folder import ModelMetadata

log = logging.getLogger(__name__)

ALWAYS = 500  # This many of the most frequent target tokens are on every list.
_EACH = 25  # Each source token adds itself and at most this many translations.
_MOST_PAIRS, _FEW_PAIRS, _LONGEST = 200_000, 5000, 200  # The last is in tokens.
_CHUNK = 4_000_000  # cells, each of which pairs one token of a source with one token of its target
_ITERATIONS = 4
_LEAST_COUNT = 0.01  # Two tokens that are expected to align less often in a chunk are forgotten.


class Shortlist:
    """A shortlist is learnt from a corpus in the model's languages, which should be the one that it was trained on."""

    def __init__(self, corpus: str | os.PathLike[str], metadata: ModelMetadata, vocabulary: Vocabulary) -> None:
        from polyhead.data_pipeline.readers.corpus import Corpus  # slow to import

        self._vocabulary = vocabulary
        with _reading():
            path = os.path.expanduser(corpus)
            entry = Entry(path=path, source_lang=metadata.source_lang, target_lang=metadata.target_lang)
            self._corpus = Corpus(entry, "train", default_cache())
            self.identity = [self._corpus.fingerprint(), vocabulary.digest]

    def learn(self) -> str:
        """Return the lists as CTranslate2's vocabulary map, with the tokens named by their ids."""
        sources, targets = self._sample()
        size = len(self._vocabulary)
        frequent = np.argsort(-np.bincount(np.concatenate(targets), minlength=size), kind="stable")[:ALWAYS]
        lists = {"": frequent.tolist()} | {str(token): [token] for token in range(size)}
        for token, found in translations(sources, targets, size, _EACH):
            lists[str(token)] += found
        return "".join(f"{key}\t{' '.join(map(str, tokens))}\n" for key, tokens in lists.items())

    def _sample(self) -> tuple[list[list[int]], list[list[int]]]:
        """Return the tokens of the pairs with the lowest hashes, which come from all parts of a large corpus."""
        corpus = self._corpus
        log.info("learning a shortlist from %s", corpus.name)
        with _reading():
            pairs = heapq.nsmallest(
                _MOST_PAIRS, filter(all, corpus), lambda pair: xxhash.xxh3_64_intdigest(repr(pair).encode())
            )
        sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
        if pairs and corpus.languages.look_swapped(sources[:100], targets[:100]):
            raise InputError(f"the sides of {corpus.name} look swapped, and a shortlist needs the model's direction.")
        tokens = zip(self._vocabulary.tokenize(sources), self._vocabulary.tokenize(targets, "target"), strict=True)
        kept = [(source, target) for source, target in tokens if target and max(len(source), len(target)) <= _LONGEST]
        if not kept:
            raise InputError(f"{corpus.name} has no pair of at most {_LONGEST} tokens a side for a shortlist.")
        if len(kept) < _FEW_PAIRS:
            log.warning("a shortlist from only %s pairs may rule out words that the model knows", f"{len(kept):,}")
        return [[*source, EOS] for source, _ in kept], [target for _, target in kept]


def translations(
    sources: Sequence[list[int]], targets: Sequence[list[int]], size: int, most: int
) -> Iterator[tuple[int, list[int]]]:
    """Yield each source token with its `most` likeliest translations, best first. All ids are below `size`."""
    cells = np.cumsum([len(source) * len(target) for source, target in zip(sources, targets, strict=True)])
    bounds = [0, *np.flatnonzero(np.diff(cells // _CHUNK)) + 1, len(cells)]
    entries: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0)
    for start, stop in pairwise(bounds):
        new_entries, new_counts = _expected_links(sources[start:stop], targets[start:stop], size)
        entries, places = np.unique(np.concatenate([entries, new_entries]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, new_counts]))
    given, chosen = np.divmod(entries[np.lexsort((-counts, entries // size))], size)
    tokens, starts = np.unique(given, return_index=True)
    for token, found in zip(tokens.tolist(), np.split(chosen, starts[1:]), strict=False):
        yield token, found[:most].tolist()


def _expected_links(sources: Sequence[list[int]], targets: Sequence[list[int]], size: int) -> tuple[np.ndarray, ...]:
    """Return pairs of tokens as `source * size + target`, and how often IBM Model 1 expects each to be aligned."""
    pairs = list(zip(sources, targets, strict=True))
    keys = np.concatenate([np.add.outer(target, np.multiply(source, size)).ravel() for source, target in pairs])
    choices = np.repeat([*map(len, sources)], [*map(len, targets)])
    word = np.repeat(np.arange(len(choices)), choices)  # The cells of one target token share a number.
    entries, entry = np.unique(keys, return_inverse=True)
    given, probability = entries // size, np.ones(len(entries))
    for _ in range(_ITERATIONS):
        scores = probability[entry]
        counts = np.bincount(entry, scores / np.bincount(word, scores)[word])
        probability = counts / np.bincount(given, counts)[given]
    return entries[counts >= _LEAST_COUNT], counts[counts >= _LEAST_COUNT]


@contextmanager
def _reading() -> Iterator[None]:
    """Report a reader's refusal as the reason that no shortlist can be learnt."""
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot learn a shortlist: {first_sentence(error)}") from None
