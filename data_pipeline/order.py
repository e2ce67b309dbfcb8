"""The training order: a pure function from a position in the endless stream to a pack."""

from dataclasses import dataclass

_ROUNDS = 6
_MASK = (1 << 64) - 1


def mix(*values: int) -> int:
    """Hash integers to 64 bits with SplitMix64's finaliser. Stored runs depend on this never changing."""
    state = 0
    for value in values:
        state = (state + value + 0x9E3779B97F4A7C15) & _MASK
        state = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
        state = ((state ^ (state >> 27)) * 0x94D049BB133111EB) & _MASK
        state ^= state >> 31
    return state


def permute(index: int, size: int, key: int) -> int:
    """Where a permutation of `range(size)`, chosen by `key`, sends `index`; without a table.

    A Feistel network permutes the next power of four. Applying it until the result is in range permutes the range.
    """
    bits = max(2, ((size - 1).bit_length() + 1) // 2)
    low = (1 << bits) - 1
    while True:
        left, right = index >> bits, index & low
        for turn in range(_ROUNDS):
            left, right = right, left ^ (mix(key + (right << 3) + turn) & low)
        index = (left << bits) | right
        if index < size:
            return index


@dataclass(frozen=True)
class Order:
    """Every pack once an epoch, in a new order each epoch."""

    packs: int
    seed: int

    def __getitem__(self, position: int) -> int:
        epoch, index = divmod(position, self.packs)
        return permute(index, self.packs, mix(self.seed, epoch))
