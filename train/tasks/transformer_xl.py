"""The Transformer-XL task trains a language model that remembers earlier windows of the text."""

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polyhead.data_pipeline.batch import IGNORE, Batch
from polyhead.data_pipeline.examples import Examples, Field
from polyhead.data_pipeline.loading.loader import Loader
from polyhead.data_pipeline.loading.order import Streams
from polyhead.train.inference.precision import reader_without_overflow, without_overflow
from polyhead.train.kernels import Kernels
from polyhead.train.models.cost import StackCost
from polyhead.train.models.memories import Memories
from polyhead.train.models.transformer_xl import RecurrentReader, TransformerXL
from polyhead.train.tasks.evaluation import Evaluation, Trial
from polyhead.train.tasks.gpt import LanguageModelling, summed_losses

# An evaluation splits its text into streams. Each starts with an empty memory, so the streams are few and long.
_MOST_STREAMS, _WINDOWS_IN_STREAM = 16, 64


class RecurrentLanguageModelling(LanguageModelling):
    """This task reads the text in order, as several parallel streams that each carry a memory from step to step."""

    graphs = False

    @cached_property
    def memories(self) -> Memories:
        """Return the streams' memories for training. An evaluation makes its own."""
        return Memories(self.options.memory)

    def build(self, kernels: Kernels, *, recompute: bool) -> nn.Module:
        return TransformerXL(self.model, self.vocab_size, self.memories, kernels, recompute=recompute)

    @property
    def cost(self) -> StackCost:
        """Return an upper bound on the cost, in which each remembered token counts as a whole position."""
        return self.stack_cost(1 + -(-self.options.memory // self.facts["context"]))

    def loader(self, loader: Loader, seed: int) -> Loader:
        """Read the windows in order, and label each with its stream and with whether it starts the text."""
        order = Streams(len(loader.packs), loader.step_packs)

        def label(window: Examples, position: int) -> Examples:
            return _in_streams(window, np.array([position % order.streams]), np.array([order[position] == 0]))

        return replace(loader, order=order, draw=label)

    def carried(self) -> dict[str, Tensor]:
        return self.memories.tensors()

    def restore(self, carried: Mapping[str, Tensor]) -> None:
        self.memories.restore(carried)

    def collate(self, examples: Examples) -> Batch:
        """Make a dense batch. A text's last window is padded on the right, where no real token attends to it."""
        batch, lengths = super().collate(examples), examples["tokens"].lengths
        streams: list[Any] = [None] * len(examples)
        if "stream" in examples.fields:
            streams = list(zip(examples["stream"].tokens.tolist(), examples["starts"].tokens.tolist(), strict=True))
        real, tensors = torch.from_numpy(np.arange(lengths.max()) < lengths[:, None]).flatten(), {}
        for name, padding in (("decoder_input", 0), ("labels", IGNORE)):
            tensors[name] = torch.full(real.shape, padding).masked_scatter_(real, batch.tensors[name])
        # Each remembered token costs its key and value projections, whose inputs need no gradient. Each query then
        # spends two attention scores and one value product on it.
        m, remembered = self.model, self.options.memory * len(examples)
        keys, values = (m.heads * width for width in m.head_widths)
        memory_flops = remembered * (4 * m.width * (keys + values) + 6 * lengths.mean() * (2 * keys + values))
        return Batch(
            tensors, {}, batch.count, batch.flops + float(m.decoder_layers * memory_flops), {"streams": streams}
        )

    def reader(self, model: Any) -> Callable[[Sequence[int]], Tensor]:
        segment, memory = self.facts["context"], self.options.memory_in_use
        return reader_without_overflow(model, lambda each: RecurrentReader(each, segment, memory).read)

    @property
    def longest_prompt(self) -> int:
        return sys.maxsize

    def losses(self, model: Any, windows: Examples, smoothing: float, part: int = 0, parts: int = 1) -> np.ndarray:
        """Return the summed loss with and without label smoothing, over every `parts`-th stream from `part` on."""
        count = int(np.clip(len(windows) // _WINDOWS_IN_STREAM, 1, _MOST_STREAMS))
        length, own_streams = -(-len(windows) // count), np.arange(part, count, parts)
        batches = []
        for step in range(length):
            if len(active := own_streams[own_streams * length + step < len(windows)]):
                batches.append(self.collate(_in_streams(windows.take(active * length + step), active, active < 0)))

        def from_empty_memories(model: Any) -> np.ndarray:
            model = copy(model)  # The shallow copy shares the weights, and leaves the training memories alone.
            model.memories = Memories(self.options.memory_in_use)
            return summed_losses(model, batches, smoothing)

        return without_overflow(model, from_empty_memories)

    def evaluate(self, model: Any, trial: Trial) -> Evaluation:
        """Score the model. The final evaluation also reports its perplexity with the memory turned off."""
        result = super().evaluate(model, trial)
        if trial.final:
            windows, memoryless = trial.examples(), self.with_memory(0)
            sums = trial.total(memoryless.losses(model, windows, 0.0, trial.ranks.rank, trial.ranks.size))
            result.scores["perplexity_without_memory"] = self.scores(windows, *sums)["perplexity"]
        return result

    def with_memory(self, tokens: int) -> "RecurrentLanguageModelling":
        """Return a copy of the task that remembers this many tokens in evaluation and generation."""
        return replace(self, options=self.options.model_copy(update={"eval_memory": tokens}))


def _in_streams(windows: Examples, streams: np.ndarray, starts: np.ndarray) -> Examples:
    """Label each window with its stream, and with whether it starts the text."""
    ones = np.ones(len(windows), np.int32)
    return Examples({**windows.fields, "stream": Field(streams, ones), "starts": Field(starts, ones)})


TASK = RecurrentLanguageModelling
