"""Muon (Jordan et al., 2024) for the blocks' matrices and AdamW for the rest, on ZeRO's shards.

DeepSpeed's own Muon orthogonalises before the gradient is clipped, one matrix at a time, in a half precision that is
slow on a CPU. This one takes AdamW's place and keeps its state, so checkpoints and `GradientGuard` treat both alike.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from polyhead.train.optim.fragments import Assembly, Fragment
from polyhead.train.optim.orthogonal import orthogonalize

_KEYS = ("weight", "grad", "exp_avg", "exp_avg_sq")
_IN_A_BLOCK, _A_TABLE = re.compile("attention|feed_forward"), re.compile("embedding|position|table|distance")


def is_matrix(name: str, shape: tuple[int, ...]) -> bool:
    """Whether Muon takes a parameter: a linear map in attention or a feed-forward layer, but no table of vectors."""
    return len(shape) == 2 and min(shape) > 1 and bool(_IN_A_BLOCK.search(name)) and not _A_TABLE.search(name)


class Muon(torch.optim.AdamW):
    """The matrices' momentum is kept as `exp_avg`. The group's `weight_decay` is theirs, and vectors have none."""

    embedding_decay = 0.0
    found_inf: Tensor
    grad_scale: Tensor | None = None
    _assembly: Assembly | None = None

    def attach(self, fragments: Mapping[str, Fragment], momentum: float, device: torch.device, sharded: bool) -> None:
        """Learn where ZeRO has put each parameter. All ranks call."""
        self._momentum, self._device = momentum, device
        self._matrices = [fragment for name, fragment in fragments.items() if is_matrix(name, fragment.shape)]
        rest = [f for name, f in fragments.items() if f.count and not is_matrix(name, f.shape)]
        self._tables, self._vectors = [f for f in rest if len(f.shape) > 1], [f for f in rest if len(f.shape) <= 1]
        self._assembly = Assembly(self._matrices, device, sharded)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if self._assembly is None:  # DeepSpeed takes an empty step as it starts in bf16 at stage 0
            return
        (group,) = self.param_groups
        for master in group["params"]:
            if master.grad is None:
                master.grad = torch.zeros_like(master)
        counts = [self.state[master]["step"] for master in group["params"]]
        for fragments, decay in ((self._tables, self.embedding_decay), (self._vectors, 0.0)):
            if fragments:
                self._adam(fragments, decay, group, counts[0])
        if self._matrices:
            self._muon(group, self._assembly)
        torch._foreach_add_(counts, [1 - self.found_inf] * len(counts))

    def _adam(self, fragments: list[Fragment], decay: float, group: dict[str, Any], count: Tensor) -> None:
        weights, grads, means, squares = (self._views(fragments, key) for key in _KEYS)
        adamw(
            weights,
            grads,
            means,
            squares,
            [],
            list(count.repeat(len(fragments)).unbind()),
            fused=True,
            grad_scale=self.grad_scale,
            found_inf=self.found_inf,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=decay,
            eps=group["eps"],
            maximize=False,
        )

    def _muon(self, group: dict[str, Any], assembly: Assembly) -> None:
        """A skipped step multiplies each change by zero, so that the host need not wait to learn of it."""
        weights, grads, momenta = (self._views(self._matrices, key) for key in _KEYS[:3])
        for master in group["params"]:
            master.grad.nan_to_num_(0.0, 0.0, 0.0)
        taken = 1 - self.found_inf
        share = taken * (1 - self._momentum)
        torch._foreach_mul_(grads, share if self.grad_scale is None else (share / self.grad_scale).nan_to_num())
        torch._foreach_mul_(momenta, 1 - share)
        torch._foreach_add_(momenta, grads)
        torch._foreach_add_(grads, momenta, alpha=self._momentum)  # Nesterov's direction
        assembly.apply(partial(orthogonalize, device=self._device), grads)
        torch._foreach_add_(grads, weights, alpha=group["weight_decay"])
        torch._foreach_mul_(grads, taken * group["lr"])
        torch._foreach_sub_(weights, grads)

    def _views(self, fragments: list[Fragment], key: str) -> list[Tensor]:
        def flat(master: Any) -> Tensor:
            return master if key == "weight" else master.grad if key == "grad" else self.state[master][key]

        return [fragment.of(flat(fragment.master)) for fragment in fragments]
