"""This module defines a stack, which is the sequence of layers in an encoder or a decoder."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.blocks import block
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.variant import Site


class Stack(nn.ModuleList):
    """A stack applies its blocks in order, with activation checkpointing if the site asks for it."""

    def __init__(self, site: Site, make: Callable[[Site], nn.Module] = block) -> None:
        super().__init__(make(replace(site, depth=depth)) for depth in range(site.layers))
        self.recompute = site.recompute

    def forward(self, x: Tensor, place: Layout | Cache, *encoded: Tensor | Layout) -> Tensor:
        """Process whole sequences given a layout, or each hypothesis's newest token given a KV cache.

        The newest token is added to the cache.
        """
        for depth, layer in enumerate(self):
            x = run(layer, self.recompute, x, place, depth, *encoded)
        if isinstance(place, Cache):
            place.length += 1
        return x


def run(module: nn.Module, recompute: bool, *arguments: Any, recurs: bool = False) -> Tensor:
    """Call `module`, with activation checkpointing if `recompute` is set and it is training.

    `recurs` says that the module runs more than once in a forward pass.
    """
    if not (recompute and module.training):
        return module(*arguments)
    if recurs or not arguments[0].requires_grad:
        # Reentrant checkpointing would yield each call's gradient separately, and ZeRO reduces a gradient only once.
        # After frozen layers it would yield none at all.
        return checkpoint(module, *arguments, use_reentrant=False, determinism_check="none")
    return checkpoint(module, *arguments, use_reentrant=True)


def stack(site: Site) -> nn.Module:
    """Build the stack for this site, or a variant's replacement."""
    return site.part("stack", Stack)


def penalised(loss: Tensor, model: nn.Module, count: int) -> Tensor:
    """Add, in training only, the auxiliary loss of each module that has a `penalty(count)` method.

    `loss` is a sum over `count` terms.
    """
    if not model.training:
        return loss
    return sum((module.penalty(count) for module in model.modules() if hasattr(module, "penalty")), loss)  # type: ignore[operator]
