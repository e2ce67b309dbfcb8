"""The processes of a run, and how they agree."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from polyhead.data_pipeline.errors import Failure, InputError

T = TypeVar("T")

# The others wait here while rank 0 prepares a corpus. A rank that dies is noticed at once, by its closed connection.
_PATIENCE = timedelta(hours=24)


class Ranks:
    """Control messages go over gloo even on GPUs, so that agreeing never waits for a device."""

    def __init__(self) -> None:
        self.rank = int(os.environ.setdefault("RANK", "0"))
        self.size = int(os.environ.setdefault("WORLD_SIZE", "1"))
        local_rank = int(os.environ.setdefault("LOCAL_RANK", "0"))
        self.on_this_host = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
        gpus = torch.cuda.device_count() if os.environ.get("DS_ACCELERATOR") != "cpu" else 0
        self.device = torch.device("cuda", local_rank % gpus) if gpus else torch.device("cpu")
        os.environ["DS_ACCELERATOR"] = self.device.type
        if gpus:
            torch.cuda.set_device(self.device)
        if not dist.is_initialized():
            alone = {"store": dist.HashStore(), "rank": 0, "world_size": 1} if self.size == 1 else {}
            dist.init_process_group("nccl" if gpus else "gloo", **alone)  # type: ignore[arg-type]
        self._control = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.size > 1 else None
        self._gpus = gpus

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def check_devices(self) -> None:
        if 0 < self._gpus < self.on_this_host:
            raise InputError(f"{self.on_this_host} ranks were started on a host with {self._gpus} GPUs.")

    def table(self, row: Sequence[float]) -> torch.Tensor:
        """Every rank's numbers, as [ranks, len(row)]."""
        table = torch.zeros(self.size, len(row), dtype=torch.float64)
        table[self.rank] = torch.tensor(row, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(table, group=self._control)
        return table

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._control)
        return values

    def raise_first(self, failure: Failure | None) -> None:
        """If any rank has a failure, all raise the same one."""
        for found in self.gather(failure):
            if found is not None:
                found.shared = True
                raise found

    def together(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. A failure on any is raised on all, so that none waits and one reports it."""
        result: Any = None
        failure = None
        try:
            result = work()
        except Failure as error:
            failure = error
        self.raise_first(failure)
        return result

    def first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 while the others wait. All get its result, or its failure."""
        result: Any = self.together(lambda: work() if self.is_first else None)
        return self.gather(result)[0]

    def close(self) -> None:
        """Wait for the others first: a launcher kills every rank as soon as one has exited with an error."""
        if self.size > 1:
            dist.barrier(self._control)
        dist.destroy_process_group()
        # This joins gloo's threads. One that is still freeing a tensor when Python exits would abort the process.
        self._control = None
