"""Translating text with a trained model."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.model_folder import WEIGHTS, Description, find_model, load_tensors
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.search import beam_search

_BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}


class Translator:
    """Make one with `Translator.load`."""

    def __init__(self, model: Seq2Seq, vocabulary: Vocabulary, description: Description) -> None:
        self._model, self._vocabulary, self._defaults = model, vocabulary, description.decode

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str | None = None) -> "Translator":
        """`path` is a run folder, a checkpoint or a model folder. The device is a GPU where there is one."""
        folder = find_model(Path(path).expanduser())
        description, vocabulary = Description.load(folder), Vocabulary.load(folder)
        if len(vocabulary) != description.vocab_size:
            raise InputError(f"the vocabulary in {folder} does not belong to its model.")
        target = _device(device)
        try:
            model = description.build(load_tensors(folder / WEIGHTS), torch.device("cpu"))
        except RuntimeError:
            raise InputError(f"{folder / WEIGHTS} does not hold the model that config.json describes.") from None
        return cls(model.to(target), vocabulary, description)

    def translate(
        self,
        texts: Sequence[str],
        *,
        beam: int | None = None,
        alpha: float | None = None,
        batch_tokens: int | None = None,
    ) -> list[str]:
        """One line for each text, in order; a blank text gets an empty one.

        `beam` and `alpha`, the exponent of the length penalty, default to those of the run that trained the model.
        `batch_tokens` bounds the source tokens of a batch, and changes only speed and memory.
        """
        if isinstance(texts, str):
            raise TypeError("translate takes a list of texts, not one text")
        beam = self._defaults.beam if beam is None else beam
        alpha = self._defaults.alpha if alpha is None else alpha
        if batch_tokens is None:
            batch_tokens = _BATCH_TOKENS.get(self._model.embedding.device.type, 2048)
        if beam < 1 or batch_tokens < 1 or not 0 <= alpha <= 10:
            raise InputError("the beam and the batch's tokens must be 1 or more, and alpha from 0 to 10.")
        texts = [text.removeprefix("\ufeff").strip() for text in texts]
        sources = self._vocabulary.encode(texts)
        outputs = [""] * len(texts)
        for batch in _batches({i: len(sources[i]) for i, text in enumerate(texts) if text}, batch_tokens):
            for i, hypothesis in zip(
                batch, beam_search(self._model, [sources[i] for i in batch], beam, alpha), strict=True
            ):
                # Byte pieces can spell a line break, which would shift every later line of a file.
                outputs[i] = " ".join(self._vocabulary.decode(hypothesis.tokens).splitlines()).strip()
        return outputs


def _batches(lengths: dict[int, int], tokens: int) -> Iterator[list[int]]:
    order = sorted(lengths, key=lambda i: -lengths[i])
    start = 0
    while start < len(order):
        size = max(1, tokens // lengths[order[start]])
        yield order[start : start + size]
        start += size


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.ones(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"this machine has no device {name}. Try cpu, or cuda where there is a GPU.") from None
