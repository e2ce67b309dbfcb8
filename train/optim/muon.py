"""This optimizer applies Muon (Jordan et al., 2024) to the blocks' matrices and AdamW to the rest, on ZeRO's shards.

DeepSpeed's own Muon orthogonalises before the gradient is clipped, one matrix at a time, in a half precision that is
slow on a CPU. This one takes AdamW's place and keeps its state, so checkpoints and `GradientGuard` treat both alike.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from polyhead.train.optim.fragments import Assembly, Fragment
from polyhead.train.optim.orthogonal import orthogonalize

_KEYS = ("weight", "grad", "exp_avg", "exp_avg_sq")
_IN_A_BLOCK, _A_TABLE = re.compile("attention|feed_forward"), re.compile("embedding|position|table|distance")


def is_matrix(name: str, shape: tuple[int, ...]) -> bool:
    """Return whether Muon updates a parameter.

    It updates the linear maps in attention and feed-forward layers, but no embedding or position table.
    """
    return len(shape) == 2 and min(shape) > 1 and bool(_IN_A_BLOCK.search(name)) and not _A_TABLE.search(name)


class _Group(NamedTuple):
    """Sorts this rank's fragments of one parameter group by how they are updated."""

    matrices: list[Fragment]
    tables: list[Fragment]
    vectors: list[Fragment]
    assembly: Assembly


class Muon(torch.optim.AdamW):
    """This optimizer updates matrices with Muon, and embedding tables and vectors with AdamW.

    The matrices' momentum is stored as `exp_avg`. The group's `weight_decay` applies to the matrices and
    `embedding_decay` to the tables; vectors do not decay.
    """

    embedding_decay = 0.0
    products: Callable[..., Tensor]  # the kernel that multiplies batches of matrices
    found_inf: Tensor
    grad_scale: Tensor | None = None
    _groups: Mapping[Tensor, _Group] = {}  # by the first master tensor of each parameter group

    def attach(
        self, groups: Sequence[Mapping[str, Fragment]], momentum: float, device: torch.device, sharded: bool
    ) -> None:
        """Record where ZeRO has put each parameter of each parameter group. Every rank must call this."""
        self._momentum, self._device = momentum, device
        self._groups = {}
        for fragments in groups:
            matrices = [fragment for name, fragment in fragments.items() if is_matrix(name, fragment.shape)]
            rest = [f for name, f in fragments.items() if f.count and not is_matrix(name, f.shape)]
            tables, vectors = [f for f in rest if len(f.shape) > 1], [f for f in rest if len(f.shape) <= 1]
            assembly = Assembly(matrices, device, sharded and bool(matrices))
            self._groups[next(iter(fragments.values())).master] = _Group(matrices, tables, vectors, assembly)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if not self._groups:  # DeepSpeed takes an empty step as it starts in bf16 at stage 0
            return
        (group,) = self.param_groups  # ZeRO steps through its groups one at a time
        parts = self._groups[group["params"][0]]
        for master in group["params"]:
            if master.grad is None:
                master.grad = torch.zeros_like(master)
        counts = [self.state[master]["step"] for master in group["params"]]
        for fragments, decay in ((parts.tables, self.embedding_decay), (parts.vectors, 0.0)):
            if fragments:
                self._adam(fragments, decay, group, counts[0])
        if parts.matrices:
            self._muon(group, parts.matrices, parts.assembly)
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

    def _muon(self, group: dict[str, Any], matrices: list[Fragment], assembly: Assembly) -> None:
        """Update the matrices.

        A step that is skipped for overflow multiplies each change by zero, so the host need not wait for `found_inf`.
        """
        weights, grads, momenta = (self._views(matrices, key) for key in _KEYS[:3])
        for master in group["params"]:
            master.grad.nan_to_num_(0.0, 0.0, 0.0)
        taken = 1 - self.found_inf
        share = taken * (1 - self._momentum)
        torch._foreach_mul_(grads, share if self.grad_scale is None else (share / self.grad_scale).nan_to_num())
        torch._foreach_mul_(momenta, 1 - share)
        torch._foreach_add_(momenta, grads)
        torch._foreach_add_(grads, momenta, alpha=self._momentum)  # Nesterov momentum
        assembly.apply(partial(orthogonalize, device=self._device, products=self.products), grads)
        torch._foreach_add_(grads, weights, alpha=group["weight_decay"])
        torch._foreach_mul_(grads, taken * group["lr"])
        torch._foreach_sub_(weights, grads)

    def _views(self, fragments: list[Fragment], key: str) -> list[Tensor]:
        """Return each fragment's slice of the weights, the gradients or the optimizer state named `key`."""

        def flat(master: Any) -> Tensor:
            return master if key == "weight" else master.grad if key == "grad" else self.state[master][key]

        return [fragment.of(flat(fragment.master)) for fragment in fragments]
