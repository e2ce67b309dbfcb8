"""This module arranges packed sequences as dense tiles of queries by keys.

Tiles serve the kinds of attention that have no kernel of their own, such as windowed or additive attention.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels.padded_attention import group_by_length


@dataclass(frozen=True)
class Tile:
    """A tile describes a batch of equally shaped blocks of the attention matrix, by their mask and distances."""

    hidden: Tensor | None  # [count, 1, queries, keys] or what broadcasts to it: true where a query cannot see
    distances: Tensor  # [queries, keys]: a key's position minus the query's

    def apply(self, attend: "Attend", q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return attend(q, k, v, self)


# This maps (q, k, v, tile) to the outputs. The tensors are [count, heads, queries or keys, width].
Attend = Callable[[Tensor, Tensor, Tensor, Tile], Tensor]


class Tiling:
    """A tiling gathers packed tokens into tiles, runs attention on each tile, and packs the outputs again."""

    def __init__(self, tiles: list[Tile], queries: list[np.ndarray], keys: list[np.ndarray], back: np.ndarray) -> None:
        """Store the tiles and the indices that move tokens into and out of them.

        For each tile, `queries` and `keys` hold token indices, [count, queries] and [count, keys]. `back` gives each
        token's index among the queries of all tiles.
        """
        self._tiles, self._shapes = tiles, [[side.shape for side in sides] for sides in (queries, keys)]
        indices = (*(np.concatenate([side.ravel() for side in sides]) for sides in (queries, keys)), back)
        *self._indices, self._back = (torch.from_numpy(index).to(tiles[0].distances.device) for index in indices)

    def apply(self, attend: Attend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Run `attend` on every tile. The inputs and the result are [tokens, heads, width]."""
        parts = zip(self._cut(q, 0), self._cut(k, 1), self._cut(v, 1), self._tiles, strict=True)
        return torch.cat([attend(*part).transpose(1, 2).flatten(0, 1) for part in parts]).index_select(0, self._back)

    def _cut(self, x: Tensor, side: int) -> list[Tensor]:
        shapes = self._shapes[side]
        parts = x.index_select(0, self._indices[side]).split([count * length for count, length in shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


def whole(queries: int, keys: int, causal: bool, window: int | None, device: torch.device, first: int = 0) -> Tile:
    """Return the tile for sequences without padding, whose first query is at the position of key `first`."""
    distances = torch.arange(keys, device=device) - torch.arange(first, first + queries, device=device)[:, None]
    hidden = distances > 0 if causal else None
    if window is not None:
        hidden = distances.abs() > window if hidden is None else hidden | (distances < -window)
    return Tile(hidden, distances)


def tiling(rows: Layout, cols: Layout, causal: bool, window: int | None) -> Tiling:
    """Return the tiling for these layouts. It is cached on `rows`, so that all layers share it."""
    key = ("tiles", None if cols is rows else cols, causal, window)
    if key not in rows.plans:
        rows.plans[key] = _by_length(rows, cols, causal) if window is None else _band(rows, causal, window)
    return rows.plans[key]


def _by_length(rows: Layout, cols: Layout, causal: bool) -> Tiling:
    """Tile each sequence whole, padded within a group of similar lengths."""
    device, groups = rows.offsets.device, group_by_length(np.maximum(rows.lengths, cols.lengths))
    (queries, real_queries), (keys, real) = (_padded(layout.lengths, groups) for layout in (rows, cols))
    tiles = []
    for some, seen in zip(queries, real, strict=True):
        tile = whole(some.shape[1], seen.shape[1], causal, None, device)
        tiles.append(tile if causal else Tile(torch.from_numpy(~seen[:, None, None]).to(device), tile.distances))
    tokens, used = (np.concatenate([part.ravel() for part in parts]) for parts in (queries, real_queries))
    return Tiling(tiles, queries, keys, np.flatnonzero(used)[np.argsort(tokens[used])])


def _padded(lengths: np.ndarray, groups: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each group's token indices, [sequences, longest], and masks that are true at real tokens."""
    starts, tokens, real = np.cumsum(lengths) - lengths, [], []
    for members in groups:
        places, ends = np.arange(lengths[members].max()), lengths[members, None]
        tokens.append(starts[members, None] + np.minimum(places, ends - 1))
        real.append(places < ends)
    return tokens, real


def band_keys(window: int, causal: bool) -> int:
    """Return how many keys windowed attention scores for each query, the masked ones included."""
    return _band_queries(window) + window * (1 if causal else 2)


def _band_queries(window: int) -> int:
    """Return the number of queries in a tile. Fewer make the products too small, and more waste scores."""
    return min(max(window, 16), 64)


def _band(layout: Layout, causal: bool, window: int) -> Tiling:
    """Tile runs of consecutive tokens with the keys in their window, so that the cost is linear in the length."""
    device, total, size = layout.offsets.device, int(layout.lengths.sum()), _band_queries(window)
    starts = np.arange(0, total, size)[:, None]
    queries, keys = starts + np.arange(size), starts - window + np.arange(band_keys(window, causal))
    # Positions beyond the ends count as one more sequence, so that every query sees a key.
    owners = np.append(np.repeat(np.arange(len(layout.lengths)), layout.lengths), -1)
    query_owners, key_owners = (torch.from_numpy(owners[at.clip(-1, total)]).to(device) for at in (queries, keys))
    tile = whole(size, keys.shape[1], causal, window, device, window)
    assert tile.hidden is not None
    tile = Tile(tile.hidden | (query_owners[:, None, :, None] != key_owners[:, None, None]), tile.distances)
    return Tiling([tile], [queries.clip(0, total - 1)], [keys.clip(0, total - 1)], np.arange(total))
