"""RMSNorm (Zhang and Sennrich, 2019) is layer normalisation without the centring and the bias."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.train.nn.variant import Site, Variant


class RootMeanSquare(nn.Module):
    """This layer applies RMSNorm to `x`, or, given a `branch`, to the residual sum `x + dropout(branch)`."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.epsilon, self.kernels = site.config.norm_epsilon, site.kernels
        self.weight = nn.Parameter(torch.ones(site.config.width))

    def forward(self, x: Tensor, branch: Tensor | None = None, dropout: float = 0.0) -> Tensor:
        if branch is not None:
            x = self.kernels.dropout_add(branch, x, dropout)
        return F.rms_norm(x, [x.shape[-1]], self.weight, self.epsilon)


class RmsNorm(Variant):
    """This variant replaces every layer normalisation by RMSNorm."""

    fixed_shapes = True

    def norm(self, site: Site) -> nn.Module:
        return RootMeanSquare(site)


VARIANT = RmsNorm
