"""Score every training pair once, and keep the scores in the cache, so that another threshold needs no new pass."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from polyhead.data_pipeline.atomic import atomic_write, json_digest
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.filtering.alignment import Aligner, posterior
from polyhead.data_pipeline.filtering.wrong_language import LanguageCheck
from polyhead.data_pipeline.progress import progress
from polyhead.data_pipeline.readers.corpus import Corpus, PairBlock
from polyhead.data_pipeline.robustness.normalisation import normalise
from polyhead.data_pipeline.text.languages import primary
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.sentence_pieces import learn

log = logging.getLogger(__name__)

WRONG_LANGUAGE = -1.0  # This is the score of such a pair. Any other's is the probability that it is a translation.
FEWEST_PAIRS = 1000  # Fewer say too little about which words translate which.

_VERSION = 1  # Raise this when the method changes, so that older scores are not used.
_SAMPLE, _SAMPLE_BYTES = 200_000, 12 << 20  # The models learn from at most this many pairs, and this much text.
_VOCABULARY_SAMPLE, _VOCAB_SIZES = 15_000, (1500, 6000)
_READ = 600  # Only this many characters of a side are judged.


def scores_of(corpora: Sequence[Corpus], cache: Path) -> dict[Corpus, np.ndarray]:
    """Return the score of each pair of these corpora, in the order in which they are read.

    The corpora of one pair of languages share their models, and each has its own estimate of how noisy it is. Those
    with too few pairs between them get a warning, and no scores.
    """
    groups, found = defaultdict[tuple[str, ...], list[Corpus]](list), dict[Corpus, np.ndarray]()
    for corpus in corpora:
        groups[tuple(map(primary, corpus.unreversed().direction))].append(corpus)
    for group in groups.values():
        read = [corpus.unreversed() for corpus in group]
        identity = [[corpus.fingerprint(weighted=False), corpus.direction] for corpus in read]
        path = cache / "filter" / f"{json_digest([_VERSION, identity])}.npz"
        if scores := _load(path):
            log.info("using the filter's scores in %s", path)
        elif scores := _score(read):
            _save(path, scores)
        else:
            group[0].reading.warn(f"{group[0].name} is not filtered, as data.filter needs {FEWEST_PAIRS:,} pairs.")
        found.update(zip(group, scores, strict=False))
    return found


def _load(path: Path) -> list[np.ndarray]:
    """Return the scores that were kept, or none if they are missing or fail their checksums."""
    with suppress(Exception), np.load(path, allow_pickle=False) as stored:  # Damage raises errors of many kinds.
        return [stored[f"arr_{number}"] for number in range(int(stored["count"]))]
    return []


def _save(path: Path, scores: list[np.ndarray]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.savez(file, *scores, count=len(scores))
    except OSError as error:
        log.warning("the filter's scores are not kept in %s: %s. data.cache_dir moves them", path, error.strerror)


def _keys(block: PairBlock) -> Iterator[tuple[int, int]]:
    """Yield the index and the hash of each pair that has two sides."""
    for index in np.flatnonzero(block.complete).tolist():
        yield index, xxhash.xxh3_64_intdigest(block.sources[index] + b"\n" + block.targets[index])


def _sample(corpora: Sequence[Corpus]) -> tuple[dict[int, tuple[str, str]], int]:
    """Return the distinct pairs with the lowest hashes, by hash and in that order, and the number of all pairs."""
    chosen: dict[int, tuple[str, str]] = {}
    bound, total = 1 << 64, 0
    for block in (block for corpus in corpora for block in corpus.blocks()):
        total += len(block)
        if new := {key: block.pair(index) for index, key in _keys(block) if key < bound}:
            chosen |= {key: (source[:_READ], target[:_READ]) for key, (source, target) in new.items()}
        if len(chosen) > 1.5 * _SAMPLE:
            bound = sorted(chosen)[_SAMPLE]
            chosen = {key: pair for key, pair in chosen.items() if key < bound}
    keys = sorted(chosen)[:_SAMPLE]
    sizes = np.cumsum([len("".join(chosen[key]).encode()) for key in keys])
    return {key: chosen[key] for key in keys[: np.searchsorted(sizes, _SAMPLE_BYTES)]}, total


class _Judge:
    """A judge holds the models that were learnt from a sample: a vocabulary, two language checks and an aligner."""

    def __init__(self, sample: dict[int, tuple[str, str]], languages: tuple[str, str]) -> None:
        pairs = list(sample.values())
        size = int(np.clip(30 * len(pairs) ** 0.5, *_VOCAB_SIZES))
        model = learn([_folded(text) for pair in pairs[:_VOCABULARY_SAMPLE] for text in pair], size)
        self._vocabulary = Vocabulary.of_models(model, model)
        sides = self._tokenised(pairs)
        self._checks = [LanguageCheck(*side, size, code) for side, code in zip(sides, languages, strict=True)]
        kept, sources, targets = self._in_their_languages(sides)
        self._aligner = Aligner(sources, targets, size) if len(kept) >= FEWEST_PAIRS // 2 else None
        odds = np.full(len(pairs), np.nan)
        odds[kept] = self._aligner.of_sample if self._aligner else np.inf
        self._known = dict(zip(sample, odds.tolist(), strict=True))

    def _tokenised(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[list[str], Field]]:
        sides = ([pair[side][:_READ] for pair in pairs] for side in (0, 1))
        return [(texts, self._vocabulary.tokenize_field([*map(_folded, texts)])) for texts in sides]

    def _in_their_languages(self, sides: list[tuple[list[str], Field]]) -> tuple[np.ndarray, Field, Field]:
        """Return the numbers of the pairs whose sides are both in their languages, and their tokens."""
        foreign = [check.foreign(*side) for check, side in zip(self._checks, sides, strict=True)]
        kept = np.flatnonzero(~(foreign[0] | foreign[1]))
        examples = Examples({"source": sides[0][1], "target": sides[1][1]}).take(kept)
        return kept, examples["source"], examples["target"]

    def log_odds(self, block: PairBlock) -> np.ndarray:
        """Return each pair's log odds. They are NaN if it is in the wrong language, and 0 if a side is empty."""
        odds, new = np.zeros(len(block)), []
        for index, key in _keys(block):
            odds[index] = self._known.get(key, np.nan)
            new += [index] * (key not in self._known)
        if new:
            kept, sources, targets = self._in_their_languages(self._tokenised([*map(block.pair, new)]))
            odds[np.array(new)[kept]] = self._aligner.log_odds(sources, targets) if self._aligner else np.inf
        return odds


def _folded(text: str) -> bytes:
    return (normalise(text).casefold().strip() or ".").encode()


def _score(corpora: Sequence[Corpus]) -> list[np.ndarray]:
    sample, total = _sample(corpora)
    if len(sample) < FEWEST_PAIRS:
        return []
    log.info("learning the filter from %s pairs", f"{len(sample):,}")
    judge, found = _Judge(sample, corpora[0].direction), []
    with progress("filtering", total) as advance:
        for corpus in corpora:
            blocks = []
            for block in corpus.blocks():
                blocks.append(judge.log_odds(block).astype(np.float32))
                advance(len(block))
            odds = np.concatenate(blocks)
            scores, judged = np.full(len(odds), WRONG_LANGUAGE, np.float16), ~np.isnan(odds)
            scores[judged] = posterior(odds[judged]) if judged.any() else ()
            found.append(scores)
    return found
