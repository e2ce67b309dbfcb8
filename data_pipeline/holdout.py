"""A validation set for a corpus that came without one."""

from collections import Counter

import numpy as np

from polyhead.data_pipeline.corpus import Block
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.reading import Pair
from polyhead.data_pipeline.partitions import hashes

_MOST, _ONE_IN = 1000, 20  # pairs
_COMMON = 20  # pairs; a source that has more, such as "Yes.", would stand for too much


class HoldOut:
    """Collects the pairs of the sources with the lowest hashes, whatever their order in the corpus."""

    def __init__(self) -> None:
        self._lowest: dict[int, Counter[tuple[str, Pair]]] = {}
        self._bound, self._pairs = (1 << 64) - 1, 0

    def add(self, block: Block, prefix: str) -> None:
        keys = hashes(block.sources)
        self._pairs += int(block.complete.sum())
        for index in np.flatnonzero((keys <= self._bound) & block.complete).tolist():
            if len(pairs := self._lowest.setdefault(int(keys[index]), Counter())) < _MOST:
                pairs[prefix, block.pair(index)] += 1
        if len(self._lowest) > 4 * _MOST:
            self._lowest = {key: self._lowest[key] for key in sorted(self._lowest)[: 2 * _MOST]}
            self._bound = max(self._lowest)

    def choose(self, clean: bool, taken: set[bytes]) -> list[tuple[str, Pair]]:
        """Every pair of each chosen source, with its prefix. Sources in `taken` are another split's."""
        groups = [(next(iter(pairs))[1], pairs) for _, pairs in sorted(self._lowest.items())]
        groups = [group for group in groups if group[0][0].encode() not in taken]
        if len(groups) < 2:
            raise InputError("data.train has fewer than two distinct sources, so none can be held out. Set data.valid.")
        fit = [pairs for first, pairs in groups if pairs.total() <= _COMMON and not (clean and first[0] == first[1])]
        chosen: list[tuple[str, Pair]] = []
        room = min(_MOST, max(1, self._pairs // _ONE_IN))
        for pairs in fit or [pairs for _, pairs in groups]:
            if room <= 0:
                break
            chosen += pairs if clean else pairs.elements()
            room -= pairs.total()
        return chosen
