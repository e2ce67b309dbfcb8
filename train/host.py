"""Process-wide settings that training's speed depends on."""

import ctypes
import os
import platform
from pathlib import Path

import psutil
import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def identity() -> str:
    """The same for all processes that share this machine's memory. Host names of containers need not be."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if boot.exists() else platform.node()


def tune(device: torch.device, ranks_on_cores: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        # Threads that outnumber the cores spin against each other.
        cores = min(len(os.sched_getaffinity(0)), max(torch.get_num_threads(), ranks_on_cores))
        torch.set_num_threads(max(1, cores // ranks_on_cores))
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default every large tensor is a fresh mapping, whose pages the kernel must fault in and zero each step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def release_memory() -> None:
    """Give back what `tune` has the allocator keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def available_memory() -> int:
    """Bytes that this process can still take, within the limits of its container or Slurm job."""
    available = int(psutil.virtual_memory().available)
    root = Path("/sys/fs/cgroup")
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                limit = root / controllers / folder / ("memory.limit_in_bytes" if controllers else "memory.max")
                if limit.exists() and (text := limit.read_text().strip()).isdecimal():
                    available = min(available, int(text) - psutil.Process().memory_info().rss)
    return available
