"""The next step's work, as all ranks agree on it in one small exchange."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.errors import Failure
from polyhead.train.ranks import Ranks


@dataclass(frozen=True)
class Work:
    batches: list[Batch]  # this rank's; the other fields are the same on all ranks
    tokens: int
    flops: float
    waited: float  # seconds that the slowest loader held the step up
    seconds: float  # rank 0's clock, which is the only one that decides anything
    stop: bool


@dataclass(frozen=True)
class Feed:
    steps: Iterator[list[Batch]]
    idle: Batch
    ranks: Ranks

    def next(self, seconds: float, stop: bool, failure: Failure | None = None) -> Work:
        """A `failure` of one rank, or of its loader, is raised on all."""
        start, batches = time.perf_counter(), []
        try:
            batches = next(self.steps)
        except Failure as error:
            failure = error
        waited = time.perf_counter() - start
        tokens, flops = sum(batch.count for batch in batches), sum(batch.flops for batch in batches)
        table = self.ranks.table([tokens, flops, seconds, waited, len(batches), stop, failure is not None])
        waited, most, stops, failures = table[:, 3:].amax(0).tolist()
        if failures:
            self.ranks.raise_first(failure)
        # ZeRO stages 2 and 3 communicate in every pass, so all ranks make the same number of them.
        batches += [self.idle] * (int(most) - len(batches))
        return Work(batches, int(table[:, 0].sum()), float(table[:, 1].sum()), waited, float(table[0, 2]), bool(stops))
