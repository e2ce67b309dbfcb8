"""This module defines `Task`, the interface between the trainer and whatever a model is trained to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import IGNORE, Batch
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.loading.loader import Loader
from polyhead.data_pipeline.loading.order import mix
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.vocabulary import NoVocabulary
from polyhead.train.kernels import PLAIN, Kernels
from polyhead.train.models.cost import StackCost
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import ModelMetadata
from polyhead.train.tasks.evaluation import Evaluation, Trial


@dataclass(frozen=True)
class Task:
    """A task builds a model, collates examples into batches for it, and evaluates it.

    A subclass implements `build`, `collate`, `synthetic`, `evaluate` and `cost`. The other methods have defaults.
    """

    # A pass may be captured as a CUDA graph if every tensor has a layout and the model never synchronises with the GPU.
    graphs: ClassVar[bool] = False

    model: ModelConfig
    vocab_size: int  # 0 where there is no text
    options: Any = None  # the `task` section of the config
    facts: Mapping[str, Any] = field(default_factory=dict)  # properties of the data, such as its classes
    vocabulary: Vocabulary = field(default_factory=NoVocabulary)

    def build(self, kernels: Kernels, *, recompute: bool) -> nn.Module:
        """Build the model, which maps (batch, label smoothing) to its summed loss with and without smoothing.

        The model must have no buffers. A stored model is built on the meta device, and without `vocabulary`.
        `recompute` turns on activation checkpointing.
        """
        raise NotImplementedError

    def inherit(self, weights: dict[str, Tensor], origin: ModelMetadata) -> dict[str, Tensor]:
        """Return those weights of `train.init_from` that the model starts with. The rest are initialised at random."""
        return weights

    def draw(self, pack: Examples, rng: np.random.Generator) -> Examples:
        """Return a pack of examples with the task's random masking, augmentation or noise applied.

        `rng` depends on the seed, the epoch and the pack, but not on the number of ranks.
        """
        return pack

    def loader(self, loader: Loader, seed: int) -> Loader:
        """Return the trainer's data loader with the task's changes, such as `draw` or another data order."""

        def draw(pack: Examples, position: int) -> Examples:
            return self.draw(pack, np.random.default_rng(mix(seed, position)))

        # Seeding a generator for each pack takes time, so a task that does not override `draw` skips it.
        return loader if type(self).draw is Task.draw else replace(loader, draw=draw)

    def carried(self) -> dict[str, Tensor]:
        """Return the state that this rank carries from step to step, to be saved in the checkpoint.

        No two ranks may use the same name.
        """
        return {}

    def restore(self, carried: Mapping[str, Tensor]) -> None:
        """Resume from the state that `carried` returned, merged over all ranks."""

    def collate(self, examples: Examples) -> Batch:
        """Turn examples into a batch. A step's loss is divided by the sum of its batches' `count`."""
        raise NotImplementedError

    def synthetic(self, count: int, *lengths: int) -> Batch:
        """Return a batch of `count` random examples, for measuring memory or speed.

        A task with sentence pairs may be given one length for each side.
        """
        raise NotImplementedError

    def idle(self) -> Batch:
        """Return a batch that adds no loss, for a rank that must take part in a pass but has no examples left."""
        batch = self.synthetic(1, 2)
        labels = torch.full_like(batch.tensors["labels"], IGNORE)
        return replace(batch, tensors={**batch.tensors, "labels": labels}, count=0, flops=0.0)

    def evaluate(self, model: Any, trial: Trial) -> Evaluation:
        """Score the model on one split. Every rank must call this, and every rank gets the whole result."""
        raise NotImplementedError

    @property
    def cost(self) -> Any:
        """Return the `Cost` or `StackCost` that counts the model's parameters and estimates its memory."""
        raise NotImplementedError

    def flops(self, *lengths: float) -> float:
        """Return the FLOPs of training on one example that has these mean lengths."""
        return self.synthetic(1, *(max(1, round(length)) for length in lengths)).flops

    def stack_cost(self, positions: int = 1) -> StackCost:
        """Return the cost of an encoder-only or decoder-only model.

        Each unit that the batch size counts takes `positions` positions in the stack. An image takes all its patches.
        """
        return StackCost(self.model, self.vocab_size, positions, self._count_parameters)

    def _count_parameters(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in self.build(PLAIN, recompute=False).parameters())
