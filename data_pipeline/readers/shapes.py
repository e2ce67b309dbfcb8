"""Generate images of noisy shapes in random sizes and places, to try a run without data."""

from collections.abc import Iterator

import numpy as np

CLASSES = ("cross", "disc", "ring", "square")
_COUNTS, _SIDE = {"train": 2000, "valid": 100, "test": 100}, 28


def generate(split: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each image's class, and its pixels as [height, width] of uint8."""
    rng = np.random.default_rng(list(_COUNTS).index(split))
    for number in range(_COUNTS[split]):
        middle, radius = _SIDE / 2 + rng.uniform(-3, 3, (2, 1, 1)), rng.uniform(7, 11)
        away = np.abs(np.indices((_SIDE, _SIDE)) - middle) / radius
        distance, in_square = np.hypot(*away), away.max(0) < 1
        shapes = in_square & (away.min(0) < 0.25), distance < 1, (distance > 0.6) & (distance < 1), in_square
        kind = number % len(CLASSES)
        yield (
            CLASSES[kind],
            (shapes[kind] * rng.integers(120, 200) + rng.integers(50, size=distance.shape)).astype("u1"),
        )
