"""The training order is a pure function from a position in an endless stream to the number of a pack."""

from collections.abc import Sequence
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
    """Return where a permutation of `range(size)`, chosen by `key`, sends `index`. No table is built.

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
    """This order visits every pack once in each epoch, and is shuffled anew for each epoch."""

    packs: int
    seed: int

    def __getitem__(self, position: int) -> int:
        epoch, index = divmod(position, self.packs)
        return permute(index, self.packs, mix(self.seed, epoch))


@dataclass(frozen=True)
class Mixture:
    """This order samples several corpora in fixed proportions.

    Each corpus has its own endless `Order`, from which an epoch takes as many further packs as its quota says.
    """

    packs: tuple[int, ...]  # Each corpus has this many packs. They are numbered one corpus after another.
    quotas: tuple[int, ...]
    seed: int

    def __getitem__(self, position: int) -> int:
        epoch, index = divmod(position, sum(self.quotas))
        turn, first = permute(index, sum(self.quotas), mix(self.seed, epoch)), 0
        for corpus, (packs, quota) in enumerate(zip(self.packs, self.quotas, strict=True)):
            if turn < quota:
                return first + Order(packs, mix(self.seed, corpus, packs))[epoch * quota + turn]
            turn, first = turn - quota, first + packs
        raise AssertionError


@dataclass(frozen=True)
class Streams:
    """This order reads the packs in sequence from several evenly spaced starting points, as Transformer-XL needs.

    The streams take turns, and each wraps around the end of the data for ever.
    """

    packs: int
    streams: int

    def __getitem__(self, position: int) -> int:
        step, stream = divmod(position, self.streams)
        return (stream * self.packs // self.streams + step) % self.packs


def quotas(shares: Sequence[float], packs: int) -> list[int]:
    """Return whole numbers in the proportions of `shares` that add up to about `packs`. Only a 0 gives 0."""
    relative = [share / max(shares) for share in shares]
    return [max(int(share > 0), round(packs * share / sum(relative))) for share in relative]
