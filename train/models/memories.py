"""This module keeps Transformer-XL's memory of each stream of text from one training step to the next."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# A stream is given by its number and whether its text starts here. None stands for one with a full memory of zeros.
Stream = tuple[int, bool] | None


class Memories:
    """This class stores the latest hidden states of each stream.

    They are keyed by stream and not by rank or micro-batch, so a run can resume with any number of either.
    """

    def __init__(self, length: int) -> None:
        self.length = length
        self._own: dict[int, Tensor] = {}  # each [layers, up to `length`, width]
        self._restored: dict[int, Tensor] = {}  # the memories of all ranks, from a checkpoint

    def recall(self, streams: Sequence[Stream], empty: Tensor) -> tuple[Tensor, list[int]]:
        """Return a batch's memory, and the number of real positions in each stream's.

        The memory is shaped like `empty` except for its length. Shorter streams are padded on the left.
        """
        found = []
        for stream in streams:
            if stream is None:
                found.append(F.pad(empty[:, 0], (0, 0, self.length, 0)))
                continue
            number, starts = stream
            known = self._own.pop(number, self._restored.pop(number, None))
            found.append(empty[:, 0] if starts or known is None else known.to(empty))
        filled = [memory.shape[1] for memory in found]
        if min(filled) < max(filled):
            found = [F.pad(memory, (0, 0, max(filled) - memory.shape[1], 0)) for memory in found]
        return torch.stack(found, 1), filled

    def keep(self, streams: Sequence[Stream], states: Tensor, filled: Sequence[int]) -> None:
        """Store the last `length` of each stream's `states`, of which the last `filled` positions are real."""
        # A pass that overflowed costs its own step, and must not spoil the next.
        states = states[:, :, max(0, states.shape[2] - self.length) :].nan_to_num(0, 0, 0)
        for stream, memory, count in zip(streams, states.unbind(1), filled, strict=True):
            if stream is not None:
                self._own[stream[0]] = memory[:, max(0, memory.shape[1] - count) :]

    def tensors(self) -> dict[str, Tensor]:
        """Return the memories of the streams that this rank reads, named for a checkpoint."""
        return {f"memory.{number}": memory for number, memory in self._own.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self._restored = {int(name.removeprefix("memory.")): memory for name, memory in tensors.items()}
