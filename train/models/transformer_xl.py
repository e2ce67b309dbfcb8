"""This module implements Transformer-XL (Dai et al., 2019), a decoder that also attends to earlier segments.

Segments are dense here, [streams, length]. A memory holds each layer's past inputs, as [layers, streams, length,
width].
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.train.kernels import PORTABLE, Kernels
from polyhead.train.kernels.dropout import dropout_add
from polyhead.train.models.memories import Memories
from polyhead.train.nn.attention import linear
from polyhead.train.nn.blocks import Block
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.initialisation import random_table
from polyhead.train.nn.inputs import Inputs
from polyhead.train.nn.norm import final_norm
from polyhead.train.nn.positions import sinusoids
from polyhead.train.nn.stack import run
from polyhead.train.nn.variant import Site
from polyhead.train.search.transfers import upload


class RelativeAttention(nn.Module):
    """This attention covers the memory and the current segment, with relative positions.

    The score of query i for key j is (q_i + u) . k_j + (q_i + v) . W R_(i - j), with sinusoids R.
    """

    def __init__(self, site: Site) -> None:
        super().__init__()
        config = site.config
        self.heads, self.dropout = config.heads, config.attention_dropout
        self.sizes = keys, values = [config.heads * width for width in config.head_widths]
        self.query, self.relative = (nn.Linear(config.width, keys, bias=False) for _ in range(2))
        self.key_value = nn.Linear(config.width, keys + values, bias=False)
        self.output = linear(values, config.width)

    def forward(self, x: Tensor, memory: Tensor, biases: Tensor, mask: Tensor) -> Tensor:
        """Attend from `x`, [streams * length, width]. `biases` are u and v, and `mask` is added to the scores."""
        x = x.view(len(memory), -1, x.shape[1])
        length, reach = x.shape[1], x.shape[1] + memory.shape[1]
        k, v = map(self._by_head, self.key_value(torch.cat([memory, x], 1)).split(self.sizes, 2))
        q = self._by_head(self.query(x))
        by_content, by_distance = ((q + bias[:, None]) * q.shape[3] ** -0.5 for bias in biases)
        # This is the relative shift. The distances run from reach - 1 down to 0, with one to spare. With rows read
        # one column shorter, each query's scores shift to its own keys; what shifts in from the next row belongs to
        # later keys, which are masked.
        distances = self._by_head(self.relative(F.pad(sinusoids(reach, x)[:reach].flip(0), (0, 0, 0, 1)))[None])
        shifted = (by_distance @ distances.mT).flatten(2).narrow(2, length - 1, length * reach)
        scores = (by_content @ k.mT).add_(shifted.unflatten(2, (length, reach))).add_(mask)
        weights = dropout_add(scores.softmax(3), None, self.dropout if self.training else 0.0)
        return self.output((weights @ v).transpose(1, 2).flatten(2).flatten(0, 1))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class RecurrentBlock(Block):
    """This block's self-attention also reads the layer's memory of earlier segments."""

    def __init__(self, site: Site) -> None:
        super().__init__(site, RelativeAttention)

    def forward(self, x: Tensor, memory: Tensor, biases: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        if self.config.norm == "pre":
            memory = self.self_attention_norm(memory)
        x = self.residual(x, self.self_attention_norm, self.self_attention, memory, biases, mask)
        return self.residual(x, self.feed_forward_norm, self.feed_forward)


class TransformerXL(nn.Module):
    """This language model carries each stream's hidden states from one segment to the next."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        memories: Memories,
        kernels: Kernels = PORTABLE,
        *,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.config, self.memories, self.kernels, self.recompute = config, memories, kernels, recompute
        site = Site(config, kernels, "decoder")
        self.embedding = random_table(vocab_size, config.width)
        self.score_biases = nn.Parameter(torch.zeros(2, config.heads, config.head_widths[0]))  # all layers' u and v
        self.inputs, self.norm = Inputs(site), final_norm(site)
        self.layers = nn.ModuleList(RecurrentBlock(replace(site, depth=depth)) for depth in range(site.layers))

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor]:
        """Return the summed loss with and without label smoothing, reading and updating each stream's memory."""
        streams = batch.notes["streams"]
        memory, filled = self.memories.recall(streams, self.no_memory(len(streams)))
        x, states = self.decode(batch.tensors["decoder_input"].view(len(streams), -1), memory, filled)
        self.memories.keep(streams, states, [count + len(x) // len(streams) for count in filled])
        return self.kernels.smoothed_loss(x, self.embedding, batch.tensors["labels"], smoothing)

    def decode(self, tokens: Tensor, memory: Tensor, filled: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
        """Return the outputs, [streams * length, width], and the memory extended by this segment's detached states.

        Only the last `filled` positions of each stream's memory are real; by default all are.
        """
        (streams, length), past = tokens.shape, memory.shape[2]
        x = self.inputs(F.embedding(tokens.flatten(), self.embedding), Layout.of([length] * streams))
        mask = x.new_full((length, past + length), -torch.inf).triu(past + 1)
        if min(filled, default=past) < past:
            unused = torch.arange(past + length) < past - torch.tensor(filled)[:, None, None, None]
            mask = torch.where(unused.to(x.device), -torch.inf, mask)
        biases, inputs = self.score_biases.clone(), []  # ZeRO stage 3 empties the parameter before a recomputation
        for layer, remembered in zip(self.layers, memory, strict=True):
            inputs.append(x.detach().view(streams, length, -1))
            x = run(layer, self.recompute, x, remembered, biases, mask)
        return self.norm(x), torch.cat([memory, torch.stack(inputs)], 2)

    def no_memory(self, streams: int) -> Tensor:
        return self.embedding.new_zeros(len(self.layers), streams, 0, self.config.width)

    def logits(self, x: Tensor) -> Tensor:
        return F.linear(x, self.embedding)


class RecurrentReader:
    """This reader feeds a text of any length to the model in segments, remembering the last `memory` tokens."""

    def __init__(self, model: TransformerXL, segment: int, memory: int) -> None:
        self._model, self._segment, self._kept = model, segment, memory
        self._memory, self._place = model.no_memory(1), 0  # `_place` is the position in the current segment.

    def read(self, tokens: Sequence[int]) -> Tensor:
        """Append `tokens`, and return the next token's logits as an evaluation of the whole text would give them."""
        ids = upload(tokens, self._memory.device)[None]
        for part in ids.tensor_split(list(range(self._segment - self._place, len(tokens), self._segment)), 1):
            x, self._memory = self._model.decode(part, self._memory)
            if (place := (self._place + part.shape[1]) % self._segment) == 0:
                self._memory = self._memory[:, :, max(0, self._memory.shape[2] - self._kept) :]
            self._place = place
        return self._model.logits(x[-1])
