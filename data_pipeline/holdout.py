"""A validation set for a corpus that came without one."""

from polyhead.data_pipeline.corpus import Corpus, Pair
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.partitions import text_hash

_MOST = 1000
_ONE_IN = 20


def hold_out(corpus: Corpus) -> list[Pair]:
    """One pair for each of the sources with the lowest hashes. The caller drops every pair with such a source."""
    enough = _MOST * _ONE_IN  # distinct sources, past which the held-out set grows no more
    lowest: dict[int, Pair] = {}
    bound = 1 << 64
    for source, target in corpus:
        if source and target and (key := text_hash(source)) < bound:
            lowest.setdefault(key, (source, target))
            if len(lowest) == 2 * enough:
                lowest = dict(sorted(lowest.items())[:enough])
                bound = max(lowest)
    if len(lowest) < 2:
        raise InputError("data.train has only one distinct source, so none can be held out. Set data.valid.")
    return [lowest[key] for key in sorted(lowest)[: min(_MOST, max(1, len(lowest) // _ONE_IN))]]
