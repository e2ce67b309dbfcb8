"""Find, measure and tune the hardware: a device's precision, memory and FLOP/s, and the host's threads and memory."""

import ctypes
import logging
import os
import platform
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from polyhead.data_pipeline.errors import InputError

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
BF16_FROM_WIDTH = 512  # On a CPU that has bf16, `precision=auto` takes it for a model of at least this width.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # parameters of glibc's `mallopt`, from malloc.h
INSTALL_ADVICE = (
    "Install a build for the GPUs with `TORCH_BUILD=default make install`, "
    "or with TORCH_BUILD=cu126 for a V100 or older, or for a driver before 580."
)


@dataclass(frozen=True)
class Gpu:
    """Describes a kind of GPU by the figures of its maker's data sheet."""

    driver_name: str  # a part of the name that the driver reports
    flops: float  # dense 16-bit FLOP/s
    bandwidth: float  # memory bandwidth in bytes per second
    memory: float  # bytes


GPUS = {
    "h200": Gpu("H200", 989e12, 4.8e12, 141e9),
    "h100": Gpu("H100 80GB HBM3", 989e12, 3.35e12, 80e9),
    "a100": Gpu("A100", 312e12, 2.0e12, 80e9),
    "l40s": Gpu("L40S", 362e12, 0.864e12, 48e9),
    "v100": Gpu("V100-SXM", 125e12, 0.9e12, 32e9),
    "t4": Gpu("Tesla T4", 65e12, 0.3e12, 16e9),
}


def training_dtype(precision: str, zero_stage: int, device: torch.device) -> torch.dtype:
    """Return the dtype for a `precision` setting.

    `auto` is bf16 on a GPU that has it, fp16 on a Volta or Turing GPU, and fp32 on an older one. It is fp32 on a CPU,
    unless `setup.with_cpu_precision` has settled it before.
    """
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cpu":
        return torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    if torch.cuda.get_device_capability(device) < (7, 0):  # it has no tensor cores, and DeepSpeed refuses fp16 on it
        return torch.float32
    if zero_stage == 0:
        raise InputError("this GPU has no bf16, and fp16 needs zero.stage 1 or more. Raise it, or set precision=fp32.")
    return torch.float16


def cpu_has_bf16() -> bool:
    """Return whether this CPU has instructions that multiply in bf16. Every CPU with AMX has those of AVX-512 too."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_memory(device: torch.device) -> int:
    """Return this process's peak memory so far in bytes: on a GPU what torch's allocator reserved, else its RSS."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def matmul_flops_per_second(
    device: torch.device, dtype: torch.dtype, products: Callable[..., torch.Tensor], seconds: float = 0.2
) -> float:
    """Measure the best FLOP/s that the kernel `products` reaches on a large matrix, in about `seconds`."""
    is_native = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has_bf16())
    size = 8192 if device.type == "cuda" else 1024 if is_native else 256
    a = torch.randn(1, size, size, generator=torch.Generator(device).manual_seed(0), device=device).to(dtype)
    products(a, a)
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        synchronize(device)
        start = time.perf_counter()
        products(a, a)
        synchronize(device)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def known_gpu(device: torch.device) -> Gpu | None:
    """Return the device's entry in `GPUS`, or None if it has none."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((gpu for gpu in GPUS.values() if gpu.driver_name in name), None)


def peak_flops_per_second(device: torch.device, dtype: torch.dtype, products: Callable[..., torch.Tensor]) -> float:
    """Return the peak FLOP/s that MFU is a share of: the data sheet's for a known GPU in 16 bits, else as measured."""
    gpu = known_gpu(device)
    return gpu.flops if gpu and dtype != torch.float32 else matmul_flops_per_second(device, dtype, products)


def host_id() -> str:
    """Return an id that all processes on this machine share, even in containers with different host names."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if boot.exists() else platform.node()


def tune_host(device: torch.device, ranks_on_cores: int) -> None:
    """Divide the CPU threads among the ranks that share these cores, and on a CPU have malloc keep freed memory."""
    if "OMP_NUM_THREADS" not in os.environ:
        # Threads that outnumber the cores spin against each other.
        cores = min(len(os.sched_getaffinity(0)), max(torch.get_num_threads(), ranks_on_cores))
        torch.set_num_threads(max(1, cores // ranks_on_cores))
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default every large tensor is a fresh mapping, whose pages the kernel must fault in and zero each step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def release_host_memory() -> None:
    """Give the system back the freed memory that `tune_host` has malloc keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def available_host_memory() -> int:
    """Return the bytes that this process can still allocate, within the limits of its container or Slurm job."""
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


def find_device(name: str | None) -> torch.device:
    """Return the named device, after checking that it works. With no name, return a GPU if there is one."""
    if name is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if problem := _try_gpu(torch.device("cuda")):
            raise InputError(f"{problem} To do without the GPU, choose the device cpu.")
        return torch.device("cuda")
    try:
        probe = torch.ones(1, device=name)
        probe.item()  # this fails on the `meta` device, which holds no data
    except (RuntimeError, AssertionError, ImportError) as error:
        if "no kernel image" in str(error):
            raise InputError(_gpu_failure(error)) from None
        raise InputError(f"this machine has no device {name}. Try cpu, or cuda where there is a GPU.") from None
    return probe.device


def training_device(local_rank: int) -> tuple[torch.device, str | None]:
    """Select a rank's device, and return it with the reason, if there is one, why the rank must not train on it.

    A rank that has a GPU and cannot use it gets the CPU, so that it can still meet the others and tell them.
    """
    cpu, wanted = torch.device("cpu"), os.environ.get("DS_ACCELERATOR")
    if wanted == "cpu":
        return cpu, None
    if gpus := torch.cuda.device_count():
        device = torch.device("cuda", local_rank % gpus)
        if not (problem := _try_gpu(device)):
            torch.cuda.set_device(device)
            return device, None
    else:
        is_cpu_build = not (torch.version.cuda or torch.version.hip)
        cause = (
            f"torch {torch.__version__} is a CPU build. {INSTALL_ADVICE}"
            if is_cpu_build
            else "torch finds none. Check that nvidia-smi lists them there, inside the container if there is one."
        )
        if not (giver := "Slurm" if _has_gpus_from_slurm() else "DS_ACCELERATOR" if wanted == "cuda" else None):
            if is_cpu_build and local_rank == 0 and Path("/dev/nvidia0").exists():
                log.warning("this machine has a GPU, but %s", cause)
            return cpu, None
        problem = f"{giver} gave this job GPUs, but {cause}"
    return cpu, f"{problem} To use the CPUs instead, set DS_ACCELERATOR=cpu."


def _has_gpus_from_slurm() -> bool:
    """Return whether Slurm has allocated GPUs here. DeepSpeed sets CUDA_VISIBLE_DEVICES on CPUs too."""
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    return bool(listed) or os.environ.get("SLURM_GPUS_ON_NODE", "0") not in ("", "0")


def _try_gpu(device: torch.device) -> str | None:
    """Run one kernel on a GPU, and return why it failed, if it did: an old driver, say, or a build for other GPUs."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return _gpu_failure(error)
    return None


def _gpu_failure(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    advice = f" {INSTALL_ADVICE}" if "kernel image" in cause or "driver" in cause else ""
    return f"torch {torch.__version__} cannot use the GPU: {cause}.{advice}"
