"""This module times our Triton attention against attention by torch's matrix products, and picks the faster.

Triton uses no tensor cores on a GPU older than the A100, while torch's products do. torch's fused
`scaled_dot_product_attention` does not compete: it would pad every sentence to the longest, and on a GPU its backward
pass does not repeat bit for bit, which a resumed run needs.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels.selection import Shapes

_TRIALS = 5
_LAYERS = 6  # This many calls share a batch's layout, and so the cost of planning it.
_MARGIN = 1.25  # torch's attention takes more memory, so it must be this much faster. Noise then decides nothing.
# Only our kernel can be captured in a CUDA graph. This is an estimate of the most that a graph saves for each
# attention layer: the host's time to launch that layer, its norm and a feed-forward network, forward and backward.
_GRAPH_SECONDS = 1e-3


class Times(NamedTuple):
    """These are one rank's seconds for a forward and backward pass, which are infinite for a kernel that failed."""

    triton: float
    torch: float
    graphs: bool  # whether the rank would use CUDA graphs with our kernel


def torch_wins(by_rank: Sequence[Times]) -> bool:
    """Return whether all ranks should use torch's attention. The slowest rank sets the pace, so its times count."""
    ours, theirs = max(times.triton for times in by_rank), max(times.torch for times in by_rank)
    return _MARGIN * theirs + _GRAPH_SECONDS * all(times.graphs for times in by_rank) < ours


def seconds(attend: Any, lengths: np.ndarray, device: torch.device, dtype: torch.dtype, shapes: Shapes) -> float:
    """Return the seconds of a forward and backward pass over sequences of these lengths, at best of a few trials."""
    widths = shapes.key_width, shapes.key_width, shapes.value_width
    wait: Callable[[], None] = (lambda: torch.cuda.synchronize(device)) if device.type == "cuda" else lambda: None
    best = math.inf
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        qkv = [
            torch.randn(int(lengths.sum()), shapes.heads, width, device=device, dtype=dtype, requires_grad=True)
            for width in widths
        ]
        for _ in range(1 + _TRIALS):  # The first may compile.
            layout = Layout.of(lengths).map(lambda tensor: tensor.to(device))
            wait()
            start = time.perf_counter()
            for _ in range(_LAYERS):
                out = attend(*qkv, layout, layout, causal=False, dropout=shapes.attention_dropout)
                torch.autograd.grad(out, qkv, out.detach())
            wait()
            best = min(best, (time.perf_counter() - start) / _LAYERS)
    return best
