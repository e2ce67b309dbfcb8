"""Reduce gradients and gather weights at ZeRO stage 1, bucket by bucket, while the model computes.

Left to itself, DeepSpeed all-reduces the gradient after the backward pass and then all-gathers the weights. That sends
the weights' size three times with the device idle. Here each bucket, a few consecutive blocks of the model, is a
parameter group that ZeRO shards over all ranks. Its gradient is reduce-scattered as soon as the backward pass has
finished it, and its new weights are all-gathered while the next forward pass works on earlier blocks. A step so sends
the weights' size twice, in at most 14 collectives on any number of ranks.

Every rank issues the same collectives in the same order whether or not it overlaps them, and gets the same sums.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from polyhead.train.distributed.watchdog import wait_for_ranks


def block_buckets(ranks: int) -> int:
    """Return the number of buckets for a model's blocks.

    More buckets leave less to wait for at each end of a pass. But each costs two collectives, whose latency grows with
    the ranks.
    """
    return 0 if ranks == 1 else 6 if ranks <= 256 else 3


@dataclass(frozen=True)
class Bucket:
    """Lists parameters that travel together, and the blocks whose forward passes read them."""

    parameters: list[nn.Parameter]
    blocks: list[nn.Module]


def divide(model: nn.Module, count: int) -> list[Bucket]:
    """Divide a model's parameters into buckets, in the order in which a forward pass needs them.

    A block is an item of an `nn.ModuleList`. The first bucket holds whatever lies outside the blocks, such as the
    embedding, which a pass reads first and whose gradient is complete last. Up to `count` others divide the
    blocks about equally.
    """
    blocks, seen = list(_blocks(model)) if count else [], set[int]()
    total = sum(parameter.numel() for parameter in _trained(nn.ModuleList(blocks)))
    buckets, before = [Bucket([], []) for _ in range(count)], 0
    for block in blocks:
        own = [parameter for parameter in _trained(block) if id(parameter) not in seen]
        size = sum(parameter.numel() for parameter in own)
        bucket = buckets[min(count - 1, (before + size // 2) * count // max(1, total))]
        bucket.parameters.extend(own)
        bucket.blocks.append(block)
        seen.update(map(id, own))
        before += size
    outside = Bucket([parameter for parameter in _trained(model) if id(parameter) not in seen], [])
    return [bucket for bucket in (outside, *buckets) if bucket.parameters]


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _blocks(child)


class BucketedCommunication:
    """Holds a flat gradient for each bucket, laid out like ZeRO's flat weights, and runs the collectives on both.

    A step calls `clear`, runs its passes with the last backward pass inside `last_backward`, takes `reduced_shards`,
    and calls `start_gather` for each bucket once its shard is updated.
    """

    def __init__(self, buckets: Sequence[Bucket], weights: Sequence[Tensor], rank: int, ranks: int) -> None:
        """`weights` has ZeRO's flat tensor for each bucket, of which the bucket's parameters are views."""
        self.overlap = False  # whether collectives run during the passes, or between them
        self.all_reduce = False  # whether to reduce in the plain way, which sends twice as much
        self._buckets, self._weights, self._rank, self._ranks = buckets, list(weights), rank, ranks
        self._flat = [torch.zeros_like(flat) for flat in weights]
        self.gradients: dict[nn.Parameter, Tensor] = {}  # each parameter's view of its bucket's flat gradient
        for index, (bucket, flat) in enumerate(zip(buckets, weights, strict=True)):
            for parameter in bucket.parameters:
                start = parameter.storage_offset() - flat.storage_offset()
                self.gradients[parameter] = self._flat[index][start : start + parameter.numel()].view_as(parameter)
                if ranks > 1:
                    parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, index))
            for block in bucket.blocks if ranks > 1 else ():
                block.register_forward_pre_hook(partial(self._on_block, index))
        self._awaited: list[set[int]] | None = None  # in the last backward pass, each bucket's unfinished parameters
        self._reductions: list[Callable[[], None]] = []  # finishes each one under way; the last bucket's is first
        self._gathers: dict[int, Callable[[], None]] = {}  # the same for the weights, by bucket
        self._came_late = False  # a gradient changed after its bucket had left
        self._received: dict[int, Tensor] = {}

    def clear(self) -> None:
        """Zero the gradients, and have autograd accumulate into them."""
        torch._foreach_zero_(self._flat)
        for parameter, gradient in self.gradients.items():
            parameter.grad = gradient

    @contextmanager
    def forward(self) -> Iterator[None]:
        """Wrap a forward pass. Each block waits for its own bucket's weights, and all have arrived by the end."""
        self.await_weights(0 if self.overlap else None)
        yield
        self.await_weights()

    @contextmanager
    def last_backward(self) -> Iterator[None]:
        """Wrap a step's last backward pass, during which each bucket leaves once its gradient is complete."""
        self._awaited = [set(map(id, bucket.parameters)) for bucket in self._buckets] if self.overlap else None
        try:
            yield
        finally:
            self._awaited = None

    def reduced_shards(self) -> list[Tensor]:
        """Finish the reductions, and return this rank's shard of each bucket's summed gradient in fp32."""
        shards = self._finish_reductions()
        if self._came_late:
            raise RuntimeError("a gradient changed while it was being reduced. Train with zero.overlap=false.")
        return shards

    def start_gather(self, index: int) -> None:
        """Start to all-gather a bucket's weights, unless that is under way already."""
        if self._ranks > 1 and index not in self._gathers:
            weights = self._weights[index]
            work = dist.all_gather_into_tensor(weights, self._shard(weights), async_op=True)
            self._gathers[index] = partial(wait_for_ranks, work)

    def start_gathers(self) -> None:
        for index in range(len(self._weights)):
            self.start_gather(index)

    def await_weights(self, up_to: int | None = None) -> None:
        """Wait for the weights of the buckets up to this one, or of all. On a GPU the stream waits, not the host."""
        for index in [index for index in self._gathers if up_to is None or index <= up_to]:
            self._gathers.pop(index)()

    def matches_plain_reduction(self, passes: Callable[[], Any]) -> bool:
        """Return whether, as now set, this rank gets the gradient that a plain all-reduce gives. All ranks call it.

        `passes` must compute the same gradient each time. The other ranks' weights are first overwritten with NaN, and
        gathered only at the moment that a pass waits for them, so a model that reads a weight too early fails for
        certain and not by chance.
        """
        self.await_weights()
        settings, self.overlap, self.all_reduce = (self.overlap, self.all_reduce), False, True
        passes()
        expected = [shard.clone() for shard in self._finish_reductions()]
        self.overlap, self.all_reduce = settings

        before = [weights.clone() for weights in self._weights]
        for index, weights in enumerate(self._weights):
            self._shard(weights.fill_(torch.nan)).copy_(self._shard(before[index]))
            self._gathers[index] = partial(self._gather_now, weights)
        passes()
        got = self._finish_reductions()
        weights_arrived = all(map(torch.equal, self._weights, before))
        torch._foreach_copy_(self._weights, before)
        came_late, self._came_late = self._came_late, False

        # Sums in another order round differently. A shard may be small, so its error is measured against all.
        tolerance = 1e-4 if self._flat[0].dtype == torch.float32 else 3e-2
        scale = torch.cat(expected).norm()
        close = all((one - other).norm() <= tolerance * scale for one, other in zip(got, expected, strict=True))
        return close and weights_arrived and not came_late

    def _shard(self, flat: Tensor) -> Tensor:
        return flat.view(self._ranks, -1)[self._rank]

    def _gather_now(self, weights: Tensor) -> None:
        dist.all_gather_into_tensor(weights, self._shard(weights))

    def _on_block(self, index: int, *_: Any) -> None:
        self.await_weights(index)

    def _on_gradient(self, index: int, parameter: Tensor) -> None:
        """Start the reductions that are now due. They start from the last bucket down, in one order on all ranks."""
        if self._awaited is None:
            return
        self._came_late |= index > self._next_to_reduce()
        self._awaited[index].discard(id(parameter))
        while self._next_to_reduce() >= 0 and not self._awaited[self._next_to_reduce()]:
            self._start_reduction()

    def _next_to_reduce(self) -> int:
        return len(self._flat) - 1 - len(self._reductions)

    def _start_reduction(self) -> None:
        index = self._next_to_reduce()
        flat = self._flat[index]
        if self.all_reduce:
            self._reductions.append(partial(wait_for_ranks, dist.all_reduce(flat, async_op=True)))
        elif dist.get_backend() != "gloo":
            work = dist.reduce_scatter_tensor(self._shard(flat), flat, async_op=True)
            self._reductions.append(partial(wait_for_ranks, work))
        else:  # gloo's reduce-scatter is an all-reduce underneath, so each rank is sent its shards and adds them up
            if index not in self._received:
                self._received[index] = torch.empty_like(flat)
            received = self._received[index]
            work = dist.all_to_all_single(received, flat, async_op=True)

            def add_up() -> None:
                wait_for_ranks(work)
                torch.sum(received.view(self._ranks, -1), 0, out=self._shard(flat))

            self._reductions.append(add_up)

    def _finish_reductions(self) -> list[Tensor]:
        while self._ranks > 1 and self._next_to_reduce() >= 0:
            self._start_reduction()
        while self._reductions:
            self._reductions.pop(0)()
        return [self._shard(flat).float() for flat in self._flat]
