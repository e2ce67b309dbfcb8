"""The encoder-decoder Transformer of Vaswani et al., 2017."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.train.kernels import PORTABLE, Kernels
from polyhead.train.nn.blocks import DecoderBlock, EncoderBlock, Norm
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.positions import sinusoids


class Seq2Seq(nn.Module):
    def __init__(
        self, config: ModelConfig, vocab_size: int, kernels: Kernels = PORTABLE, *, recompute: bool = False
    ) -> None:
        super().__init__()
        self.config, self.kernels, self.recompute = config, kernels, recompute
        # One matrix embeds both languages and projects to the output.
        self.embedding = nn.Parameter(torch.randn(vocab_size, config.width) * config.width**-0.5)
        self.encoder = nn.ModuleList(EncoderBlock(config, kernels) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(DecoderBlock(config, kernels) for _ in range(config.decoder_layers))
        self.encoder_norm, self.decoder_norm = (
            Norm(config.width, kernels) if config.norm == "pre" else nn.Identity() for _ in range(2)
        )

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor]:
        """The smoothed loss and the plain one, each summed over the target tokens."""
        source = batch.layouts["source"]
        memory = self.encode(batch.tensors["source"], source)
        x = self.decode(batch.tensors["previous"], batch.layouts["previous"], memory, source)
        return self.kernels.smoothed_loss(x, self.embedding, batch.tensors["labels"], smoothing)

    def encode(self, tokens: Tensor, layout: Layout) -> Tensor:
        x = self._embed(tokens, layout)
        for block in self.encoder:
            x = self._run(block, x, layout)
        return self.encoder_norm(x)

    def decode(self, tokens: Tensor, place: Layout | Cache, memory: Tensor, memory_layout: Layout) -> Tensor:
        """With a layout, whole sequences. With a cache, the newest token of each hypothesis, which joins the cache."""
        x = self._embed(tokens, place)
        for depth, block in enumerate(self.decoder):
            x = self._run(block, x, place, memory, memory_layout, depth)
        if isinstance(place, Cache):
            place.length += 1
        return self.decoder_norm(x)

    def log_probabilities(self, x: Tensor) -> Tensor:
        return F.linear(x, self.embedding).log_softmax(-1, dtype=torch.promote_types(x.dtype, torch.float32))

    def _embed(self, tokens: Tensor, place: Layout | Cache) -> Tensor:
        x = F.embedding(tokens, self.embedding)
        if isinstance(place, Cache):
            positions = sinusoids(place.length + 1, x)[place.length]
        else:
            positions = sinusoids(place.longest, x).index_select(0, place.positions)
        x = torch.add(positions, x, alpha=self.config.width**0.5)
        return self.kernels.dropout_add(x, None, self.config.dropout if self.training else 0.0)

    def _run(self, block: nn.Module, *arguments: Any) -> Tensor:
        if self.recompute and self.training:
            # The other kind compares the shapes of saved parameters, which ZeRO stage 3 empties in between.
            return checkpoint(block, *arguments, use_reentrant=True)
        return block(*arguments)
