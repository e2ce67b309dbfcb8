"""A batch has no padding: it holds flat tensors, and layouts that say where each sequence lies in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")

IGNORE = -100  # The loss skips the positions that have this label.


@dataclass(frozen=True, eq=False)
class Layout:
    """A layout says where each sequence starts and ends in a packed tensor, which holds them end to end.

    `offsets` is what FlashAttention calls `cu_seqlens`, and `longest` is its `max_seqlen`.
    """

    lengths: np.ndarray  # [sequences]. It stays on the host, so planning a kernel never waits for the device.
    offsets: Tensor  # [sequences + 1], int32
    positions: Tensor  # [tokens], int32. This is each token's position in its sequence.
    longest: int
    # Kernels cache here what they derive from the lengths, so that all layers share it.
    plans: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, lengths: Any) -> "Layout":
        """Build the layout of sequences that have these lengths, on the CPU."""
        lengths = np.asarray(lengths, dtype=np.int64)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        return cls(lengths, _int32(offsets), _int32(positions), int(lengths.max()))

    def map(self, move: Callable[[Tensor], Tensor]) -> "Layout":
        """Return a copy with `move` applied to its tensors, and with no cached plans."""
        return replace(self, offsets=move(self.offsets), positions=move(self.positions), plans={})


class _AliasDict(dict[str, T]):
    """This dict holds a batch's tensors or layouts, and accepts the released name "previous" for "decoder_input"."""

    _RELEASED = {"previous": "decoder_input"}

    def __init__(self, entries: Mapping[str, T]) -> None:
        super().__init__((self._RELEASED.get(name, name), value) for name, value in entries.items())

    def __getitem__(self, name: str) -> T:
        return super().__getitem__(self._RELEASED.get(name, name))

    def __contains__(self, name: Any) -> bool:
        return super().__contains__(self._RELEASED.get(name, name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._RELEASED.get(name, name), default)

    def __setitem__(self, name: str, value: T) -> None:
        super().__setitem__(self._RELEASED.get(name, name), value)


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch holds the named, packed tensors of one forward pass, and their layouts."""

    tensors: dict[str, Tensor]  # Each is [tokens]. The one that the model must predict is named "labels".
    layouts: dict[str, Layout]  # Each tensor has one, and tensors of the same sequences share it.
    count: int  # This is the number of terms in the loss: the target tokens, in translation.
    flops: float = 0.0  # This is the cost of training on the batch.
    notes: Mapping[str, Any] = field(default_factory=dict)  # The model reads these values on the host.

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensors", _AliasDict(self.tensors))
        object.__setattr__(self, "layouts", _AliasDict(self.layouts))

    def map(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        """Return a copy with `move` applied to every tensor. Layouts that were shared stay shared."""
        layouts = {layout: layout.map(move) for layout in dict.fromkeys(self.layouts.values())}
        return replace(
            self,
            tensors={name: move(tensor) for name, tensor in self.tensors.items()},
            layouts={name: layouts[layout] for name, layout in self.layouts.items()},
        )

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))


def _int32(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int32))
