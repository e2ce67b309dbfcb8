"""Reading out attention weights, which the kernels never return."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from polyhead.train.kernels import Kernels
from polyhead.train.nn.attention import CrossAttention, SelfAttention


@contextmanager
def recorded_weights(model: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """While one sequence passes, collect its [heads, queries, keys] by kind, in the order of the calls.

    Attending to the rows of an identity matrix gives the weights, whatever the kernel does to arrive at them.
    """
    found: dict[str, list[Tensor]] = defaultdict(list)

    def attend(kernels: Kernels, kind: str, q: Tensor, k: Tensor, v: Tensor, *layouts: Any, **options: Any) -> Tensor:
        identity = torch.eye(len(v), dtype=v.dtype, device=v.device)[:, None].repeat(1, v.shape[1], 1)
        found[kind].append(kernels.attend(q, k, identity, *layouts, **options).transpose(0, 1))
        return kernels.attend(q, k, v, *layouts, **options)

    mixers = {m: m.kernels for m in model.modules() if isinstance(m, SelfAttention | CrossAttention)}
    try:
        for mixer, kernels in mixers.items():
            kind = "cross" if isinstance(mixer, CrossAttention) else "decoder" if mixer.causal else "encoder"
            mixer.kernels = replace(kernels, attend=partial(attend, kernels, kind))
        yield found
    finally:
        for mixer, kernels in mixers.items():
            mixer.kernels = kernels
