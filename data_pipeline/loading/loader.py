"""Turn a position in the training order into one rank's micro-batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.order import Mixture, Order, Streams
from polyhead.data_pipeline.shards.manifest import Split
from polyhead.data_pipeline.shards.reader import SplitReader

_STEPS_AHEAD = 3


def packs_in_step(split: Split, batch_tokens: int) -> int:
    """Return the number of packs that hold, on average, `batch_tokens` target tokens."""
    tokens = sum(pool.quota * pool.target_tokens / pool.packs for pool in split.pools) or split.tokens[split.counted]
    return max(1, round(batch_tokens * (sum(pool.quota for pool in split.pools) or split.packs) / tokens))


@dataclass(frozen=True)
class Loader:
    """The loader reads one rank's share of each training step, and collates it into micro-batches.

    A step is `step_packs` consecutive positions of the order, whatever the number of ranks. Each rank takes an equal
    stretch of them, and two ranks divide the pack on their border by examples. So ranks are evenly loaded even when a
    step has few packs for each, or fewer packs than there are ranks.
    """

    packs: SplitReader
    order: Order | Mixture | Streams
    step_packs: int
    micro_batch_tokens: int
    collate: Callable[[Examples], Batch]
    rank: int = 0
    ranks: int = 1
    fetch: Callable[..., Iterator[Examples]] = map  # A remote store passes a `map` that reads packs concurrently.
    # `draw` applies random transforms, such as masking, to a pack, given its position. It sees the whole pack, so the
    # result does not depend on the number of ranks.
    draw: Callable[[Examples, int], Examples] = lambda pack, position: pack
    # `rewrite` does the same before it, but takes all of a step's packs and positions, so that it can work in parallel.
    rewrite: Callable[[Iterable[Examples], Sequence[int]], Iterable[Examples]] = lambda packs, positions: packs

    def share(self, position: int) -> Examples:
        """Return this rank's examples in the step that starts at `position`. There may be none."""
        start, stop = self.rank * self.step_packs, (self.rank + 1) * self.step_packs  # The unit is 1/ranks of a pack.
        parts = []
        indices = range(start // self.ranks, -(-stop // self.ranks))
        packs = self.fetch(self.packs.__getitem__, [self.order[position + index] for index in indices])
        rewritten = self.rewrite(packs, [position + index for index in indices])
        for index, pack in zip(indices, rewritten, strict=True):
            pack = self.draw(pack, position + index)
            first, last = (min(max(edge - index * self.ranks, 0), self.ranks) for edge in (start, stop))
            parts.append(pack.between(first * len(pack) // self.ranks, last * len(pack) // self.ranks))
        return Examples.join(parts)

    def micro_batches(self, position: int) -> list[Batch]:
        return [self.collate(part) for part in self.share(position).cut_evenly(self.micro_batch_tokens)]

    def steps(self, position: int) -> Iterator[list[Batch]]:
        """Yield the micro-batches of every step from `position` on. A thread prefetches a few steps."""
        with ThreadPoolExecutor(1, "loader") as pool:
            futures = (pool.submit(self.micro_batches, start) for start in count(position, self.step_packs))
            ahead = deque(next(futures) for _ in range(_STEPS_AHEAD))
            for future in futures:
                ahead.append(future)
                yield ahead.popleft().result()
