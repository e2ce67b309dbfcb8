"""This package holds the operations that have a fast implementation.

Start reading at `reference.py`, which defines what each operation computes; the others must match it. `selection.py`
chooses the kernels of a run: the `triton_*` modules on a GPU, and those in `cpu/` on a CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from polyhead.train.kernels import dropout, feed_forward, loss, padded_attention, reference


@dataclass(frozen=True)
class Kernels:
    """This class bundles one implementation of each operation, with the signatures of `reference.py`."""

    attend: Callable[..., Tensor]
    dropout_add: Callable[..., Tensor]
    dropout_add_norm: Callable[..., Tensor]
    feed_forward: Callable[..., Tensor]
    smoothed_loss: Callable[..., tuple[Tensor, Tensor]]
    linear: Callable[..., Tensor] = F.linear
    norm: Callable[..., Tensor] = reference.norm
    rotate: Callable[..., Tensor] = reference.rotate
    products: Callable[..., Tensor] = reference.products


PLAIN = Kernels(
    reference.attend, reference.dropout_add, reference.dropout_add_norm, reference.feed_forward, reference.smoothed_loss
)

# These are tuned for a CPU. They need no compiler and run on any device, so evaluation uses them everywhere.
PORTABLE = Kernels(
    padded_attention.attend,
    dropout.dropout_add,
    dropout.dropout_add_norm,
    feed_forward.feed_forward,
    loss.smoothed_loss,
)
