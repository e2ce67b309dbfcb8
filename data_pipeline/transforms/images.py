"""Decode image files, and resize them to the pixels that a model reads."""

import io
import math
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import PositiveInt

from polyhead.data_pipeline.config import Section
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Field
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.inputs.file import File

# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = {
    "JPEG": ".jpg .jpeg .jfif",
    "PNG": ".png",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "BMP": ".bmp",
    "GIF": ".gif",
    "TIFF": ".tif .tiff",
    "PPM": ".ppm .pgm .pbm .pnm",
}
_SUFFIXES = tuple(" ".join(_FORMATS.values()).split())

Filter = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
FILTERS = get_args(Filter)  # They are in the order of Pillow's numbers for them.


class Frame(Section):
    """A frame gives the size, the channels and the resampling filter of a model's input images.

    It is stored with shards and models, so a new key needs a default.
    """

    height: PositiveInt
    width: PositiveInt
    channels: Literal[1, 3]
    resample: Filter = "bilinear"

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> Self:
        return cls.model_validate(facts["images"])

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def fit(self, image: Any) -> np.ndarray:
        """Convert a Pillow image to a uint8 array of this `shape`. Its aspect ratio is not preserved."""
        image = image.convert("L" if self.channels == 1 else "RGB")
        return np.asarray(image.resize((self.width, self.height), FILTERS.index(self.resample))).reshape(self.shape)


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def as_field(images: np.ndarray) -> Field:
    """Flatten [images, height, width, channels] into a field with one sequence of bytes for each image."""
    return Field(images.reshape(-1), np.full(len(images), math.prod(images.shape[1:])))


def pillow() -> Any:
    """Import `PIL.Image`, which is an optional dependency."""
    return require("PIL.Image", "vision")


def read(file: File) -> Any:
    return decode(file.head(-1), file.name)


def decode(content: bytes, name: str) -> Any:
    """Return a Pillow image in mode L or RGB, turned upright by its EXIF data. An animation gives its first frame."""
    library, operations = pillow(), require("PIL.ImageOps", "vision")
    library.init()
    try:
        image = library.open(io.BytesIO(content), formats=[kind for kind in _FORMATS if kind in library.OPEN])
        return _eight_bit(operations.exif_transpose(image))
    except library.UnidentifiedImageError:
        problem = f"is no image in any of the formats {', '.join(_FORMATS)}" if content else "is empty"
    except library.DecompressionBombError:
        problem = f"has more than {2 * library.MAX_IMAGE_PIXELS:,} pixels, which is the limit"
    except Exception as error:  # Each decoder raises errors of its own.
        problem = f"is a damaged image: {str(error).rstrip('.') or type(error).__name__}"
    raise InputError(f"{name} {problem}.")


def _eight_bit(image: Any) -> Any:
    """Convert an image to 8-bit L or RGB.

    Pillow's own conversion would clip 16-bit and floating-point values, and leave a white or a black square.
    """
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not ((values >= 0) & (values <= 1)).all():
            raise ValueError("its values are neither 16-bit nor between 0 and 1")
        return pillow().fromarray((values * 255).round().astype(np.uint8))
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
