"""This module holds tokenised examples on the host, as flat NumPy arrays without padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np


@dataclass(frozen=True)
class Field:
    """A field holds one sequence of token ids for each example, concatenated into a flat array.

    An array of uint8 holds raw bytes, such as an image's pixels, which do not count as tokens.
    """

    tokens: np.ndarray
    lengths: np.ndarray

    @cached_property
    def offsets(self) -> np.ndarray:
        """Return where each sequence starts, followed by the total length: [sequences + 1]."""
        return np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])

    @property
    def is_bytes(self) -> bool:
        return self.tokens.dtype == np.uint8

    def tolist(self) -> list[list[int]]:
        return [self.tokens[start:stop].tolist() for start, stop in zip(self.offsets, self.offsets[1:], strict=False)]


@dataclass(frozen=True)
class Examples:
    """A set of examples is stored by column, as named fields. In translation they are `source` and `target`."""

    fields: Mapping[str, Field]

    @classmethod
    def of(cls, **fields: Sequence[Sequence[int]]) -> "Examples":
        """Build examples from a list of id sequences for each field."""
        return cls(
            {
                name: Field(np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int32))
                for name, rows in fields.items()
            }
        )

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        """Concatenate sets of examples that have the same fields."""
        return cls(
            {
                name: Field(
                    np.concatenate([part[name].tokens for part in parts]),
                    np.concatenate([part[name].lengths for part in parts]),
                )
                for name in parts[0].fields
            }
        )

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())).lengths)

    @property
    def _token_fields(self) -> list[Field]:
        return [field for field in self.fields.values() if not field.is_bytes]

    @property
    def sizes(self) -> np.ndarray:
        """Return the length of each example's longest field of tokens."""
        return np.maximum.reduce([field.lengths for field in self._token_fields])

    def between(self, start: int, stop: int) -> "Examples":
        """Return the examples from `start` up to `stop`, without copying them."""
        if (start, stop) == (0, len(self)):
            return self
        return Examples(
            {
                name: Field(field.tokens[field.offsets[start] : field.offsets[stop]], field.lengths[start:stop])
                for name, field in self.fields.items()
            }
        )

    def take(self, indices: np.ndarray) -> "Examples":
        """Return a copy of the examples at these indices, in that order."""
        fields = {}
        for name, field in self.fields.items():
            lengths = field.lengths[indices]
            if field.is_bytes:  # An index for each byte would take eight times the memory of the bytes.
                rows = [field.tokens[field.offsets[index] : field.offsets[index + 1]] for index in indices]
                fields[name] = Field(np.concatenate([field.tokens[:0], *rows]), lengths)
            else:
                shifts = field.offsets[indices] - (np.cumsum(lengths) - lengths)
                fields[name] = Field(field.tokens[np.repeat(shifts, lengths) + np.arange(lengths.sum())], lengths)
        return Examples(fields)

    def borders(self, budget: int) -> list[int]:
        """Return the indices at which `cut` splits the examples, including 0 and the number of examples."""
        reach = [field.offsets.searchsorted(field.offsets + budget, side="right") - 1 for field in self._token_fields]
        fits, borders = np.minimum.reduce(reach), [0]
        while (start := borders[-1]) < len(fits) - 1:
            borders.append(max(fits.item(start), start + 1))
        return borders

    def cut(self, budget: int) -> list["Examples"]:
        """Split into consecutive runs with at most `budget` tokens in every field. A longer example stands alone."""
        return [self.between(start, stop) for start, stop in pairwise(self.borders(budget))]

    def cut_evenly(self, budget: int) -> list["Examples"]:
        """Split into as many runs as `cut` does, but balance them where possible, so that the last is not small."""
        runs = self.cut(budget)
        if len(runs) < 2:
            return runs
        most = max(len(field.tokens) for field in self._token_fields)
        even = self.cut(min(budget, most // len(runs) + int(self.sizes.max())))
        return even if len(even) == len(runs) else runs
