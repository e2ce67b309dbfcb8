"""This module prefills the KV cache from a whole prompt in one forward pass."""

from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.attention import SelfAttention
from polyhead.train.nn.blocks import Block
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.stack import Stack


def can_prefill(layers: nn.Module) -> bool:
    """Return whether the stack consists of default blocks with default self-attention.

    The decoding state of other layers cannot be read off a forward pass, so they take a prompt token by token.
    """
    return type(layers) is Stack and all(
        type(layer) is Block and type(layer.self_attention) is SelfAttention for layer in layers
    )


def prefill(layers: nn.Module, x: Tensor, layout: Layout, cache: Cache) -> Tensor:
    """Return the stack's output for one sequence, and put its keys and values into the empty `cache`."""
    mixers = [module for module in layers.modules() if isinstance(module, SelfAttention)]
    projected: list[Tensor] = []
    hooks = [mixer.query_key_value.register_forward_hook(lambda *call: projected.append(call[2])) for mixer in mixers]
    try:
        x = layers(x, layout)
    finally:
        for hook in hooks:
            hook.remove()
    for depth, (mixer, columns) in enumerate(zip(mixers, projected, strict=True)):
        _, keys, values = columns.split([mixer.queries, mixer.keys, mixer.values], 1)
        for name, rows in (("keys", mixer._placed(keys, layout, mixer.on_keys)), ("values", mixer._by_head(values))):
            for row in rows.split(1):
                cache.state(depth, "self").append(name, row, mixer.window)
    cache.length = len(x)
    return x
