"""Gather each parameter's fp32 master weights and Adam moments from ZeRO's shards, and scatter them back.

This makes checkpoints independent of the ZeRO stage and the number of ranks. It relies on DeepSpeed's internals, which
is why `pyproject.toml` bounds DeepSpeed's version.
"""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.train.distributed.ranks import Ranks
from polyhead.train.optim.fragments import Fragment

MOMENTS = ("exp_avg", "exp_avg_sq")
_GATHERED_AT_ONCE = 1 << 26  # elements; a GPU needs room for them beside the training state


class ShardedState:
    """Reads and writes the optimizer's state by parameter, however the ZeRO stage has sharded it.

    In its methods, a `key` of None selects the fp32 master weights, and any other key is one of `MOMENTS`.
    """

    def __init__(
        self, zero: Any, adam: torch.optim.Optimizer, groups: list[list[nn.Parameter]], stage: int, ranks: Ranks
    ) -> None:
        """`groups` are the model's parameters as the optimizer was given them. Only stage 1 may have several."""
        self._zero, self._adam, self._stage, self._groups = zero, adam, stage, groups
        self._rank, self._ranks, self._device = ranks.rank, ranks.size, ranks.device
        self._masters: list[Tensor] = (
            zero.fp32_partitioned_groups_flat
            if stage == 3
            else [p for group in adam.param_groups for p in group["params"]]
        )
        self._unsharded = dict(zip(groups[0], self._masters, strict=True)) if stage == 0 else {}
        # Adam would make its state in its first step, which is too late for loading one.
        for master in self._masters:
            adam.state[master] = {"step": master.new_zeros(()), **{key: torch.zeros_like(master) for key in MOMENTS}}
        if stage in (1, 2):
            self._master_of = {p: master for group, master in zip(groups, self._masters, strict=True) for p in group}
            zero._lazy_init_hp_params_optimizer_state()

    @property
    def updates(self) -> int:
        """Return Adam's own step count, which leaves out skipped steps."""
        return int(self._adam.state[self._masters[0]]["step"])

    @updates.setter
    def updates(self, count: int) -> None:
        for master in self._masters:
            self._adam.state[master]["step"].fill_(count)

    def fragment(self, parameter: Any) -> Fragment:
        """Return the slice of a parameter that this rank updates, located in its master weights."""
        if self._stage == 0:
            return Fragment(tuple(parameter.shape), self._unsharded[parameter], 0, parameter.numel())
        if self._stage == 3:  # all ranks have slices of equal size, and the last ones end in padding
            group, offset, size = self._zero.grad_position[self._zero.get_param_id(parameter)]
            count = max(0, min(size, parameter.ds_numel - self._rank * size))
            return Fragment(tuple(parameter.ds_shape), self._masters[group], offset, count)
        place = parameter._hp_mapping and parameter._hp_mapping.hp_fragment_address
        return Fragment(
            tuple(parameter.shape), self._master_of[parameter], *((place.start, place.numel) if place else (0, 0))
        )

    def gather(self, key: str | None, device: torch.device | None) -> dict[nn.Parameter, Tensor]:
        """Return a copy on `device` of each parameter's unsharded weights or moment. Every rank must call this.

        A rank that passes None only takes part, and gets nothing.
        """
        if self._stage == 0:
            return {p: self._unsharded_tensor(p, key).to(device, copy=True) for p in self._groups[0] if device}
        whole = {}
        for index, master in enumerate(self._masters):
            shards = self._all_gather(master.detach() if key is None else self._adam.state[master][key], device)
            if shards is None:
                continue
            parameter: Any
            for parameter in self._groups[0 if self._stage == 3 else index]:
                if self._stage < 3:  # the shards are consecutive slices of the group's flat weights
                    start = parameter.storage_offset() - self._zero.bit16_groups_flat[index].storage_offset()
                    whole[parameter] = shards.view(-1)[start : start + parameter.numel()].view(parameter.shape).clone()
                    continue
                group, start, size = self._zero.grad_position[self._zero.get_param_id(parameter)]
                if group == index:  # each shard holds a slice of every parameter
                    padded = shards[:, start : start + size].flatten()
                    whole[parameter] = padded[: parameter.ds_numel].view(parameter.ds_shape).clone()
        return whole

    def _all_gather(self, shard: Tensor, device: torch.device | None) -> Tensor | None:
        """Return every rank's shard as [ranks, elements] on `device`, in calls of a bounded size."""
        if self._ranks == 1:
            return shard[None].to(device)
        shards = None if device is None else shard.new_empty(self._ranks, len(shard), device=device)
        width = max(1, _GATHERED_AT_ONCE // self._ranks)
        for start in range(0, len(shard), width):
            part = shard[start : start + width].to(self._device)
            parts = part.new_empty(self._ranks * len(part))
            dist.all_gather_into_tensor(parts, part)
            if shards is not None:
                shards[:, start : start + width] = parts.view(self._ranks, -1)
        return shards

    def set(self, parameter: Any, key: str | None, value: Tensor) -> None:
        """Store this rank's shard of `value`, which is a parameter's unsharded weights or moment."""
        if self._stage == 0:
            self._unsharded_tensor(parameter, key).copy_(value)
        elif self._stage == 3:
            # DeepSpeed's setter of whole tensors fails on sizes that are no multiple of the number of ranks.
            padded = F.pad(value.flatten(), (0, -value.numel() % self._ranks))
            self._zero.set_local_hp_param(padded.chunk(self._ranks)[self._rank], parameter, key)
        else:
            parameter.set_full_hp_param(value, key)

    def _unsharded_tensor(self, parameter: nn.Parameter, key: str | None) -> Tensor:
        master = self._unsharded[parameter]
        return master.detach() if key is None else self._adam.state[master][key]
