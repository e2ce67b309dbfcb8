"""Text classification and image classification share this base task and its scores."""

from dataclasses import dataclass
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from polyhead.train.inference.precision import without_overflow
from polyhead.train.models.classifier import Classifier, class_losses
from polyhead.train.storage.model_folder import ModelMetadata
from polyhead.train.tasks.base import Task
from polyhead.train.tasks.evaluation import Evaluation, Trial


@dataclass(frozen=True)
class Classification(Task):
    """This base task gives each example one class, and is scored by accuracy and macro-F1."""

    inference_positions: ClassVar[int] = 4096  # the positions in one batch without gradients

    @property
    def classes(self) -> list[str]:
        return list(self.facts["classes"])

    @property
    def batch_size(self) -> int:
        """Return the batch size for inference, in the unit that `Examples.cut` counts: tokens, or images."""
        return self.inference_positions

    def inherit(self, weights: dict[str, Tensor], origin: ModelMetadata) -> dict[str, Tensor]:
        """Keep the body's weights, and the head's too if the original model knows all of this task's classes."""
        theirs, kept = origin.facts.get("classes", []), {n: w for n, w in weights.items() if n.startswith("body.")}
        if set(self.classes) <= set(theirs):
            rows = [theirs.index(name) for name in self.classes]
            kept |= {name: weights[name][rows] for name in ("head.weight", "head.bias")}
        return kept

    def evaluate(self, model: Classifier, trial: Trial) -> Evaluation:
        loss, local = 0.0, []
        with torch.inference_mode():
            for examples in trial.shares(self.batch_size):
                batch = self.collate(examples).to(trial.ranks.device)
                logits, labels = without_overflow(model, methodcaller("logits", batch)), batch.tensors["labels"]
                loss += float(class_losses(logits, labels).sum())
                local += torch.stack([labels, logits.argmax(1)], 1).tolist()
        labels, predictions = np.array(trial.in_order(local)).T
        scores = {"loss": trial.total([loss])[0] / len(labels), **class_scores(labels, predictions)}
        classes = self.classes
        return Evaluation(scores, outputs=[classes[number] for number in predictions])


def class_scores(labels: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
    """Return accuracy and macro-F1, which is the mean over the classes that occur in the labels or the predictions."""
    occurrences = np.bincount(np.concatenate([labels, predictions]))
    correct = np.bincount(labels[labels == predictions], minlength=len(occurrences))
    f1 = 2 * correct[occurrences > 0] / occurrences[occurrences > 0]
    return {"accuracy": float(correct.sum() / len(labels)), "macro_f1": float(f1.mean()), "examples": len(labels)}
