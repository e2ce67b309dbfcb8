"""Write the text that the timed parts train on, and prepare its shards."""

from itertools import islice
from pathlib import Path

import numpy as np

from gpu_parts.setting import BIG, PAIRS, REAL_CORPUS, TEXT, record
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.shards.manifest import Manifest
from polyhead.launch.config import load_config

_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in "aeiou"]


def write() -> int:
    """Copy the first pairs of the user's corpus, so that a large one costs no more time, or else generate as many."""
    TEXT.parent.mkdir()
    for language, lines in zip(("en", "de"), _first_pairs() if REAL_CORPUS else _generated(), strict=True):
        Path(f"{TEXT}.{language}").write_bytes(b"".join(lines))
    return 0


def prepare() -> int:
    config = load_config(BIG)
    Preparation(config.data).run()
    train = Manifest.load(Path(config.data.dir)).splits["train"]
    length = round(train.tokens["target"] / train.pairs, 1)
    record("Corpus", {"Text": REAL_CORPUS or "generated", "Pairs": train.pairs, "Target tokens a sentence": length})
    return 0


def _first_pairs() -> list[list[bytes]]:
    with open(f"{REAL_CORPUS}.en", "rb") as source, open(f"{REAL_CORPUS}.de", "rb") as target:
        return [[*islice(source, PAIRS)], [*islice(target, PAIRS)]]


def _generated() -> list[list[bytes]]:
    """Return both sides of a corpus of invented words, which follow Zipf's law in sentences as long as those of news.

    A sentence has about 30 subwords on average, with a long tail, and the two sides differ in length by a tenth or so.
    """
    random, words = np.random.default_rng(0), PAIRS // 3
    frequencies = 1 / (np.arange(words) + 3)
    lengths, sides = random.gamma(3.5, 7.5, PAIRS), []
    for _ in range(2):
        lexicon = np.array(["".join(random.choice(_SYLLABLES, n)) for n in random.integers(1, 5, words)], object)
        counts = (lengths * random.normal(1, 0.1, PAIRS)).clip(2, 120).astype(int)
        text = random.choice(lexicon, counts.sum(), p=frequencies / frequencies.sum())
        sides.append([f"{' '.join(line)}.\n".encode() for line in np.split(text, counts.cumsum()[:-1])])
    return sides
