"""This variant computes dot-product attention without the factor 1/√d."""

from torch import Tensor, nn

from polyhead.train.nn.variant import Site, Variant


class Enlarge(nn.Module):
    """This module multiplies the queries by √d, which cancels the kernels' division by it."""

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        return x * x.shape[2] ** 0.5


class Unscaled(Variant):
    """This variant removes the scaling from every attention."""

    fixed_shapes = True

    def on_queries(self, site: Site) -> nn.Module:
        return Enlarge()


VARIANT = Unscaled
