"""This module puts a hard-concrete gate on each head, and an L0 penalty on the number of open gates.

The gates are those of Louizos, Welling and Kingma, 2018.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch
from polyhead.train.kernels import Kernels
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.attention import Attention
from polyhead.train.nn.config import ModelConfig

TEMPERATURE, LOW, HIGH = 0.33, -0.1, 1.1  # the values of Voita et al.
OPEN = 3.0  # the initial log α, at which a gate is exactly 1 in evaluation
NOISE = "noise"  # the name of a batch's uniform noise, [pairs, gates]


def chance_open(log_alpha: Tensor) -> Tensor:
    """Return the probability that each gate is not zero."""
    return (log_alpha - TEMPERATURE * math.log(-LOW / HIGH)).sigmoid()


def gate(log_alpha: Tensor, uniform: Tensor | None = None) -> Tensor:
    """Return a sample of each gate given `uniform` noise, or its deterministic value for evaluation without it."""
    if uniform is not None:
        log_alpha = (log_alpha + uniform.logit()) / TEMPERATURE
    return (log_alpha.sigmoid() * (HIGH - LOW) + LOW).clamp(0, 1)


def attentions(model: nn.Module, kinds: Collection[str]) -> dict[str, Attention]:
    """Return the model's attention modules of these kinds, by name."""
    return {name: m for name, m in model.named_modules() if isinstance(m, Attention) and m.kind in kinds}


class GateOptions(Protocol):
    """This protocol lists the keys of the pruning task's config that the gates read."""

    @property
    def attention(self) -> Collection[str]: ...
    @property
    def keep(self) -> float: ...
    @property
    def penalty(self) -> float: ...
    @property
    def gate_speed(self) -> float: ...


class Gated(Seq2Seq):
    """This model multiplies the output of each prunable head by a learned gate, and penalises surplus open gates."""

    def __init__(self, config: ModelConfig, vocab_size: int, kernels: Kernels, options: GateOptions) -> None:
        super().__init__(config, vocab_size, kernels)
        self.options, self.places = options, dict[str, slice]()  # the slice of the gates for each attention
        self.kinds: list[str] = []  # the kind of attention that each gate belongs to
        for name, attention in attentions(self, options.attention).items():
            self.places[name] = slice(len(self.kinds), len(self.kinds) + attention.heads)
            self.kinds += [attention.kind] * attention.heads
            attention.output.register_forward_pre_hook(partial(self._apply_gates, attention.kind, self.places[name]))
        self.gate_shifts = nn.Parameter(torch.zeros(len(self.kinds)))
        self._drawn: dict[str, Tensor] = {}  # during a training pass, [tokens, gates] for each side

    @property
    def log_alpha(self) -> Tensor:
        """Return each gate's log α.

        The factor `gate_speed` lets the gates learn far faster than the weights, with the same optimizer and learning
        rate.
        """
        return OPEN + self.options.gate_speed * self.gate_shifts.to(
            torch.promote_types(self.gate_shifts.dtype, torch.float32)
        )

    def wanted(self) -> dict[str, tuple[list[int], int]]:
        """Return, for each kind of attention, the indices of its gates and how many of them should stay open."""
        gates = {kind: [i for i, each in enumerate(self.kinds) if each == kind] for kind in dict.fromkeys(self.kinds)}
        return {kind: (own, max(1, round(self.options.keep * len(own)))) for kind, own in gates.items()}

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor]:
        if not self.training:
            return super().forward(batch, smoothing)
        if NOISE in batch.tensors:
            drawn = gate(self.log_alpha, batch.tensors[NOISE])
            for side in ("source", "decoder_input"):
                repeats, tokens = batch.layouts[side].offsets.diff(), len(batch.tensors[side])
                self._drawn[side] = drawn.repeat_interleave(repeats, 0, output_size=tokens)
        loss, plain = super().forward(batch, smoothing)
        self._drawn = {}
        # Each surplus gate that is expected to be open costs the paper's λ, and the Huber loss fades that out over the
        # last one. A steeper start would inflate Adam's second moment, and leave the gates too slow to separate.
        probabilities = chance_open(self.log_alpha)
        excess = torch.stack([probabilities[own].sum() - count for own, count in self.wanted().values()]).relu()
        penalty = F.huber_loss(excess, torch.zeros_like(excess), reduction="sum")
        return loss + self.options.penalty * batch.count * penalty, plain

    def _apply_gates(self, kind: str, place: slice, _: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        """Scale each head's output by its gate. This is a pre-hook of an attention's output projection."""
        gates = self._drawn["source" if kind == "encoder" else "decoder_input"] if self._drawn else gate(self.log_alpha)
        (heads,) = arguments
        return (heads.unflatten(1, (place.stop - place.start, -1)) * gates[..., place, None].to(heads.dtype)).flatten(1)
