"""Tell translations from mismatched pairs, by a lexicon that is learnt from the noisy corpus itself.

The lexicon is IBM Model 1 over subwords, with the two directions trained to agree (Liang et al., 2006). A logistic
classifier weighs its evidence. That needs no labels: sources with other pairs' targets are known mismatches, and
expectation maximisation finds how many of the corpus's own pairs are like them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polyhead.data_pipeline.examples import Field

LONGEST = 100  # Only this many tokens of each side are compared.
_CELLS = 200_000  # A batch has about this many pairs of a source token and a target token.
_LIKE_LENGTH = 4  # Targets within this many tokens count as equally long.
_UNLIKE_ONE_IN = 3  # One known mismatch in this many has a target of any length, and the others one of like length.
# A lexicon explains any pair that it was learnt from, so each fold of the sample is judged by one from the other folds.
# A small sample gets more folds, to lose less of it.
_FOLDS, _WORK, _BATCHES_IN_FOLD = (2, 6), 80_000, 20
_ITERATIONS = 2
_SMOOTHING = 1.0  # A token's translations start from this many counts, spread as all tokens are.
_UNALIGNED = 0.3  # the prior probability that a token translates nothing
_TENSION = 4.0  # how strongly tokens at the same relative position are preferred (Dyer et al., 2013)
_RIDGE = 1.0


@dataclass(frozen=True)
class _Batch:
    """A batch holds pairs of similar length, padded with -1."""

    rows: np.ndarray  # the pairs' numbers
    sources: np.ndarray
    targets: np.ndarray

    def mismatched(self, other: Self) -> Self:
        """Return these sources with the targets of other rows of `other`, which may be this batch."""
        return type(self)(self.rows, self.sources, other.targets[np.arange(1, len(self.rows) + 1) % len(other.rows)])

    @cached_property
    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        return self.sources >= 0, self.targets >= 0

    def nearness(self) -> np.ndarray:
        """Return how near each source token is to each target token, as [pairs, sources, targets]. Padding is 0."""
        places = [(np.arange(mask.shape[1]) + 0.5) / mask.sum(1, keepdims=True) for mask in self.masks]
        distance = np.abs(places[0].astype(np.float32)[:, :, None] - places[1].astype(np.float32)[:, None, :])
        return np.exp(-_TENSION * distance) * self.real()

    def real(self) -> np.ndarray:
        return self.masks[0][:, :, None] & self.masks[1][:, None, :]


def _batches(sources: Field, targets: Field, most: int) -> Iterator[_Batch]:
    """Group the pairs by their lengths, with at most `most` in a batch. No side may be empty."""
    lengths = [np.minimum(side.lengths, LONGEST) for side in (sources, targets)]
    order, start = np.lexsort((-lengths[0], -(lengths[1] // _LIKE_LENGTH))), 0

    def padded(side: Field, length: np.ndarray, rows: np.ndarray) -> np.ndarray:
        places = np.arange(length[rows].max())
        tokens = side.tokens.take(side.offsets[rows, None] + places, mode="clip")
        return np.where(places < length[rows, None], tokens, -1).astype(np.int32)

    while start < len(order):
        size = max(2, min(most, _CELLS // int(max(length[order[start]] for length in lengths)) ** 2))
        rows = order[start : (start := start + size)]
        yield _Batch(rows, padded(sources, lengths[0], rows), padded(targets, lengths[1], rows))


class _Lexicon:
    """A lexicon counts how often each source token is aligned to each target token. The last id stands for padding."""

    def __init__(self, frequencies: Sequence[np.ndarray]) -> None:
        self._frequencies, self._size = frequencies, len(frequencies[0])
        self._counts = np.zeros(self._size**2, np.float32)
        self._totals = np.zeros((2, self._size))

    def _cells(self, batch: _Batch) -> np.ndarray:
        return (batch.sources % self._size * self._size)[:, :, None] + (batch.targets % self._size)[:, None, :]

    def add(self, batch: _Batch, links: np.ndarray) -> None:
        np.add.at(self._counts, self._cells(batch).ravel(), links.ravel())
        np.add.at(self._totals[0], batch.sources, links.sum(2))
        np.add.at(self._totals[1], batch.targets, links.sum(1))

    def _lifts(self, batch: _Batch) -> Iterator[tuple[int, np.ndarray]]:
        """Yield for each direction its given side's axis, and p(token | given token) / p(token) in every cell."""
        counts = self._counts[self._cells(batch)]
        sides = batch.sources[:, :, None], batch.targets[:, None, :]
        for given in (0, 1):
            usual = self._frequencies[1 - given][sides[1 - given]]
            total = (self._totals[given][sides[given]] + _SMOOTHING).astype(np.float32)
            yield given + 1, (counts / usual + _SMOOTHING) / total

    def links(self, batch: _Batch) -> np.ndarray:
        """Return how probably each two tokens are aligned, in both directions at once."""
        prior = batch.nearness() + 0.3 * batch.real().astype(np.float32)
        both = np.ones((), np.float32)
        for axis, lifts in self._lifts(batch):
            lifts *= prior
            both = both * lifts / (lifts.sum(axis, keepdims=True) + _UNALIGNED * prior.sum(axis, keepdims=True) + 1e-9)
        return both

    def evidence(self, batch: _Batch) -> np.ndarray:
        """Return each pair's features, most of which say how much likelier a side is given the other than alone."""
        sums, priors = [], (batch.real().astype(np.float32), batch.nearness())
        lengths = [mask.sum(1) for mask in batch.masks]
        for axis, lifts in self._lifts(batch):
            for prior in priors:
                mean = (lifts * prior).sum(axis) / (prior.sum(axis) + 1e-9)
                sums.append((np.log(_UNALIGNED + (1 - _UNALIGNED) * mean) * batch.masks[2 - axis]).sum(1))
        is_copied = ((batch.sources[:, :, None] == batch.targets[:, None, :]) & batch.real()).any(1)
        sums.append(-(np.log(self._frequencies[1][batch.targets]) * is_copied).sum(1) / 10)
        root = np.sqrt(lengths[0] + lengths[1])
        ratio = np.log((lengths[1] + 2) / (lengths[0] + 2))
        return np.stack([*sums, *(5 * total / root for total in sums), root, ratio, ratio**2, np.ones_like(root)], 1)


