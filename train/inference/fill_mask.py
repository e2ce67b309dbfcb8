"""Run a stored BERT to predict the token at each [MASK], and whether one text follows another."""

import os
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.transforms.segments import framed
from polyhead.train.inference.limits import LONGEST_LINE, LONGEST_READ
from polyhead.train.inference.precision import placed, without_overflow
from polyhead.train.storage.model_folder import StoredModel

MASK = "[MASK]"


class MaskFiller:
    """This class loads a masked language model, and runs it on texts in which the user has typed [MASK]."""

    def __init__(self, path: str | os.PathLike[str], device: torch.device, precision: str = "fp32") -> None:
        stored = StoredModel.load(path, ("masked_lm",))
        self._model, self._vocabulary, self._device = placed(stored.model, device, precision), stored.vocabulary, device
        self._task, self._pieces = stored.metadata.make_task(stored.vocabulary), stored.vocabulary.pieces()
        if stored.vocabulary.specials.mask is None:
            raise InputError(f"the vocabulary of {path} has no mask token.")

    @torch.inference_mode()
    def logits(self, *texts: str) -> tuple[Tensor, Tensor | None]:
        """Return the logits at the masks, of shape [masks, vocabulary], and the next-sentence logits.

        It takes one text or two. The next-sentence logits are indexed by the labels in `masking`, and are None for a
        single text or a model without that head.
        """
        if max(map(len, texts)) > LONGEST_LINE:
            raise InputError(f"the text has over {LONGEST_LINE:,} characters, which is the limit.")
        inputs, shape = framed([[*map(self._ids, texts)]], self._vocabulary.specials), self._task.model
        tokens = inputs["tokens"]
        if len(tokens.tokens) > (most := shape.max_positions if shape.positions == "learned" else LONGEST_READ):
            raise InputError(f"the text has {len(tokens.tokens):,} tokens, and the model takes {most}.")
        labels = replace(tokens, tokens=np.where(tokens.tokens == self._vocabulary.specials.mask, 0, IGNORE))
        examples = Examples({**inputs.fields, "labels": labels, **Examples.of(follows=[[IGNORE]]).fields})
        batch = self._task.collate(examples).to(self._device)
        masks, follows = without_overflow(self._model, lambda model: model.logits(batch))
        return masks.float().cpu(), follows[0].float().cpu() if follows is not None and len(texts) > 1 else None

    def spelling(self, token: int) -> str:
        """Return a token's text for display, or its subword if that text is blank or only part of a character."""
        return " ".join(self._vocabulary.decode([token]).split()).strip("\ufffd") or self._pieces[token]

    def _ids(self, text: str) -> list[int]:
        """Tokenise a text that contains [MASK]. A space before a mask belongs to the hidden token."""
        first, *others = (part.rstrip() for part in text.strip().split(MASK))
        # Each part is tokenised after a line feed that is then dropped, so that SentencePiece does not take a "."
        # after a mask for the start of a word.
        ids, feed, *rest = self._vocabulary.tokenize([first, "\n", *("\n" + part for part in others)])
        for part in rest:
            ids += [self._vocabulary.specials.mask or 0, *part[len(feed) :]]
        return ids
