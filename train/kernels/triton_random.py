"""This module draws the seeds for the Triton kernels' dropout."""

import torch
from torch import Tensor


def draw_seed(device: torch.device, p: float) -> Tensor | None:
    """Return a seed on the device, or None if there is no dropout.

    It comes from torch's generator, so activation checkpointing repeats it and a CUDA graph's replay draws a new one.
    """
    return torch.randint(1 << 62, (1,), device=device) if p > 0 else None
