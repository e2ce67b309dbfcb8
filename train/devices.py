"""What a device can do: its precisions, its memory and its rate of matrix products."""

import resource
import time
from dataclasses import dataclass

import torch

from polyhead.data_pipeline.errors import InputError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Gpu:
    """From the maker's data sheet."""

    driver_name: str  # a part of the name that the driver reports
    flops: float  # a second, dense, in 16 bits
    bandwidth: float  # bytes a second
    memory: float


GPUS = {
    "h200": Gpu("H200", 989e12, 4.8e12, 141e9),
    "h100": Gpu("H100 80GB HBM3", 989e12, 3.35e12, 80e9),
    "a100": Gpu("A100", 312e12, 2.0e12, 80e9),
    "l40s": Gpu("L40S", 362e12, 0.864e12, 48e9),
    "v100": Gpu("V100-SXM", 125e12, 0.9e12, 32e9),
}


def training_dtype(precision: str, zero_stage: int, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cpu":
        return torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    if zero_stage == 0:
        raise InputError("this GPU has no bf16, and fp16 needs zero.stage 1 or more. Raise it, or set precision=fp32.")
    return torch.float16


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_memory(device: torch.device) -> int:
    """The most that this process has held so far, in bytes: on a GPU, what torch's allocator reserved."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def product_rate(device: torch.device, dtype: torch.dtype, seconds: float = 0.2) -> float:
    """The best FLOP/s that a large matrix product reaches in about that time."""
    size = 8192 if device.type == "cuda" else 1024 if dtype == torch.float32 else 256
    a = torch.randn(size, size, generator=torch.Generator(device).manual_seed(0), device=device).to(dtype)
    out = torch.mm(a, a)
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        synchronize(device)
        start = time.perf_counter()
        torch.mm(a, a, out=out)
        synchronize(device)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def known_gpu(device: torch.device) -> Gpu | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((gpu for gpu in GPUS.values() if gpu.driver_name in name), None)


def peak_rate(device: torch.device, dtype: torch.dtype) -> float:
    """What MFU is a share of: the data sheet's rate for a GPU that we know, and otherwise the measured one."""
    gpu = known_gpu(device)
    return gpu.flops if gpu and dtype != torch.float32 else product_rate(device, dtype)