class Aligner:
    """An aligner is fitted to a sample of pairs, and gives the log odds that a pair is a translation and no mismatch.

    The odds are a likelihood ratio, so they do not depend on how noisy the corpus is. `of_sample` has those of the
    sample, which `log_odds` would overrate.
    """

    def __init__(self, sources: Field, targets: Field, vocab_size: int) -> None:
        count = len(sources.lengths)
        frequencies = [np.bincount(side.tokens, minlength=vocab_size + 1) + 1.0 for side in (sources, targets)]
        shares = [(found / found.sum()).astype(np.float32) for found in frequencies]
        folds = int(np.clip(_WORK // count, *_FOLDS))
        batches = list(_batches(sources, targets, count // (_BATCHES_IN_FOLD * folds)))
        own, mismatched, rows, random = [], [], [], np.random.default_rng(0)
        for fold in range(folds):
            self._lexicon = _Lexicon(shares)
            for _ in range(_ITERATIONS):
                earlier, self._lexicon = self._lexicon, _Lexicon(shares)
                for batch in (batch for number, batch in enumerate(batches) if number % folds != fold):
                    self._lexicon.add(batch, earlier.links(batch))
            for number, batch in enumerate(judged := batches[fold::folds]):
                rows.append(batch.rows)
                own.append(self._lexicon.evidence(batch))
                other = judged[random.integers(len(judged))] if number % _UNLIKE_ONE_IN == 0 else batch
                mismatched += [self._lexicon.evidence(batch.mismatched(other))] * (len(other.rows) > 1)
        features = np.concatenate(own)[np.argsort(np.concatenate(rows))]
        self._weights = _fit(features, np.concatenate(mismatched))
        self.of_sample = features @ self._weights

    def log_odds(self, sources: Field, targets: Field) -> np.ndarray:
        """Judge pairs that are not in the sample."""
        found = np.zeros(len(sources.lengths))
        for batch in _batches(sources, targets, len(found)):
            found[batch.rows] = self._lexicon.evidence(batch) @ self._weights
        return found


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _fit(own: np.ndarray, mismatched: np.ndarray) -> np.ndarray:
    """Return the weights of a logistic classifier, from known mismatches and the corpus's pairs, of which some are too.

    Each round takes one step of Newton's method, and labels the corpus's pairs anew.
    """
    features, weights = np.concatenate([own, mismatched]), np.zeros(own.shape[1])
    labels = np.concatenate([np.ones(len(own)), np.zeros(len(mismatched))])
    for turn in range(60):
        prior = np.log(labels.sum() / (1 - labels).sum())
        guessed = sigmoid(features @ weights + prior)
        curvature = (features.T * (guessed * (1 - guessed))) @ features + _RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (labels - guessed) - _RIDGE * weights)
        if turn >= 5:
            labels[: len(own)] = posterior(own @ weights)
    return weights


def posterior(log_odds: np.ndarray) -> np.ndarray:
    """Return each pair's probability of being a translation, after estimating what share of these pairs are."""
    some, prior = log_odds[:: len(log_odds) // 50_000 + 1], 0.0
    for _ in range(30):
        share = np.clip(sigmoid(some + prior).mean(), 0.001, 0.999)
        prior = np.log(share / (1 - share))
    return sigmoid(log_odds + prior)
