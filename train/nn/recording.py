"""This module records attention weights, which the kernels never return."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from polyhead.train.nn.attention import Attention


@contextmanager
def recorded_weights(model: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collect the attention weights of one sequence that passes through the model inside this context.

    Each kind of attention maps to a list of [heads, queries, keys], in the order of the calls.
    """
    found: dict[str, list[Tensor]] = defaultdict(list)
    mixers = [module for module in model.modules() if isinstance(module, Attention)]
    try:
        for mixer in mixers:
            mixer.record = found[mixer.kind].append
        yield found
    finally:
        for mixer in mixers:
            mixer.record = None
