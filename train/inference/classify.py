"""Run a stored classifier on texts or on image files."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import Batch
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs.file import File
from polyhead.data_pipeline.kinds.labelled import encode
from polyhead.data_pipeline.transforms import images
from polyhead.train.inference.limits import LONGEST_LINE
from polyhead.train.inference.precision import placed, without_overflow
from polyhead.train.storage.model_folder import StoredModel

log = logging.getLogger(__name__)

TEXTS, IMAGES = "text_classification", "image_classification"


class StoredClassifier:
    """This class loads a text or image classifier, and yields logits in the order of its `classes`."""

    def __init__(self, path: str | os.PathLike[str], device: torch.device, precision: str = "fp32") -> None:
        stored = StoredModel.load(path, (TEXTS, IMAGES))
        self.metadata, self.classes = stored.metadata, stored.metadata.facts["classes"]
        if not self.classes:
            raise InputError(f"{path} is an encoder that has no classes yet. Fine-tune it with train.init_from.")
        self._model, self._device = placed(stored.model, device, precision), device
        self._task = self.metadata.make_task(stored.vocabulary)

    def texts(self, rows: Sequence[Sequence[str]]) -> Iterator[Tensor]:
        """Yield the logits of each row, which is one text or a pair. Long rows are truncated, with a warning."""
        if long := sum(any(len(text) > LONGEST_LINE for text in row) for row in rows):
            log.warning(f"{long:,} texts are read only up to their first {LONGEST_LINE:,} characters")
            rows = [[text[:LONGEST_LINE] for text in row] for row in rows]
        examples, cut = encode(rows, self._task.vocabulary, limit := self.metadata.facts["max_length"])
        if cut:
            log.warning(f"{cut:,} texts are cut to the model's {limit} tokens")
        for some in examples.cut(self._task.batch_size):
            yield from self._logits(self._task.collate(some))

    def images(self, paths: Iterable[Path]) -> Iterator[Tensor]:
        """Yield the logits of each image file, reading one batch of files at a time."""
        pixels = (self._task.frame.fit(images.read(File.at(path))) for path in paths)
        while some := list(islice(pixels, self._task.batch_size)):
            yield from self._logits(self._task.batch(np.stack(some)))

    @torch.inference_mode()
    def _logits(self, batch: Batch) -> Tensor:
        return without_overflow(self._model, lambda model: model.logits(batch.to(self._device)).float().cpu())
