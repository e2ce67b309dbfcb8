"""This module measures a stack's FLOPs and activation memory per token.

It observes two short forward passes instead of using a formula, so the result holds for any variant.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.kernels import PORTABLE
from polyhead.train.nn.attention import Attention, CrossAttention
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.stack import stack
from polyhead.train.nn.variant import Site

# A matrix product copies its weight whole, so a stack with a larger weight than this is probed on the `meta` device.
# That needs no memory, but takes a second to start and misses a little of what attention stores.
LARGEST_REAL_MATRIX = 2**25


@dataclass
class Probe:
    """A probe records what a stack computes and stores for one token."""

    attentions: list[Attention]  # one entry for each call of an attention module
    products: float = 0  # multiply-adds with the elements of weight matrices
    encoded_products: float = 0  # the same for each token of the encoder that it reads
    stored: float = 0  # the number of activation values saved for the backward pass

    def flops(self, lengths: np.ndarray, encoded: np.ndarray | None = None) -> float:
        """Return the matrix-product FLOPs of a forward and a backward pass over sequences of these lengths.

        `encoded` holds the sources' lengths, for a stack that reads an encoder.
        """
        n = np.asarray(lengths, np.float64)
        source = np.zeros_like(n) if encoded is None else np.asarray(encoded, np.float64)

        @cache
        def query_key_pairs(kind: str, window: int | None) -> float:
            """Count the pairs of a query and a key that it can see."""
            reach = n - 1 if window is None else np.minimum(n - 1, window)
            earlier = reach * n - reach * (reach + 1) / 2
            return (n * source if kind == "cross" else n + earlier * (1 if kind == "decoder" else 2)).sum()

        mixing = sum((a.queries + a.outputs) * query_key_pairs(a.kind, a.window) for a in self.attentions)
        return float(6 * (self.products * n.sum() + self.encoded_products * source.sum() + mixing))


_PROBES: dict[tuple[str, str, bool], Probe] = {}


def probe(config: ModelConfig, kind: Literal["encoder", "decoder"], reads_encoder: bool = False) -> Probe:
    """Return the probe of this model's encoder or decoder. It is measured once and then cached."""
    key = config.model_dump_json(), kind, reads_encoder
    if key not in _PROBES:
        site = Site(config, PORTABLE, kind, reads_encoder)
        with torch.inference_mode(False), torch.enable_grad():
            _PROBES[key] = _probe(site) if site.layers else Probe([])
    return _PROBES[key]


def _probe(site: Site) -> Probe:
    with torch.device("meta"):
        layers = stack(site).eval()  # dropout would draw from the run's generator
    if max(p.numel() for p in layers.parameters()) <= LARGEST_REAL_MATRIX:
        zero = torch.zeros(())  # all weights are views of it, so a deep model takes no memory
        layers.load_state_dict({name: zero.expand(p.shape) for name, p in layers.state_dict().items()}, assign=True)
    of_encoder = {module.key_value for module in layers.modules() if isinstance(module, CrossAttention)}
    found = Probe([])

    def count(module: nn.Module, arguments: tuple[Any, ...]) -> None:
        if isinstance(module, Attention):
            found.attentions.append(module)
        if elements := sum(p.numel() for p in module.parameters(recurse=False) if p.ndim > 1):
            products = elements * arguments[0].shape[:-1].numel()
            found.encoded_products += products * (module in of_encoder)
            found.products += products * (module not in of_encoder)

    of_two = _stored(layers, site, 2)
    for module in layers.modules():
        module.register_forward_pre_hook(count)
    found.stored = of_two - _stored(layers, site, 1)
    return found


def _stored(layers: nn.Module, site: Site, tokens: int) -> float:
    """Return the number of values that autograd saves in a pass over `tokens` sequences of one token each."""
    kept: list[Tensor] = []
    device = next(layers.parameters()).device
    x = torch.zeros(tokens, site.config.width, device=device, requires_grad=True)
    layout = Layout.of([1] * tokens).map(lambda t: t.to(device))
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: x):
        layers(x, layout, *((x, layout) if site.reads_encoder else ()))
    return sum(storage.nbytes() for storage in {t.untyped_storage() for t in kept}) / x.itemsize
