"""This module defines what a variant of the Transformer is, and finds one by its name.

It does not import torch until a variant is asked for.
"""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from polyhead.data_pipeline.config import Section

if TYPE_CHECKING:
    from torch import nn

    from polyhead.train.kernels import Kernels
    from polyhead.train.nn.config import ModelConfig
    from polyhead.train.nn.scoring import Scoring

_OURS, _ENTRY_POINTS = "polyhead.train.variants", "polyhead.variants"

# These name the methods of `Variant` that build parts. Only the parts in `ADDED` may come from several variants.
ADDED = ("on_queries", "on_keys")
OF_ATTENTION = ("self_attention", "scoring", "window", "heads", "key_value_heads", *ADDED)
PARTS = ("stack", "block", "feed_forward", "norm", *OF_ATTENTION)


@dataclass(frozen=True)
class Site:
    """A site says where in a model a part is being built, and carries the config and kernels to build it with."""

    config: ModelConfig
    kernels: Kernels
    kind: Literal["encoder", "decoder", "cross"]  # a decoder is causal; "cross" is its attention to an encoder
    reads_encoder: bool = False
    recompute: bool = False  # activation checkpointing
    depth: int = 0

    @property
    def layers(self) -> int:
        return self.config.encoder_layers if self.kind == "encoder" else self.config.decoder_layers

    @property
    def heads(self) -> int:
        return self.part("heads", self.config.heads)

    def parts(self, name: str) -> list[Any]:
        """Return what each of the model's variants builds for the part `name` at this site, leaving out None."""
        made = (getattr(variant, name)(self) for variant in self.config.variants.values())
        return [part for part in made if part is not None]

    def part(self, name: str, plain: Any = None) -> Any:
        """Return a variant's part `name`, or else the default `plain`, which is called with this site if callable."""
        found = self.parts(name)
        return found[0] if found else plain(self) if callable(plain) else plain


class Variant(Section):
    """A variant is a change to the Transformer. Its fields are its settings, and its methods build new parts.

    Where a method returns None, the model keeps its default part. Modules take packed tokens, [tokens, width], and a
    `place`: their `Layout`, or in decoding the `State` that holds what came before each hypothesis's newest token.
    """

    # This says whether the shapes of its tensors follow from the number of tokens alone, as a CUDA graph needs.
    fixed_shapes: ClassVar[bool] = False

    def check(self, config: ModelConfig) -> None:
        """Raise a ValueError with the reason if this variant makes no sense in this model."""

    def stack(self, site: Site) -> nn.Module | None:
        """Return a module that replaces all layers of an encoder or a decoder; see `Stack`."""

    def block(self, site: Site) -> nn.Module | None:
        """Return a module that replaces one layer; see `Block`."""

    def self_attention(self, site: Site) -> nn.Module | None:
        """Return a module that replaces self-attention, and maps (x, place) to the shape of x."""

    def feed_forward(self, site: Site) -> nn.Module | None:
        """Return a module that replaces the feed-forward network, and maps x to the shape of x."""

    def norm(self, site: Site) -> nn.Module | None:
        """Return a module that replaces layer normalisation; see `Norm`."""

    def scoring(self, site: Site) -> Scoring | None:
        """Return a `Scoring`, which decides how much a query takes from each key."""

    def window(self, site: Site) -> int | None:
        """Return how many positions away a query can see."""

    def heads(self, site: Site) -> int | None:
        """Return the number of heads of the attention at this site."""

    def key_value_heads(self, site: Site) -> int | None:
        """Return the number of key and value heads. Each serves an equal group of consecutive query heads."""

    def on_queries(self, site: Site) -> nn.Module | None:
        """Return a module that maps (x, positions) to new queries, [tokens, heads, width].

        Several variants may each add one.
        """

    def on_keys(self, site: Site) -> nn.Module | None:
        """Return a module that transforms the keys, as `on_queries` does the queries."""

    @classmethod
    def replaces(cls) -> list[str]:
        """Return the names of the parts that this variant overrides."""
        return [name for name in PARTS if getattr(cls, name) is not getattr(Variant, name)]


def installed() -> list[str]:
    """Return the names of the variants that other packages provide."""
    return sorted(entry_points(group=_ENTRY_POINTS).names)


def find(name: str) -> type[Variant]:
    """Return the variant class with this name.

    A built-in variant is the `VARIANT` of the module of that name, and another package's is an entry point.
    """
    if name in (module.name for module in pkgutil.iter_modules(importlib.import_module(_OURS).__path__)):
        return importlib.import_module(f"{_OURS}.{name}").VARIANT
    for point in entry_points(group=_ENTRY_POINTS, name=name):
        try:
            found = point.load()
        except Exception as error:  # Importing a third-party module can raise anything.
            raise ValueError(f"the variant {name} cannot be loaded from {point.value}: {error!r}") from None
        if not (isinstance(found, type) and issubclass(found, Variant)):
            raise ValueError(f"the variant {name} names {point.value}, which is no subclass of Variant")
        return found
    raise ValueError(f"there is no variant {name}. If it comes from another package, install that package")
