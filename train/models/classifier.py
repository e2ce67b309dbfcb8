"""This module holds the classification head and loss that text and image classifiers share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import IGNORE, Batch
from polyhead.train.nn.stack import penalised


class Classifier(nn.Module):
    """A classifier puts dropout and a linear head on a `body` that maps a batch to [examples, width]."""

    def __init__(self, body: nn.Module, width: int, classes: int, dropout: float = 0.0) -> None:
        """Build the head unless `classes` is 0, as it is for an imported encoder that has not been fine-tuned."""
        super().__init__()
        self.body, self.dropout = body, nn.Dropout(dropout)
        if classes:
            self.head = nn.Linear(width, classes)
            nn.init.normal_(self.head.weight, std=0.02)
            nn.init.zeros_(self.head.bias)

    def logits(self, batch: Batch) -> Tensor:
        return self.head(self.dropout(self.body(batch)))

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor]:
        """Return the loss with and without label smoothing, each summed over the examples."""
        logits, labels = self.logits(batch), batch.tensors["labels"]
        smoothed = class_losses(logits, labels, smoothing).sum()
        return penalised(smoothed, self, batch.count), class_losses(logits.detach(), labels).sum()


def class_losses(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return each row's cross-entropy, computed in at least fp32."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none", label_smoothing=smoothing)
