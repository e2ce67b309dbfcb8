"""A fresh translation model's output bias starts at the target pieces' frequencies, so it need not learn them."""

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.shards import SplitReader

_PACKS = 1000  # that are counted, evenly spread over the corpus
_UNSEEN = 0.1  # added to each count


def log_frequencies(packs: SplitReader, vocab_size: int) -> Tensor:
    """Centred on zero, which changes no probability and suits 16 bits."""
    counted = packs.fetch(packs.__getitem__, range(0, len(packs), -(-len(packs) // _PACKS)))
    tokens = np.concatenate([pack["target"].tokens for pack in counted])
    logs = np.log(np.bincount(tokens, minlength=vocab_size) + _UNSEEN)
    return torch.from_numpy(logs - logs.mean()).float()
