"""This module lets a search decode with an ensemble of models as if it were one model."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from polyhead.train.search import Decoder


def mean_probability(log_probabilities: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the members' mean probability."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return reduce(torch.logaddexp, log_probabilities) - math.log(len(log_probabilities))


class Ensemble:
    """An ensemble is a `Decoder` that averages its members' probabilities. They need only share a vocabulary."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self._members = members

    def step(self, tokens: Tensor) -> Tensor:
        return mean_probability([member.step(tokens) for member in self._members])

    def select(self, hypotheses: Tensor, sentences: Tensor | None) -> None:
        for member in self._members:
            member.select(hypotheses, sentences)
