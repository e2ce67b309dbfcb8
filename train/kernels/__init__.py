"""The operations that have a fast form. `reference` defines what each computes; the others must match it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from polyhead.train.kernels import dropout, feed_forward, loss, padded_attention, reference


@dataclass(frozen=True)
class Kernels:
    attend: Callable[..., Tensor]
    dropout_add: Callable[..., Tensor]
    dropout_add_norm: Callable[..., Tensor]
    feed_forward: Callable[..., Tensor]
    smoothed_loss: Callable[..., tuple[Tensor, Tensor]]


PLAIN = Kernels(
    reference.attend, reference.dropout_add, reference.dropout_add_norm, reference.feed_forward, reference.smoothed_loss
)

# Tuned for a CPU. They need no compiler and run on any device, so evaluation uses them everywhere.
PORTABLE = Kernels(
    padded_attention.attend,
    dropout.dropout_add,
    dropout.dropout_add_norm,
    feed_forward.feed_forward,
    loss.smoothed_loss,
)
