"""The image classification task trains a Vision Transformer (ViT)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.transforms.images import Frame, as_field
from polyhead.train.kernels import Kernels
from polyhead.train.models.classifier import Classifier
from polyhead.train.models.cost import StackCost
from polyhead.train.models.vit import Vit, grid, resized_positions
from polyhead.train.nn.variant import Site
from polyhead.train.storage.model_folder import ModelMetadata
from polyhead.train.tasks.classification import Classification

POSITIONS = "body.encoder.inputs.positions"


@dataclass(frozen=True)
class ImageClassification(Classification):
    """This task gives each image one class. Its batch sizes count images instead of tokens."""

    @cached_property
    def frame(self) -> Frame:
        """Return the size, channels and resampling filter that every image is converted to."""
        return Frame.of(self.facts)

    @cached_property
    def cost(self) -> StackCost:
        return self.stack_cost(math.prod(grid(self.frame, self.options.patch_size)) + 1)

    @property
    def batch_size(self) -> int:
        return max(1, self.inference_positions // self.cost.positions)

    def build(self, kernels: Kernels, *, recompute: bool) -> Classifier:
        site, options = Site(self.model, kernels, "encoder", recompute=recompute), self.options
        body = Vit(site, self.frame, options.patch_size, options.mean, options.std)
        return Classifier(body, self.model.width, len(self.classes))

    def inherit(self, weights: dict[str, Tensor], origin: ModelMetadata) -> dict[str, Tensor]:
        """Also interpolate the position embeddings if the image size differs from the original model's."""
        weights = super().inherit(weights, origin)
        old, new = (grid(frame, self.options.patch_size) for frame in (Frame.of(origin.facts), self.frame))
        if old != new and POSITIONS in weights:
            weights[POSITIONS] = resized_positions(weights[POSITIONS], old, new)
        return weights

    def draw(self, pack: Examples, rng: np.random.Generator) -> Examples:
        """Apply the configured data augmentation to the pack's images."""
        images = self.options.apply(pack["image"].tokens.reshape(-1, *self.frame.shape), rng)
        return Examples({**pack.fields, "image": as_field(images)})

    def collate(self, examples: Examples) -> Batch:
        return self.batch(examples["image"].tokens.reshape(-1, *self.frame.shape), examples["label"].tokens)

    def batch(self, images: np.ndarray, labels: np.ndarray | None = None) -> Batch:
        """Make a batch from uint8 images of shape [images, height, width, channels]. Inference passes no labels."""
        count, positions = len(images), self.cost.positions
        tensors = {"images": torch.tensor(images)} | ({} if labels is None else {"labels": torch.tensor(labels).long()})
        layout = Layout.of(np.full(count, positions))
        # Each pixel value costs one row of the patch embedding, just as each logit costs one row of the head.
        flops = self.cost.stack_flops(layout.lengths, outputs=images.size + count * len(self.facts["classes"]))
        return Batch(tensors, {"patches": layout}, count, flops)

    def synthetic(self, count: int, *lengths: int) -> Batch:
        rng = np.random.default_rng(0)
        images = rng.integers(256, size=(count, *self.frame.shape), dtype=np.uint8)
        return self.batch(images, rng.integers(len(self.classes), size=count))


TASK = ImageClassification
