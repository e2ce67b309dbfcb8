"""The processes of a run, and how they agree."""

import os
import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.train import host
from polyhead.train.watchdog import Watchdog

T = TypeVar("T")

_MEETING = timedelta(minutes=15)
_PATIENCE = timedelta(hours=24)  # the others wait here while rank 0 prepares a corpus; the watchdog notices a hang


class Ranks:
    """Control messages go over gloo even on GPUs, so that agreeing never waits for a device."""

    def __init__(self) -> None:
        self.rank = int(os.environ.setdefault("RANK", "0"))
        self.size = int(os.environ.setdefault("WORLD_SIZE", "1"))
        gpus = torch.cuda.device_count() if os.environ.get("DS_ACCELERATOR") != "cpu" else 0
        local_rank = int(os.environ.setdefault("LOCAL_RANK", "0"))
        self.device = torch.device("cuda", local_rank % gpus) if gpus else torch.device("cpu")
        os.environ["DS_ACCELERATOR"] = self.device.type
        if gpus:
            os.environ["LOCAL_RANK"] = str(self.device.index)  # srun may show each task its own GPU alone
            torch.cuda.set_device(self.device)

        store = self._meet()
        if not dist.is_initialized():
            dist.init_process_group("nccl" if gpus else "gloo", store=store, rank=self.rank, world_size=self.size)
        self._control = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.size > 1 else None
        pulses = store.clone()  # type: ignore[attr-defined]
        Watchdog.enrol(pulses, self.rank)
        machine, cores = host.identity(), os.sched_getaffinity(0)
        gpu = str(torch.cuda.get_device_properties(self.device).uuid) if gpus else None
        names, machines, all_cores, self._gpus = zip(
            *self._gather((socket.gethostname(), machine, cores, gpu)), strict=True
        )
        neighbours = [theirs for other, theirs in zip(machines, all_cores, strict=True) if other == machine]
        self.on_this_host = len(neighbours)
        self.on_these_cores = sum(not cores.isdisjoint(theirs) for theirs in neighbours)
        self.watchdog = Watchdog(pulses, self.rank, list(names))

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def check_devices(self) -> None:
        gpu = self._gpus[self.rank]
        if gpu and (sharing := self._gpus.count(gpu)) > 1:
            raise InputError(f"{sharing} ranks were started on one GPU. Start one rank for each GPU.")

    def table(self, row: Sequence[float]) -> torch.Tensor:
        """Every rank's numbers, as [ranks, len(row)]."""
        self.watchdog.exchanges += 1
        table = torch.zeros(self.size, len(row), dtype=torch.float64)
        table[self.rank] = torch.tensor(row, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(table, group=self._control)
        return table

    def gather(self, value: T) -> list[T]:
        self.watchdog.exchanges += 1
        return self._gather(value)

    def raise_first(self, failure: Failure | None) -> None:
        """If any rank has a failure, all raise the same one."""
        for rank, found in enumerate(self.gather(failure)):
            if found is not None:
                found.shared = True
                if rank > 0:
                    found.args = (f"{self.watchdog.name([rank])}: {found}",)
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
        results: list[Any] = [self.together(lambda: work() if self.is_first else None)]
        if self.size > 1:
            dist.broadcast_object_list(results, 0, self._control, torch.device("cpu"))
        return results[0]

    def close(self) -> None:
        """Wait for the others first: a launcher kills every rank as soon as one has exited with an error."""
        self.table([0])
        self.watchdog.close()
        self.table([0])  # rank 0's store outlives every watchdog
        dist.destroy_process_group()
        # This joins gloo's threads. One that is still freeing a tensor when Python exits would abort the process.
        self._control = None

    def _meet(self) -> dist.Store:
        if self.size == 1:
            return dist.HashStore()
        try:
            store = next(dist.rendezvous("env://", timeout=_MEETING))[0]
        except (RuntimeError, ValueError) as error:
            place = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
            cause = str(error).partition("\n")[0]
            raise Failure(f"rank {self.rank} of {self.size} could not meet the others at {place}: {cause}") from None
        # torchrun keeps its store when it restarts the ranks.
        return dist.PrefixStore(f"start-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)

    def _gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._control)
        return values
