"""This module turns token embeddings into the input of a stack."""

import logging

import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.initialisation import random_table
from polyhead.train.nn.norm import norm
from polyhead.train.nn.positions import sinusoids_at
from polyhead.train.nn.variant import Site

log = logging.getLogger(__name__)


class Inputs(nn.Module):
    """The input layer scales the embeddings, adds positions, and applies a norm and dropout, as the config says.

    The embedding table itself belongs to the model.
    """

    def __init__(self, site: Site) -> None:
        super().__init__()
        config = self.config = site.config
        self.kernels, self._warned = site.kernels, False
        if config.positions == "learned":
            self.positions = random_table(config.max_positions, config.width)
        self.norm = norm(site) if config.embedding_norm else None

    def forward(self, x: Tensor, place: Layout | Cache) -> Tensor:
        config = self.config
        scale = config.width**0.5 if config.scale_embeddings else 1.0
        if config.positions == "none":
            x = x * scale
        elif config.positions == "learned":
            x = torch.add(self._learned(place), x, alpha=scale)
        else:
            x = torch.add(sinusoids_at(place, x, fairseq=config.positions == "sinusoidal_fairseq"), x, alpha=scale)
        if self.norm is not None:
            x = self.norm(x)
        return self.kernels.dropout_add(x, None, config.dropout if self.training else 0.0)

    def _learned(self, place: Layout | Cache) -> Tensor:
        """Return the learned position embeddings. Positions beyond the table share its last row."""
        last = self.config.max_positions - 1
        if (place.length if isinstance(place, Cache) else place.longest - 1) > last and not self._warned:
            self._warned = True
            log.warning(
                f"a sequence is longer than the table of learned positions, model.max_positions={last + 1}; "
                "the tokens beyond it share its last row"
            )
        if isinstance(place, Cache):
            return self.positions[min(place.length, last)]
        return nn.functional.embedding(place.positions.clamp(max=last), self.positions)
