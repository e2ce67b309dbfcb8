"""A task's `evaluate` receives a `Trial` and returns an `Evaluation`, both of which are defined here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.storage.model_folder import ModelMetadata

T = TypeVar("T")

_BATCHES_HELD = 4


@dataclass(frozen=True)
class Trial:
    """A trial holds the inputs of one evaluation, and helps to divide the split among the ranks and gather results."""

    about: ModelMetadata  # the released name of `metadata`
    data: Dataset
    split: str
    ranks: Ranks
    beam: int
    smoothing: float  # the label smoothing
    final: bool = False  # true for the evaluation after training, false for a periodic one
    max_sentences: int | None = None  # A task that decodes takes no more than this many.

    @property
    def metadata(self) -> ModelMetadata:
        """Return the metadata of the model that is evaluated."""
        return self.about

    def thinned(self, items: Sequence[T]) -> list[T]:
        """Take one item for each sentence of the split, and return those of the evenly spaced ones to decode."""
        count = min(len(items), self.max_sentences or len(items))
        return [items[index * len(items) // count] for index in range(count)]

    def examples(self) -> Examples:
        """Return all examples of the split. Every rank must call this."""
        return self.ranks.on_all_ranks(lambda: Examples.join(list(self.data.splits[self.split])))

    def shares(
        self, tokens: int, draw: Callable[[Examples, np.random.Generator], Examples] | None = None
    ) -> Iterator[Examples]:
        """Yield this rank's share of the split, which is every `ranks.size`-th example, in batches of up to `tokens`.

        `draw` transforms each pack first. Its generator is seeded by the pack's index, so that every evaluation sees
        the same masks or noise.
        """
        held: list[Examples] = []  # only a few batches, since a split of images may not fit in memory
        seen = size = 0
        for number, pack in enumerate(self.data.splits[self.split]):
            pack = draw(pack, np.random.default_rng(number)) if draw else pack
            held.append(pack.take(np.arange((self.ranks.rank - seen) % self.ranks.size, len(pack), self.ranks.size)))
            seen, size = seen + len(pack), size + int(held[-1].sizes.sum())
            if size > _BATCHES_HELD * tokens:
                *whole, rest = Examples.join(held).cut(tokens)
                yield from whole
                held, size = [rest], 0
        yield from Examples.join(held).cut(tokens)

    def total(self, sums: Sequence[float] | np.ndarray) -> list[float]:
        """Return the element-wise sum of `sums` over all ranks."""
        return self.ranks.all_gather([float(value) for value in sums]).sum(0).tolist()

    def in_order(self, mine: Sequence[T]) -> list[T]:
        """All-gather one result for each example of `shares`, and return them in the order of the split."""
        shares = self.ranks.all_gather_object(mine)
        results: list[Any] = [None] * sum(map(len, shares))
        for rank, share in enumerate(shares):
            results[rank :: self.ranks.size] = share
        return results


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds a model's scores on one split, together with its outputs and sample rows to show."""

    scores: dict[str, Any]  # must include "loss"; all are written to results.json
    columns: Sequence[str] = ()  # the headings of `rows`
    rows: Sequence[Sequence[str]] = ()  # the table that `samples` picks from
    outputs: Sequence[str] | None = None  # the lines of SPLIT.hyp
    pages: Callable[[], list[str]] | None = None  # renders attention pages; called only if W&B logs them

    @property
    def figures(self) -> dict[str, float]:
        """Return the float scores under the names that a validation logs, such as `valid/loss`."""
        return figures_of({"valid": self})

    def samples(self, count: int) -> list[list[str]]:
        """Return up to `count` evenly spaced rows, which are the same ones in every evaluation."""
        return [list(row) for row in self.rows[:: max(1, len(self.rows) // count)][:count]]


def figures_of(by_split: Mapping[str, Evaluation]) -> dict[str, float]:
    """Return the float scores of evaluations by split, under names such as `valid/loss` and `valid/en-de/bleu`."""
    named = {f"{split}/{name}": v for split, one in by_split.items() for name, v in flat_scores(one.scores).items()}
    return {name: score for name, score in named.items() if isinstance(score, float)}


def flat_scores(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return a split's scores with those of each direction under names such as `en-de/bleu`."""
    own = {f"{way}/{name}": v for way, some in scores.get("directions", {}).items() for name, v in some.items()}
    return {name: score for name, score in scores.items() if name != "directions"} | own


def perplexity(loss: float) -> float:
    """Return the exponential of a mean loss in nats, capped so that it cannot overflow."""
    return float(np.exp(min(loss, 700)))
