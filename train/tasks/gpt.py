"""The GPT task trains a causal language model on fixed-length windows of packed documents."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.kinds.documents import text_bytes
from polyhead.train.inference.generate import continuation
from polyhead.train.inference.precision import reader_without_overflow, without_overflow
from polyhead.train.kernels import Kernels
from polyhead.train.models.cost import StackCost
from polyhead.train.models.gpt import GPT, CachedReader
from polyhead.train.tasks.base import Task
from polyhead.train.tasks.evaluation import Evaluation, Trial, perplexity

SCORED_TOKENS = 2048  # the tokens in one evaluation batch
_SAMPLES, _PROMPT_TOKENS, _GENERATED_TOKENS = 3, 12, 32  # for the continuations that an evaluation shows


class LanguageModelling(Task):
    """This task trains a decoder to predict the next token, and scores it by perplexity and bits per byte."""

    graphs = True

    def build(self, kernels: Kernels, *, recompute: bool) -> nn.Module:
        return GPT(self.model, self.vocab_size, kernels, recompute=recompute)

    @property
    def cost(self) -> StackCost:
        return self.stack_cost()

    def collate(self, examples: Examples) -> Batch:
        windows = examples["tokens"]
        decoder_input = np.roll(windows.tokens, 1)
        decoder_input[windows.offsets[:-1]] = examples["before"].tokens
        arrays, count = {"decoder_input": decoder_input, "labels": windows.tokens}, len(decoder_input)
        return Batch(
            {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()},
            dict.fromkeys(arrays, Layout.of(windows.lengths)),
            count,
            self.cost.stack_flops(windows.lengths, causal=True, outputs=count * self.vocab_size),
        )

    def synthetic(self, count: int, *lengths: int) -> Batch:
        tokens = np.random.default_rng(0).integers(self.vocab_size, size=(count, lengths[0] + 1))
        return self.collate(Examples.of(before=tokens[:, :1].tolist(), tokens=tokens[:, 1:].tolist()))

    def reader(self, model: Any) -> Callable[[Sequence[int]], Tensor]:
        """Return a stateful function that takes a text's next tokens and returns the logits of the one after them."""
        return reader_without_overflow(model, lambda each: CachedReader(each, self.longest_prompt).read)

    @property
    def longest_prompt(self) -> int:
        """Return how many tokens of a prompt the model reads. Of a longer one it reads the end."""
        return self.model.max_positions if self.model.positions == "learned" else self.facts["context"]

    def losses(self, model: Any, windows: Examples, smoothing: float, part: int = 0, parts: int = 1) -> np.ndarray:
        """Return the summed loss with and without label smoothing, over every `parts`-th window from `part` on."""
        batches = windows.take(np.arange(part, len(windows), parts)).cut(SCORED_TOKENS)
        return without_overflow(
            model, partial(summed_losses, batches=[*map(self.collate, batches)], smoothing=smoothing)
        )

    def scores(self, windows: Examples, loss: float, unsmoothed: float) -> dict[str, Any]:
        """Turn the sums from `losses` into scores. EOS counts as a predicted token, but adds no bytes."""
        tokens = windows["tokens"].tokens
        size = text_bytes(tokens, self.vocabulary)
        return {
            "loss": loss / len(tokens),
            "perplexity": perplexity(unsmoothed / len(tokens)),
            "bits_per_byte": unsmoothed / math.log(2) / max(1, size),
            "tokens": len(tokens),
            "bytes": size,
        }

    def evaluate(self, model: Any, trial: Trial) -> Evaluation:
        ranks, windows = trial.ranks, trial.examples()
        sums = trial.total(self.losses(model, windows, trial.smoothing, ranks.rank, ranks.size))
        rows = []
        for ids in windows.take(np.arange(0, len(windows), -(-len(windows) // _SAMPLES)))["tokens"].tolist():
            generated = continuation(self.reader(model), self.vocabulary, ids[:_PROMPT_TOKENS], _GENERATED_TOKENS)
            rows.append([repr(self.vocabulary.decode(ids[:_PROMPT_TOKENS])), repr("".join(generated))])
        return Evaluation(self.scores(windows, *sums), ("prompt", "greedy"), rows)


@torch.inference_mode()
def summed_losses(model: Any, batches: Sequence[Batch], smoothing: float) -> np.ndarray:
    """Return the loss with and without label smoothing, each summed over the batches."""
    losses = [[float(loss) for loss in model(batch.to(model.embedding.device), smoothing)] for batch in batches]
    return np.sum([[0.0, 0.0], *losses], 0)


TASK = LanguageModelling
