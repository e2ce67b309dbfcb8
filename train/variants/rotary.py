"""This variant implements rotary position embeddings (RoPE; Su et al., 2021).

Each pair of a query's or key's columns is rotated by an angle that grows with the position, so their dot product
depends on the positions only through their distance.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import Site, Variant

if TYPE_CHECKING:  # The default model has this variant, and reading its config must not wait for torch.
    from torch import nn


class Rotary(Variant):
    """This variant rotates the queries and keys of self-attention. `base` sets the range of the frequencies."""

    fixed_shapes = True

    base: Annotated[float, Field(gt=1)] = 10000.0

    def check(self, config: ModelConfig) -> None:
        if (width := config.head_widths[0]) % 2:
            raise ValueError(f"it rotates pairs of columns, and a head's keys have {width}. Change model.key_width")
        if "relative_positions" in config.variants:
            raise ValueError("relative_positions tells attention the same distances. Choose one")

    def on_queries(self, site: Site) -> nn.Module | None:
        from polyhead.train.nn.positions import Rotation

        return None if site.kind == "cross" else Rotation(self.base, site.kernels)

    on_keys = on_queries


VARIANT = Rotary
