"""Dividing a CPU's cores among batches."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_WORKERS = 4  # each holds a batch in memory, and all share Python's lock between operations


def side_by_side(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """A decoding step's operations are small, so cores gain more from a batch each than from sharing every one."""
    threads = torch.get_num_threads()
    workers = next(n for n in range(min(threads, len(jobs) or 1, _MOST_WORKERS), 0, -1) if threads % n <= threads // 8)
    if workers == 1:
        return [work(job) for job in jobs]

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call adopts the process's number, and would undo the next line
        torch.set_num_threads(threads // workers)

    try:
        with ThreadPoolExecutor(workers, initializer=take_share) as pool:
            return list(pool.map(work, jobs))
    finally:
        torch.set_num_threads(threads)  # for threads that start later
