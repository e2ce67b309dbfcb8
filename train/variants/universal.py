"""The Universal Transformer (Dehghani et al., 2018) applies one shared block in place of each layer."""

from collections.abc import Iterator

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.blocks import block
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.positions import sinusoids, sinusoids_at
from polyhead.train.nn.stack import run
from polyhead.train.nn.variant import Site, Variant

_THRESHOLD = 0.99  # A token halts once its halting probabilities add up to more than this.


class Recurrence(nn.Module):
    """This stack applies one block repeatedly, and adds encodings of the position and the step before each call."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.block, self.steps, self.recompute = block(site), site.layers, site.recompute

    def forward(self, x: Tensor, place: Layout | Cache, *encoded: Tensor | Layout) -> Tensor:
        *_, (_, x) = self.turns(x, place, *encoded)
        return x

    def turns(self, x: Tensor, place: Layout | Cache, *encoded: Tensor | Layout) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each step's input, with the encodings of position and step added, and its output."""
        positions, steps = sinusoids_at(place, x), sinusoids(self.steps + 1, x)
        for depth in range(self.steps):
            given = x + (positions + steps[depth + 1])
            x = run(self.block, self.recompute, given, place, depth, *encoded, recurs=True)
            yield given, x
        if isinstance(place, Cache):
            place.length += 1


class Halting(Recurrence):
    """This stack lets each token halt on its own, by adaptive computation time (Graves, 2016).

    It follows the Universal Transformer's appendix, and the last step halts all tokens. Every step is computed, since
    tokens that still run attend to the states of those that have halted.
    """

    def __init__(self, site: Site, ponder_cost: float) -> None:
        super().__init__(site)
        self.halting_weight = nn.Parameter(torch.zeros(site.config.width))
        self.halting_bias = nn.Parameter(torch.ones(1))
        self.ponder_cost, self._pondered = ponder_cost, torch.zeros((), device="cpu")

    def forward(self, x: Tensor, place: Layout | Cache, *encoded: Tensor | Layout) -> Tensor:
        total = pondered = x.new_zeros(len(x), dtype=torch.promote_types(x.dtype, torch.float32))
        running, output = torch.ones_like(total, dtype=torch.bool), torch.zeros_like(x)
        for step, (given, state) in enumerate(self.turns(x, place, *encoded), 1):
            probability = (given @ self.halting_weight + self.halting_bias).to(total.dtype).sigmoid()
            goes_on = running & (total + probability <= _THRESHOLD) & (step < self.steps)
            remainder = (1 - total) * (running & ~goes_on)
            output = output.lerp(state, (probability * goes_on + remainder).to(x.dtype)[:, None])
            total, pondered, running = total + probability * goes_on, pondered + running + remainder, goes_on
        if self.training:
            self._pondered = pondered.sum()
        return output

    def penalty(self, count: int) -> Tensor:
        """Return the ponder cost of the last forward pass, from its tokens' steps and remainders.

        A batch that only keeps a rank busy has a `count` of 0 and costs nothing.
        """
        pondered, self._pondered = self._pondered, self._pondered.detach()
        return pondered * (self.ponder_cost if count else 0.0)


class Universal(Variant):
    """This variant shares one block over each stack's depth. `halting` turns on adaptive computation time."""

    halting: bool = False
    ponder_cost: NonNegativeFloat = 0.01

    def stack(self, site: Site) -> nn.Module:
        return Halting(site, self.ponder_cost) if self.halting else Recurrence(site)

    @property
    def fixed_shapes(self) -> bool:  # type: ignore[override]
        return not self.halting  # The tokens that pad a CUDA graph's batch would add to the ponder cost.


VARIANT = Universal
