"""The gradient's norm, clipping, and the skipping of steps that are not finite, alike on every ZeRO stage."""

import torch
import torch.distributed as dist

_PIECE = 1 << 20  # a CPU's fp32 sum of squares drifts over longer runs


class GradientGuard:
    """Runs just before the fused optimizer and steers it with tensors, so the host never waits for the result."""

    def __init__(self, optimizer: torch.optim.Optimizer, clip_norm: float, device: torch.device, sharded: bool) -> None:
        self._clip_norm, self._sharded = clip_norm, sharded
        self._infinite = torch.full((), torch.inf, device=device)
        self.norm = self._infinite
        self.skipped = torch.zeros((), dtype=torch.long, device=device)
        self.skipped_in_a_row = torch.zeros_like(self.skipped)
        optimizer.register_step_pre_hook(self._inspect)

    def begin(self) -> None:
        self.norm = self._infinite  # it stays so if DeepSpeed finds an overflow first and never calls the optimizer

    def end(self) -> None:
        skipped = ~self.norm.isfinite()
        self.skipped += skipped
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * skipped

    def _inspect(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        (group,) = optimizer.param_groups
        grads = [weight.grad.flatten() for weight in group["params"] if weight.grad is not None]
        pieces = grads if grads[0].is_cuda else [piece for grad in grads for piece in grad.split(_PIECE)]
        norms = [pieces[0].norm()] if len(pieces) == 1 else torch._foreach_norm(pieces)
        squares = torch.stack(norms).square().sum().to(self.norm.device)
        if self._sharded:
            dist.all_reduce(squares)
        self.norm = squares.sqrt()
        norm = self.norm.to(grads[0].device)
        optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        if self._clip_norm:
            optimizer.grad_scale = (norm / self._clip_norm).clamp(min=1.0)  # type: ignore[attr-defined]
