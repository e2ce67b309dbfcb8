"""This module implements layer normalisation and builds a model's norms."""

import torch
from torch import Tensor, nn

from polyhead.train.nn.variant import Site


class Norm(nn.Module):
    """This layer normalises `x`, or, given a `branch`, the residual sum `x + dropout(branch)`."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        width, self.epsilon, self.kernels = site.config.width, site.config.norm_epsilon, site.kernels
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, branch: Tensor | None = None, dropout: float = 0.0) -> Tensor:
        if branch is None:
            return self.kernels.norm(x, self.weight, self.bias, self.epsilon)
        return self.kernels.dropout_add_norm(branch, x, self.weight, self.bias, dropout, self.epsilon)


def norm(site: Site) -> nn.Module:
    """Build the norm for this site, or a variant's replacement."""
    return site.part("norm", Norm)


def final_norm(site: Site) -> nn.Module:
    """Build the norm that follows a pre-norm stack. Post-norm blocks have normalised their output already."""
    return norm(site) if site.config.norm == "pre" else nn.Identity()
