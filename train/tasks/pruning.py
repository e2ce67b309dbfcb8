"""The pruning task is the first phase of `polyhead prune`: it learns which attention heads can be removed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.train.kernels import PLAIN, Kernels
from polyhead.train.models.cost import Cost
from polyhead.train.pruning.gates import NOISE, Gated
from polyhead.train.tasks.translation import TranslationTask


@dataclass(frozen=True)
class _GatedCost(Cost):
    """This is the cost of a translation model, plus one parameter for each gate."""

    gates: int

    @cached_property
    def parameters(self) -> int:
        return Cost(self.model, self.vocab_size).parameters + self.gates


class Pruning(TranslationTask):
    """This task trains a translation model that has a learned stochastic gate on each candidate attention head."""

    graphs = False

    def build(self, kernels: Kernels, *, recompute: bool) -> Gated:
        return Gated(self.model, self.vocab_size, kernels, self.options)

    def draw(self, pack: Examples, rng: np.random.Generator) -> Examples:
        """Add the noise that samples the gates. Each pair has its own, which is the same on any number of ranks."""
        noise = rng.integers(256, size=len(pack) * self._gates, dtype=np.uint8)
        return Examples({**pack.fields, NOISE: Field(noise, np.full(len(pack), self._gates))})

    def collate(self, examples: Examples) -> Batch:
        batch = super().collate(examples)
        if NOISE not in examples.fields:
            return batch
        noise = (examples[NOISE].tokens.reshape(len(examples), -1).astype(np.float32) + 0.5) / 256
        return replace(batch, tensors={**batch.tensors, NOISE: torch.from_numpy(noise)})

    @property
    def cost(self) -> Cost:
        return _GatedCost(self.model, self.vocab_size, self._gates)

    @cached_property
    def _gates(self) -> int:
        with torch.device("meta"):
            return len(self.build(PLAIN, recompute=False).kinds)


TASK = Pruning
