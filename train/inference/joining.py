"""This module joins the translations of a line's sentences into those of the line, adding up their scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from polyhead.train.inference.lines import Translation

Join = Callable[[list[str]], str]  # This makes a line's text of its sentences' texts.


class _Chain(NamedTuple):
    """A chain is one choice of translations so far. It shares its earlier links, so extending it copies no text."""

    score: float
    last: Translation
    earlier: "_Chain | None"


def best_joined(lists: Sequence[Sequence[Translation]], count: int, join: Join) -> list[Translation]:
    """Return the `count` best ways to take one translation from each sentence's list, best first."""
    first, *others = (sorted(some, key=lambda translation: -translation.score) for some in lists)
    chains = [_Chain(translation.score, translation, None) for translation in first[:count]]
    for following in others:
        # The i-th chain with the j-th translation cannot beat the other i * j pairs that are at least as good in both.
        pairs = [
            _Chain(chain.score + translation.score, translation, chain)
            for rank, chain in enumerate(chains, 1)
            for translation in following[: count // rank]
        ]
        chains = sorted(pairs, key=lambda chain: -chain.score)[:count]
    return [_joined(_links(chain), join) for chain in chains]


def samples_joined(lists: Sequence[Sequence[Translation]], join: Join) -> list[Translation]:
    """Join each sentence's n-th sample into the line's n-th sample."""
    return [_joined(parts, join) for parts in zip(*lists, strict=False)]


def _links(chain: _Chain | None) -> list[Translation]:
    parts = []
    while chain:
        parts.append(chain.last)
        chain = chain.earlier
    return parts[::-1]


def _joined(parts: Sequence[Translation], join: Join) -> Translation:
    text = join([part.text for part in parts])
    log_probability = score = 0.0
    for part in parts:  # `sum` rounds differently from Python 3.12 on, and could undo the order of the chains.
        log_probability, score = log_probability + part.log_probability, score + part.score
    return Translation(text, log_probability, score)
