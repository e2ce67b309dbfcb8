"""This module moves a search's small tensors between the host and the device, with as few waits as possible.

The host waits for all of a GPU's queued work whenever it reads a result. It also waits when it copies pageable memory
to the GPU, which indexing with a list, an array or a host tensor does unseen, as does `x[indices] = number`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def upload(values: Tensor | np.ndarray | Sequence[int], device: torch.device) -> Tensor:
    """Return the values on the device. To a GPU they go through pinned memory, so that the host does not wait."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(*tensors: Tensor) -> list[np.ndarray]:
    """Return scores and token ids as arrays, after one wait for the device. On a CPU they share the tensors' memory.

    The ids travel as floats, which are exact below 2^24.
    """
    if tensors[0].is_cpu:
        return [tensor.numpy() for tensor in tensors]
    parts = torch.cat([tensor.flatten() for tensor in tensors]).cpu().split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).to(tensor.dtype).numpy() for part, tensor in zip(parts, tensors, strict=True)]
