"""Define what a check is, and what it is given."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from polyhead.train.config import Config
from polyhead.train.devices import training_dtype
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.doctor.report import Finding

K = TypeVar("K", bound=Hashable)


class Context:
    """Gives a check this rank's config and device, a way to reach the other ranks, and a place for its cleanup."""

    def __init__(self, config: Config, ranks: Ranks, store: dist.Store, cleanup: ExitStack) -> None:
        self.config, self.ranks, self.device, self.cleanup = config, ranks, ranks.device, cleanup
        self._store, self._exchanges = store, count()

    @property
    def dtype(self) -> torch.dtype:
        return training_dtype(self.config.precision, self.config.zero.stage, self.device)

    def all_gather(self, value: Any = None) -> list[Any]:
        """Wait for a JSON value from each rank.

        The values go through the store, so this works while a collective of an earlier check still hangs.
        """
        number = next(self._exchanges)
        self._store.set(f"{number}/{self.ranks.rank}", json.dumps(value))
        return [json.loads(text) for text in self._store.multi_get([f"{number}/{r}" for r in range(self.ranks.size)])]


@dataclass(frozen=True)
class Check:
    """A check measures something on every rank, and judges all the measurements on rank 0."""

    name: str
    measure: Callable[[Context], Any]  # returns a JSON value
    judge: Callable[[dict[int, Any], Callable[[list[int]], str]], Iterable[Finding]]  # also gets a namer of ranks
    advice: str  # what to do if `measure` raises an error or hangs
    together: bool = False  # whether its ranks wait for each other, so that none can finish without the rest
    needs: tuple[str, ...] = ()  # the checks that must have run to their end on all ranks


def alike(values: Mapping[int, K]) -> dict[K, list[int]]:
    """Return the ranks that have each value."""
    groups = defaultdict(list)
    for rank, value in values.items():
        groups[value].append(rank)
    return dict(groups)


def spans(ranks: list[int]) -> str:
    """Name any number of ranks briefly, as in "ranks 0-7, 9"."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"rank{'s' * (len(ranks) > 1)} {listed}"
