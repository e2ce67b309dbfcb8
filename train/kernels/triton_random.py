"""Seeds for the Triton kernels' dropout."""

import torch
from torch import Tensor


def draw_seed(device: torch.device, p: float) -> Tensor | None:
    """Drawn on the device by torch's generator, so recomputation repeats it and a CUDA graph's replay does not."""
    return torch.randint(1 << 62, (1,), device=device) if p > 0 else None
