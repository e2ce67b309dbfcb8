"""Read the IDX files that MNIST and Fashion-MNIST come in: one of greyscale images, and one of their labels."""

import math
import re

import numpy as np

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File

_BYTES = b"\0\0\x08"  # then the number of dimensions, and the size of each


def is_idx(name: str) -> bool:
    return bool(re.search(r"idx[13]-ubyte[^/]*$", name))


def read(files: list[File]) -> tuple[np.ndarray, np.ndarray]:
    """Return the images as [images, height, width] and the labels as [images], from two files in either order."""
    arrays = {array.ndim: array for array in map(_array, files[:2])}
    if len(files) != 2 or arrays.keys() != {1, 3}:
        names = ", ".join(file.name for file in files[:4])
        raise InputError(
            f"a split takes one IDX file of images and one of labels, not {names}. Name both, as in 'DIR/train-*'."
        )
    if len(arrays[3]) != len(arrays[1]):
        raise InputError(
            f"{files[0].name} and {files[1].name} hold {len(arrays[3]):,} images and {len(arrays[1]):,} labels."
        )
    return arrays[3], arrays[1]


def _array(file: File) -> np.ndarray:
    content = file.head(-1)
    if content[:4] not in (_BYTES + b"\1", _BYTES + b"\3") or len(content) < (start := 4 + 4 * content[3]):
        raise InputError(f"{file.name} is no IDX file of images or labels.")
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    if not all(shape):
        raise InputError(f"{file.name} is empty.")
    if len(content) - start != math.prod(shape):
        raise InputError(
            f"{file.name} is cut or damaged: it announces {math.prod(shape):,} values and has {len(content) - start:,}."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
