"""This module implements the Vision Transformer (Dosovitskiy et al., 2021), without its classification head."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.transforms.images import Frame
from polyhead.train.nn.attention import linear
from polyhead.train.nn.encoder import Encoder
from polyhead.train.nn.variant import Site


def grid(frame: Frame, patch_size: int) -> tuple[int, int]:
    """Return the number of rows and of columns of patches."""
    return frame.height // patch_size, frame.width // patch_size


class Vit(nn.Module):
    """The Vision Transformer embeds an image's patches, and encodes them together with a class token."""

    def __init__(self, site: Site, frame: Frame, patch_size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        (rows, columns), width = grid(frame, patch_size), site.config.width
        self._tiled = -1, rows, patch_size, columns, patch_size, frame.channels
        self._scale_and_shift = [[1 / (255 * one) for one in std], [-a / b for a, b in zip(mean, std, strict=True)]]
        self.patch_embedding = linear(patch_size**2 * frame.channels, width)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        config = site.config.model_copy(update={"max_positions": rows * columns + 1})
        self.encoder = Encoder(replace(site, config=config))

    def forward(self, batch: Batch) -> Tensor:
        """Return the final state of each image's class token, [images, width].

        The images arrive as bytes and are normalised here, since bytes take a quarter of the transfer that floats
        would.
        """
        layout, patches = batch.layouts["patches"], batch.tensors["images"].view(self._tiled).transpose(2, 3)
        scale, shift = torch.tensor(self._scale_and_shift).to(patches.device, non_blocking=True)
        patches = torch.addcmul(shift, patches.contiguous(), scale).flatten(3).flatten(1, 2)
        x = self.patch_embedding(patches.to(self.class_embedding.dtype))
        x = torch.cat([self.class_embedding.expand(len(x), 1, -1), x], 1)
        return self.encoder(x.flatten(0, 1), layout, layout.offsets[:-1])


def resized_positions(positions: Tensor, old: tuple[int, int], new: tuple[int, int]) -> Tensor:
    """Interpolate the position embeddings to another grid of patches, as in the paper.

    The first row belongs to the class token and is kept.
    """
    plane = positions[1:].T.unflatten(1, old)[None]
    return torch.cat([positions[:1], F.interpolate(plane, new, mode="bicubic")[0].flatten(1).T])
