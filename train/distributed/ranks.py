"""Set up a job's process group, and provide the collectives with which its ranks agree on values and on failures."""

import json
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.train.devices import host_id, training_device
from polyhead.train.distributed import network
from polyhead.train.distributed.watchdog import Watchdog, wait_for_ranks

T = TypeVar("T")
log = logging.getLogger(__name__)

_RENDEZVOUS_TIMEOUT = timedelta(minutes=15)
_CONNECT_SECONDS = 60  # for gloo's connections once all ranks have met; each rank adds half a second
# The other ranks wait in a collective while rank 0 prepares a corpus. It is the watchdog that notices a hang.
_CONTROL_TIMEOUT = timedelta(hours=24)


class Ranks:
    """Represents this process among the ranks of a job: its rank, its device and its collectives.

    Creating it joins the process group that `RANK` and `WORLD_SIZE` describe, and starts the watchdog. `size` is the
    world size. `on_this_host` and `on_these_cores` count the ranks, this one included, that share its memory and its
    CPU cores. `store` is the key-value store at which the ranks met.

    Every rank must call the collectives in the same order. They go over gloo even on GPUs, so they never wait for a
    device.
    """

    def __init__(self) -> None:
        self.rank = int(os.environ.setdefault("RANK", "0"))
        self.size = int(os.environ.setdefault("WORLD_SIZE", "1"))
        self.device, self._device_problem = training_device(int(os.environ.setdefault("LOCAL_RANK", "0")))
        os.environ["DS_ACCELERATOR"] = self.device.type
        if on_gpu := self.device.type == "cuda":
            os.environ["LOCAL_RANK"] = str(self.device.index)  # srun may show each task its own GPU alone

        self.store, (names, addresses, have_gpus) = self._rendezvous()
        self.watchdog = Watchdog(self.store.clone(), self.rank, list(names))  # type: ignore[attr-defined]
        if any(have_gpus) and not on_gpu and not self._device_problem:
            other = self.watchdog.name([have_gpus.index(True)])
            self._device_problem = f"it would train on a CPU, and {other} on a GPU. Check its torch and its driver."
        if interface := network.interface(addresses, self.rank):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)

        machine, cores = host_id(), os.sched_getaffinity(0)
        gpu = str(torch.cuda.get_device_properties(self.device).uuid) if on_gpu else None
        with self._connecting():
            if not dist.is_initialized():
                backend = "nccl" if all(have_gpus) else "gloo"
                dist.init_process_group(backend, store=self.store, rank=self.rank, world_size=self.size)
            self._control = dist.new_group(backend="gloo", timeout=_CONTROL_TIMEOUT) if self.size > 1 else None
            machines, all_cores, self._gpus = zip(*self._gather((machine, cores, gpu)), strict=True)
        neighbours = [rank for rank, other in enumerate(machines) if other == machine]
        self.on_this_host = len(neighbours)
        self.on_these_cores = sum(not cores.isdisjoint(all_cores[rank]) for rank in neighbours)
        if on_gpu and self.is_rank_zero and len({self._gpus[rank] for rank in neighbours}) > torch.cuda.device_count():
            log.warning(
                "the ranks of a host cannot see each other's GPUs, so NCCL may fail with `invalid device ordinal` or "
                "be slow. Ask Slurm for them with --gres=gpu:N, and without --gpus-per-task or --gpu-bind."
            )

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def check_devices(self) -> None:
        """Raise `InputError` if this rank was meant to have a GPU and has none that works, or shares it."""
        if self._device_problem:
            raise InputError(self._device_problem)
        gpu = self._gpus[self.rank]
        if gpu and (sharing := self._gpus.count(gpu)) > 1:
            raise InputError(f"{sharing} ranks were started on one GPU. Start one rank for each GPU.")

    def all_gather(self, row: Sequence[float]) -> torch.Tensor:
        """All-gather a row of numbers from each rank into a float64 tensor of shape [ranks, len(row)]."""
        return self.start_all_gather(row)()

    def start_all_gather(self, row: Sequence[float]) -> Callable[[], torch.Tensor]:
        """Start `all_gather` in the background, and return a function that waits for its result."""
        self.watchdog.exchanges += 1
        table = torch.zeros(self.size, len(row), dtype=torch.float64)
        table[self.rank] = torch.tensor(row, dtype=torch.float64)
        work = dist.all_reduce(table, group=self._control, async_op=True) if self.size > 1 else None

        def result() -> torch.Tensor:
            if work is not None:
                wait_for_ranks(work)
            return table

        return result

    def all_gather_object(self, value: T) -> list[T]:
        """All-gather one Python object from each rank into a list, in rank order."""
        self.watchdog.exchanges += 1
        return self._gather(value)

    def raise_on_all_ranks(self, failure: Failure | None) -> None:
        """If any rank passes a failure, raise that of the lowest such rank on all of them."""
        for rank, found in enumerate(self.all_gather_object(failure)):
            if found is not None:
                found.shared = True
                if rank > 0:
                    found.args = (f"{self.watchdog.name([rank])}: {found}",)
                raise found

    def on_all_ranks(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. A failure on any is raised on all, so that none waits and one reports it."""
        result: Any = None
        failure = None
        try:
            result = work()
        except Failure as error:
            failure = error
        self.raise_on_all_ranks(failure)
        return result

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 while the others wait. All get its result, or its failure."""
        results: list[Any] = [self.on_all_ranks(lambda: work() if self.is_rank_zero else None)]
        if self.size > 1:
            dist.broadcast_object_list(results, 0, self._control, torch.device("cpu"))
        return results[0]

    # These members were released under the following names, which users' tasks may call.
    table, gather, raise_first = all_gather, all_gather_object, raise_on_all_ranks
    is_first, first, together = is_rank_zero, on_rank_zero, on_all_ranks

    def close(self) -> None:
        """Leave the process group once all ranks are ready to.

        The ranks wait for each other because a launcher kills them all as soon as one has exited with an error.
        """
        self.all_gather([0])
        self.watchdog.close()
        self.all_gather([0])  # rank 0's store must outlive every rank's watchdog
        dist.destroy_process_group()
        # This joins gloo's threads. One that is still freeing a tensor when Python exits would abort the process.
        self._control = None

    def _rendezvous(self) -> tuple[dist.Store, Iterator[tuple[Any, ...]]]:
        """Meet all ranks at the key-value store at `MASTER_ADDR`, or make a local store for a single rank.

        Return the store, and the ranks' host names, their addresses toward the master, and whether each has a GPU.
        """
        master = os.environ.get("MASTER_ADDR", "")
        try:
            store: dist.Store = dist.HashStore()
            if self.size > 1:
                store = next(dist.rendezvous("env://", timeout=_RENDEZVOUS_TIMEOUT))[0]
                # torchrun keeps its store when it restarts the ranks, so each start needs keys of its own.
                store = dist.PrefixStore(f"start-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
            Watchdog.register(store, self.rank)
            address = network.address_toward(master) if self.size > 1 else None
            store.set(f"host/{self.rank}", json.dumps([socket.gethostname(), address, self.device.type == "cuda"]))
            hosts = store.multi_get([f"host/{rank}" for rank in range(self.size)])  # this waits for every key
        except (RuntimeError, ValueError) as error:
            place, cause = f"{master}:{os.environ.get('MASTER_PORT')}", str(error).partition("\n")[0]
            raise Failure(f"rank {self.rank} of {self.size} failed to rendezvous at {place}: {cause}") from None
        return store, zip(*map(json.loads, hosts), strict=True)

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        """End the job with a message if gloo fails to connect the ranks, or takes too long.

        gloo would wait as long for a connection as for a collective, which is a day.
        """

        def give_up(cause: str) -> None:
            interface = os.environ.get("GLOO_SOCKET_IFNAME", "the address of its host's name")
            self.watchdog.end_job(
                1,
                f"{self.watchdog.name([self.rank])} cannot connect to the other ranks over {interface}: {cause}. Set "
                "GLOO_SOCKET_IFNAME to an interface that all hosts share, on which no firewall blocks their ports.",
            )

        seconds = _CONNECT_SECONDS + self.size / 2
        seconds *= 1 if self.is_rank_zero else 1.5  # so that rank 0 alone speaks if all ranks wait
        timer = threading.Timer(seconds, give_up, [f"no answer in {seconds:.0f} s"])
        timer.daemon = True
        timer.start()
        try:
            yield
        except RuntimeError as error:
            give_up(str(error).partition("\n")[0].rstrip("."))
        finally:
            timer.cancel()

    def _gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._control)
        return values
