"""The text classification task trains or fine-tunes BERT with a classification head."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.train.kernels import Kernels
from polyhead.train.models.bert import Bert
from polyhead.train.models.classifier import Classifier
from polyhead.train.models.cost import StackCost
from polyhead.train.nn.variant import Site
from polyhead.train.storage.model_folder import ModelMetadata
from polyhead.train.tasks.classification import Classification

_BODY_PREFIXES = ("embedding", "segment_embedding", "encoder.", "pooler.")


@dataclass(frozen=True)
class TextClassification(Classification):
    """This task gives one class to each text, or to each pair of texts."""

    @property
    def cost(self) -> StackCost:
        return self.stack_cost()

    def build(self, kernels: Kernels, *, recompute: bool) -> Classifier:
        body = Bert(Site(self.model, kernels, "encoder", recompute=recompute), self.vocab_size)
        return Classifier(body, self.model.width, len(self.classes), self.model.dropout)

    def inherit(self, weights: dict[str, Tensor], origin: ModelMetadata) -> dict[str, Tensor]:
        """Also accept a masked language model, whose encoder becomes the classifier's body."""
        weights = {"body." * name.startswith(_BODY_PREFIXES) + name: weight for name, weight in weights.items()}
        return super().inherit(weights, origin)

    def collate(self, examples: Examples) -> Batch:
        """Turn examples into a batch. At inference they have no label, and the batch has none either."""
        names = {"tokens": "tokens", "segments": "segments", "label": "labels"}
        tensors = {names[name]: torch.tensor(field.tokens).long() for name, field in examples.fields.items()}
        lengths, outputs = examples["tokens"].lengths, len(examples) * (self.model.width + len(self.facts["classes"]))
        flops = self.cost.stack_flops(lengths, outputs=outputs)
        return Batch(tensors, {"tokens": Layout.of(lengths)}, len(examples), flops)

    def synthetic(self, count: int, *lengths: int) -> Batch:
        tokens = np.random.default_rng(0).integers(self.vocab_size, size=(count, lengths[0]))
        return self.collate(Examples.of(tokens=tokens.tolist(), segments=(0 * tokens).tolist(), label=[[0]] * count))


TASK = TextClassification
