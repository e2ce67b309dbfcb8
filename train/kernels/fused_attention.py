"""This kernel runs `scaled_dot_product_attention` on packed sequences, once for each run of equal lengths.

It stores no attention weights and copies no input, which pays off where sequences are long or all of one length. It has
no dropout, since torch's fused kernel has none on a CPU.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from polyhead.data_pipeline.batch import Layout

# From this mean length, weighted by tokens, one call for each sequence costs less than padding and storing weights.
LONG = 96
_MANY = 3  # With this many sequences, all of one length, the kernel is faster however short they are.


def pays(rows: Layout, cols: Layout) -> bool:
    """Return whether this kernel is expected to be faster than padded attention on these layouts."""
    lengths = np.concatenate([rows.lengths, cols.lengths], dtype=np.int64)
    if lengths @ lengths >= LONG * lengths.sum():
        return True
    count = len(rows.lengths)
    return count >= _MANY and all(len(side.positions) == side.longest * count for side in (rows, cols))


def attend(q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, *, causal: bool) -> Tensor:
    starts = np.flatnonzero(np.diff(rows.lengths, prepend=-1) | np.diff(cols.lengths, prepend=-1))
    counts = np.diff(starts, append=len(rows.lengths))

    def runs(x: Tensor, layout: Layout) -> list[Tensor]:
        """Return a view of each run of equal lengths, as [sequences, heads, length, width]."""
        lengths = layout.lengths[starts]
        parts = x.split((counts * lengths).tolist()) if len(starts) > 1 else [x]
        shapes = zip(counts.tolist(), lengths.tolist(), strict=True)
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]

    outs = [
        F.scaled_dot_product_attention(*run, is_causal=causal).transpose(1, 2).flatten(0, 1)
        for run in zip(runs(q, rows), runs(k, cols), runs(v, cols), strict=True)
    ]
    return torch.cat(outs) if len(outs) > 1 else outs[0]
