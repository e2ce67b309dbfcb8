"""Signs that the two sides of a corpus do not belong together. They only ever lead to a warning."""

import numpy as np

from polyhead.data_pipeline.corpus import Block
from polyhead.data_pipeline.languages import Languages

_WINDOW, _FEWEST, _FURTHEST = 200, 20, 20  # pairs
_WINDOWS_TRIED = 4  # of a block's doubtful ones
_QUESTION_MARKS = tuple(mark.encode() for mark in "?？؟")


def suspicion(block: Block, languages: Languages) -> str | None:
    """Translations are about as long as their sources, and a question's translation is a question."""
    lengths = np.log1p(block.sizes)
    if found := _shift(block, lengths):
        start, lag = found
        return (
            f"{block.part}: the sides look shifted from about pair {block.first + start + 1:,} on. Each source fits "
            f"the target {abs(lag)} line{'s' * (abs(lag) > 1)} {'below' if lag > 0 else 'above'} better than its own."
        )
    if block.first:
        return None
    some = range(0, len(block), len(block) // 100 + 1)
    if languages.look_swapped(*map(list, zip(*map(block.pair, some), strict=True))):
        return f"{block.part}: the sides look swapped. The source reads as {languages.target}, not {languages.source}."
    lengths = lengths[block.complete]
    if len(lengths) >= _WINDOW and lengths.std(0).min() > 0.15 and _correlation(*lengths.T) < 0.15:
        return f"{block.part}: the sides look misaligned or shifted. The lengths of sources and targets are unrelated."
    return None


def _shift(block: Block, lengths: np.ndarray) -> tuple[int, int] | None:
    """Where, and by how many lines. Differences between neighbours count, which a sorted corpus does not mislead."""
    size = min(_WINDOW, len(block))
    if size < _FEWEST:
        return None
    starts = np.unique(np.minimum(np.arange(0, len(block), size), len(block) - size))
    steps = np.diff(lengths[starts[:, None] + np.arange(size)], axis=1)
    doubtful = starts[_correlation(steps[..., 0], steps[..., 1]) < 0.3]
    convincing = min(0.9, max(0.55, 5 / np.sqrt(size)))
    lags = range(-min(_FURTHEST, size // 10), min(_FURTHEST, size // 10) + 1)
    for start in np.unique([*doubtful[:2], *doubtful[:: len(doubtful) // _WINDOWS_TRIED + 1]]).astype(int):
        texts = block.texts[2 * start : 2 * (start + size)]
        questions = np.array([text.endswith(_QUESTION_MARKS) for text in texts], float).reshape(-1, 2)
        for signal in [lengths[start : start + size], *[questions] * int(questions.sum(0).min() >= 10)]:
            source, target = np.diff(signal, axis=0).T
            fits = _correlation(source, np.stack([np.roll(target, -lag) for lag in lags]))
            if fits.max() > max(convincing, fits[lags.index(0)] + 0.4):
                return int(start), lags[int(fits.argmax())]
    return None


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis; 0 where either is constant."""
    first, second = (values - values.mean(-1, keepdims=True) for values in (first, second))
    return (first * second).sum(-1) / (np.sqrt((first**2).sum(-1) * (second**2).sum(-1)) + 1e-9)
