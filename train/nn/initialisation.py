"""This module gives weights their first values: random tables, and the zeros of `train.init=identity`."""

import re

import torch
from torch import nn

_LAST_OF_A_SUB_LAYER = re.compile(r"(attention\.output\.weight|feed_forward\.(w2|output))$")


def random_table(rows: int, width: int) -> nn.Parameter:
    """Return an embedding table of normally distributed rows, whose length is about 1."""
    table = torch.empty(rows, width)
    # A stored model is first built on the meta device, where any arithmetic would import torch's compiler.
    return nn.Parameter(table if table.is_meta else torch.randn(rows, width) * width**-0.5)


def start_as_identity(model: nn.Module) -> None:
    """Zero each sub-layer's output projection, so that it adds nothing to the residual stream at first.

    This keeps the first steps of a deep model stable.
    """
    for name, parameter in model.named_parameters():
        if _LAST_OF_A_SUB_LAYER.search(name):
            nn.init.zeros_(parameter)
