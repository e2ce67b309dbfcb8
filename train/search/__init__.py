"""This package searches for a model's best outputs, or samples them. Start reading at `beam.py`.

A search sees a model only as a `Decoder`, and text only as token ids. This module holds the types that all searches
share.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from polyhead.data_pipeline.vocab import Vocabulary

if TYPE_CHECKING:  # CTranslate2's engine uses these types too, and starts without torch.
    from torch import Tensor


class Decoder(Protocol):
    """A decoder runs a model on one batch, token by token. It starts with one hypothesis for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """Take each hypothesis's newest token, and return the next token's log-probabilities.

        `tokens` may be on the host or on the model's device. The result is a contiguous [hypotheses, vocabulary] in at
        least fp32, and the caller may overwrite it.
        """

    def select(self, hypotheses: Tensor, sentences: Tensor | None) -> None:
        """Continue with these hypotheses, which are grouped by sentence in groups of equal size.

        `sentences` lists the sentences that remain, or is None if all of them do.
        """


@dataclass(frozen=True)
class Symbols:
    """Symbols are the token ids that a search needs: the decoder's start token, EOS, and those it must not write."""

    start: int
    end: int
    banned: tuple[int, ...]

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Symbols:
        """Return a vocabulary's symbols. Every special token but EOS is banned from outputs."""
        specials = vocabulary.specials
        banned = tuple(number for number in specials.ids if number != specials.end)
        return cls(vocabulary.decoder_start, specials.end, banned)


@dataclass(frozen=True)
class Goal:
    """A goal constrains one sentence's output: its length, a forced prefix and the terms that it must contain.

    Lengths are in tokens and do not count EOS.
    """

    max_length: int
    min_length: int = 1
    prefix: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()


@dataclass(frozen=True)
class Hypothesis:
    """A hypothesis is one finished output of a search, with its scores."""

    tokens: list[int]  # without EOS
    log_probability: float  # including that of EOS
    score: float  # the log-probability divided by the length penalty


@dataclass(frozen=True)
class LengthPenalty:
    """The length penalty divides a log-probability, so that outputs of different lengths can be compared.

    The length counts EOS.
    """

    kind: Literal["gnmt", "fairseq"]
    alpha: float

    def __call__(self, length: int) -> float:
        return ((5 + length) / 6 if self.kind == "gnmt" else length) ** self.alpha

    def finish(self, tokens: list[int], log_probability: float) -> Hypothesis:
        """Return the scored hypothesis for `tokens`, which do not include EOS."""
        return Hypothesis(tokens, log_probability, log_probability / self(len(tokens) + 1))
