"""This module gathers each matrix that ZeRO has sharded onto one rank, and scatters the result back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Fragment:
    """A fragment is the contiguous slice of a flattened parameter that one rank updates.

    A parameter's fragments follow each other in the order of the ranks.
    """

    shape: tuple[int, ...]  # the shape of the whole parameter
    master: Tensor  # the fp32 tensor that the optimizer was given
    offset: int  # where the slice starts in `master`
    count: int  # the number of elements, which may be 0

    def of(self, tensor: Tensor) -> Tensor:
        """Return this fragment's slice of a tensor that is shaped like `master`."""
        return tensor.detach().view(-1)[self.offset : self.offset + self.count]


def choose_owners(counts: Sequence[Sequence[int]]) -> list[int]:
    """Return each matrix's owner: the rank that holds most of it, with ties going to the least loaded rank.

    `counts[matrix][rank]` is the number of the matrix's elements that the rank holds.
    """
    owners, loads = [], [0] * max(map(len, counts), default=0)
    for held in counts:
        owners.append(max(range(len(held)), key=lambda rank: (held[rank], -loads[rank])))
        loads[owners[-1]] += sum(held)
    return owners


class Assembly:
    """An assembly applies a function to whole matrices although the ranks hold only fragments of them.

    Only matrices that span several ranks are communicated: those on a shard boundary at ZeRO stages 1 and 2, and all of
    them at stage 3.
    """

    def __init__(self, fragments: Sequence[Fragment], device: torch.device, sharded: bool) -> None:
        """Plan the all-to-all exchange. Every rank must call this with the same matrices in the same order."""
        self._shapes, self._device = [fragment.shape for fragment in fragments], device
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if sharded else (0, 1)
        mine = torch.tensor([fragment.count for fragment in fragments], dtype=torch.long, device=device)
        gathered = [torch.empty_like(mine) for _ in range(ranks)] if sharded else [mine]
        if sharded:
            dist.all_gather(gathered, mine)
        counts: list[list[int]] = torch.stack(gathered, 1).tolist()
        owners = choose_owners(counts)
        split = [index for index, held in enumerate(counts) if max(held) < sum(held)]
        self._any_split = bool(split)
        self._whole = [index for index, held in enumerate(counts) if held[rank] == sum(held)]
        self._owned = [index for index in split if owners[index] == rank]
        # List the fragments to send, by destination, and to receive, by origin, as (matrix index, length).
        self._leaving = [
            [(i, counts[i][rank]) for i in split if owners[i] == other and counts[i][rank]] for other in range(ranks)
        ]
        self._arriving = [[(i, counts[i][other]) for i in self._owned if counts[i][other]] for other in range(ranks)]

    def apply(self, function: Callable[[list[Tensor]], None], fragments: Sequence[Tensor]) -> None:
        """Update this rank's `fragments` with `function`, which changes whole matrices in place.

        This is a collective operation, so every rank must call it.
        """
        matrices = [fragments[index].view(self._shapes[index]) for index in self._whole]
        if not self._any_split:
            function(matrices)
            return
        leaving = [fragments[index] for message in self._leaving for index, _ in message]
        sent = torch.cat(leaving).to(self._device) if leaving else torch.empty(0, device=self._device)
        out, back = ([sum(n for _, n in message) for message in plan] for plan in (self._leaving, self._arriving))
        received = sent.new_empty(sum(back))
        dist.all_to_all_single(received, sent, back, out)

        arrived = [entry for message in self._arriving for entry in message]
        parts: dict[int, list[Tensor]] = {index: [] for index in self._owned}
        for (index, _), part in zip(arrived, received.split([n for _, n in arrived]), strict=True):
            parts[index].append(part)
        joined = {index: torch.cat(pieces) for index, pieces in parts.items()}
        function(matrices + [matrix.view(self._shapes[index]) for index, matrix in joined.items()])
        for index, matrix in joined.items():
            _copy_into(matrix, parts[index])

        dist.all_to_all_single(sent, received, out, back)
        _copy_into(sent, leaving)


def _copy_into(flat: Tensor, parts: list[Tensor]) -> None:
    """Copy consecutive slices of `flat` into `parts`."""
    if parts:
        torch._foreach_copy_(parts, flat.to(parts[0].device).split([len(part) for part in parts]))
