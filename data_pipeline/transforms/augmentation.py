"""Augment training images with random changes that keep their class."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from polyhead.data_pipeline.config import Section
from polyhead.data_pipeline.transforms.images import FILTERS, pillow

_ERASED_AREA, _ERASED_ASPECT, _CROPPED_ASPECT = (0.02, 1 / 3), 3.3, 4 / 3


class Augmentation(Section):
    """These settings control random resized cropping, translation, horizontal flipping and random erasing."""

    # A crop keeps at least this fraction of the area, and is resized to the full image.
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # An image moves by at most this fraction of its side.
    flip: bool = False
    erase: Annotated[float, Field(ge=0, le=1)] = 0.0  # This is the probability that a rectangle becomes noise.

    def apply(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return an augmented copy of uint8 images of shape [images, height, width, channels]."""
        count, height, width, _ = images.shape
        out = np.stack([_crop(image, self.crop, random) for image in images]) if self.crop < 1 else images.copy()
        if self.shift:
            rows, columns = round(self.shift * height), round(self.shift * width)
            framed = np.pad(out, ((0, 0), (rows, rows), (columns, columns), (0, 0)))
            corners = random.integers([2 * rows + 1, 2 * columns + 1], size=(count, 2))
            for number, (top, left) in enumerate(corners.tolist()):
                out[number] = framed[number, top : top + height, left : left + width]
        if self.flip:
            flipped = random.random(count) < 0.5
            out[flipped] = out[flipped, :, ::-1]
        for number in np.flatnonzero(random.random(count) < self.erase).tolist():
            left, top, right, bottom = map(round, _box(height, width, _ERASED_AREA, _ERASED_ASPECT, random))
            hole = out[number, top:bottom, left:right]
            hole[...] = random.integers(256, size=hole.shape, dtype=np.uint8)
        return out


def _crop(image: np.ndarray, least: float, random: np.random.Generator) -> np.ndarray:
    height, width, channels = image.shape
    box = _box(height, width, (least, 1.0), _CROPPED_ASPECT, random)
    whole = pillow().fromarray(image[:, :, 0] if channels == 1 else image)
    return np.asarray(whole.resize((width, height), FILTERS.index("bilinear"), box)).reshape(image.shape)


def _box(
    height: int, width: int, areas: tuple[float, float], aspect: float, random: np.random.Generator
) -> tuple[float, float, float, float]:
    """Draw a rectangle, and return its left, top, right and bottom edges.

    It covers a fraction of the image in the range `areas`, and its aspect ratio is stretched by up to `aspect`.
    """
    area = random.uniform(*areas)
    stretch = math.sqrt(min(aspect, 1 / area) ** random.uniform(-1, 1))
    across, down = min(1.0, math.sqrt(area) * stretch), min(1.0, math.sqrt(area) / stretch)
    left, top = random.random(2) * (1 - across, 1 - down)
    return left * width, top * height, min(1.0, left + across) * width, min(1.0, top + down) * height
