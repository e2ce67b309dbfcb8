"""Clip the gradient and skip steps that are not finite, at any ZeRO stage and without waiting for the device."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

_NORM_CHUNK = 1 << 20  # a CPU's fp32 sum of squares loses accuracy over more elements than this


class GradientGuard:
    """Clips the gradient by its global norm, and skips the optimizer step if that norm is not finite.

    It runs as a hook just before the fused optimizer, and steers it through the tensors `grad_scale` and `found_inf`,
    so the host never waits for the device. Call `begin` before each step and `end` after it.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, clip_norm: float, device: torch.device, sharded: bool) -> None:
        self._optimizer, self._clip_norm, self._sharded = optimizer, clip_norm, sharded
        self._infinite = torch.full((), torch.inf, device=device)
        self.norm = self._infinite
        self.skipped = torch.zeros((), dtype=torch.long, device=device)
        self.skipped_in_a_row = torch.zeros_like(self.skipped)
        optimizer.register_step_pre_hook(self._before_step)

    def begin(self) -> None:
        self.norm = self._infinite  # it stays so if DeepSpeed finds an overflow first and never calls the optimizer

    def end(self) -> None:
        skipped = ~self.norm.isfinite()
        self.skipped += skipped
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * skipped

    def measure(self, grads: Sequence[Tensor], loss_scale: float = 1.0) -> None:
        """Take the norm of this rank's whole share of the gradient, and steer the optimizer by it.

        A caller whose optimizer has several parameter groups calls this itself, since the hook sees only one at a time.
        """
        chunks = list(grads) if grads[0].is_cuda else [chunk for grad in grads for chunk in grad.split(_NORM_CHUNK)]
        norms = [chunks[0].norm()] if len(chunks) == 1 else torch._foreach_norm(chunks)
        squares = torch.stack(norms).square().sum().to(self.norm.device)
        if self._sharded:
            dist.all_reduce(squares)
        self.norm = squares.sqrt() / loss_scale
        norm = self.norm.to(grads[0].device)
        self._optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        if self._clip_norm:
            self._optimizer.grad_scale = (norm / self._clip_norm).clamp(min=1.0)  # type: ignore[attr-defined]

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self.norm is self._infinite:
            (group,) = optimizer.param_groups
            self.measure([weight.grad.flatten() for weight in group["params"] if weight.grad is not None])
