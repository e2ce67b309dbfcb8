"""This module computes sinusoidal position encodings, and applies rotary ones."""

from functools import cache

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import Kernels
from polyhead.train.nn.cache import Cache


def table_length(longest: int) -> int:
    """Round `longest` up to a power of two, at least 1,024, so that few tables are ever cached."""
    return max(1024, 1 << (longest - 1).bit_length())


def sinusoids(longest: int, like: Tensor, *, fairseq: bool = False) -> Tensor:
    """Return a table of [at least `longest`, width], with the width, device and dtype of `like`.

    Sines are in the even columns and cosines in the odd ones, as in Vaswani et al., 2017. The table of `fairseq`, which
    M2M-100 and NLLB use, has all sines first, ends at a frequency of exactly 1/10,000, and starts at position 2.
    """
    return _table(table_length(longest), like.shape[-1], like.device, like.dtype, fairseq)


def sinusoids_at(place: Layout | Cache, like: Tensor, *, fairseq: bool = False) -> Tensor:
    """Return the position encodings to add to a layout's tokens, or to the newest token of a cache."""
    if isinstance(place, Cache):
        return sinusoids(place.length + 1, like, fairseq=fairseq)[place.length]
    return sinusoids(place.longest, like, fairseq=fairseq).index_select(0, place.positions)


@cache
def _table(length: int, width: int, device: torch.device, dtype: torch.dtype, fairseq: bool) -> Tensor:
    # The table is not a buffer, which would be stored with the weights. The angles are float64 because bf16 cannot
    # tell 256 from 257; only the finished values are rounded.
    with torch.inference_mode(False):
        frequencies = 10000 ** (-torch.arange(0, width, 2, dtype=torch.float64) / max(1, width - 2 * fairseq))
        angles = (torch.arange(length, dtype=torch.float64)[:, None] + 2 * fairseq) * frequencies
        return torch.stack([angles.sin(), angles.cos()], 1 if fairseq else 2).flatten(1).to(device, dtype)


class Rotation(nn.Module):
    """This module rotates each adjacent pair of columns of [tokens, heads, width] by its position's angle."""

    def __init__(self, base: float, kernels: Kernels) -> None:
        super().__init__()
        self.base, self.kernels = base, kernels

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        return self.kernels.rotate(x, positions, self.base)
