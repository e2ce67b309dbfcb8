"""This module defines an encoder that returns only some tokens, such as the class token or the masked ones."""

from torch import Tensor, nn

from polyhead.data_pipeline.batch import Layout
from polyhead.train.nn.blocks import Block, block
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.inputs import Inputs
from polyhead.train.nn.norm import final_norm
from polyhead.train.nn.stack import Stack, stack
from polyhead.train.nn.variant import Site


class _LastBlock(Block):
    """The encoder's last block computes its feed-forward network only for the tokens that are returned.

    That network is most of a layer's work, and nothing attends to this block's output.
    """

    def forward(self, x: Tensor, place: Layout | Cache, depth: int, *rows: Tensor | Layout) -> Tensor:
        x = self.residual(x, self.self_attention_norm, self.self_attention, place)
        return self.residual(x[rows], self.feed_forward_norm, self.feed_forward)  # type: ignore[index]


class Encoder(nn.Module):
    """The encoder applies the input layer, a stack and the final norm, and returns the states of chosen tokens."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.inputs = Inputs(site)
        self._narrows = not site.config.replacing("stack", "block")
        if self._narrows:
            self.layers: nn.Module = Stack(site, lambda at: _LastBlock(at) if at.depth == at.layers - 1 else block(at))
        else:
            self.layers = stack(site)
        self.norm = final_norm(site)

    def forward(self, embedded: Tensor, layout: Layout, rows: Tensor) -> Tensor:
        """Return the final states, [rows, width], of the tokens whose indices are in `rows`."""
        x = self.inputs(embedded, layout)
        return self.norm(self.layers(x, layout, rows) if self._narrows else self.layers(x, layout)[rows])
