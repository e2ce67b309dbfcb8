"""Generated image files for tests."""

from itertools import islice

import numpy as np
from PIL import Image

from polyhead.data_pipeline.readers import shapes


def noise(seed, height=40, width=30):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def class_folders(root, count, split="train"):
    """Returns each file with its class and its pixels."""
    written = []
    for number, (label, pixels) in enumerate(islice(shapes.generate(split), count)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path := root / label / f"{number:03}.png")
        written.append((path, label, pixels))
    return written
