"""Describe the GPUs and the software. The number of GPUs decides which other parts there are."""

import os
import platform
from importlib.metadata import distributions
from pathlib import Path

import torch

from gpu_parts.setting import REHEARSAL, record
from polyhead.data_pipeline.errors import Failure
from polyhead.train.devices import training_device


def describe() -> int:
    installed = {package.name: package.version for package in reversed([*distributions()])}
    versions = {name: installed.get(name, "missing") for name in ("polyhead", "triton", "deepspeed")}
    host = {"CPU cores": len(os.sched_getaffinity(0)), "Python": platform.python_version()}
    record("Machine", {**host, "torch": str(torch.__version__), **versions})
    device, problem = training_device(0)
    # If this host has a GPU that torch cannot use, a rehearsal would only hide that.
    if problem or (device.type == "cpu" and not REHEARSAL and Path("/dev/nvidiactl").exists()):
        raise Failure(problem or f"torch {torch.__version__} sees no GPU here. To rehearse, set DS_ACCELERATOR=cpu.")
    for number in range(torch.cuda.device_count() if device.type == "cuda" else 0):
        gpu = torch.cuda.get_device_properties(number)
        facts = {"Compute capability": f"{gpu.major}.{gpu.minor}", "GB": round(gpu.total_memory / 1e9)}
        record("GPUs", {"Number": number, "Name": gpu.name, **facts})
    return 0
