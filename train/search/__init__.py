"""Searching a model's outputs. It sees a model only as a `Decoder`, and text only as token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor


class Decoder(Protocol):
    """A model at work on a batch. It starts with one hypothesis for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """From each hypothesis's newest token, the next one's log-probabilities, which the caller may overwrite."""

    def select(self, hypotheses: Tensor, sentences: Tensor | None) -> None:
        """Go on with these hypotheses, an equal run for each sentence; when some have finished, of these sentences."""


@dataclass(frozen=True)
class Symbols:
    start: int
    end: int
    banned: tuple[int, ...]


@dataclass(frozen=True)
class Goal:
    """What one sentence's output must be like. Lengths are in tokens, without the end mark."""

    max_length: int
    min_length: int = 1
    prefix: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without the end mark
    log_probability: float  # with it
    score: float  # the log-probability over the length penalty


@dataclass(frozen=True)
class Penalty:
    """What a log-probability is divided by. The length counts the end mark."""

    kind: Literal["gnmt", "fairseq"]
    alpha: float

    def __call__(self, length: int) -> float:
        return ((5 + length) / 6 if self.kind == "gnmt" else length) ** self.alpha

    def finish(self, tokens: list[int], log_probability: float) -> Hypothesis:
        return Hypothesis(tokens, log_probability, log_probability / self(len(tokens) + 1))
