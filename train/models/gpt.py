"""This module implements a decoder-only language model, as in GPT (Radford et al., 2018)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.train.kernels import PORTABLE, Kernels
from polyhead.train.models.prefill import can_prefill, prefill
from polyhead.train.nn.cache import Cache
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.initialisation import random_table
from polyhead.train.nn.inputs import Inputs
from polyhead.train.nn.norm import final_norm
from polyhead.train.nn.stack import penalised, stack
from polyhead.train.nn.variant import Site
from polyhead.train.search.transfers import upload


class GPT(nn.Module):
    """GPT predicts each next token with a causal stack. Its embedding is tied to its output projection."""

    def __init__(
        self, config: ModelConfig, vocab_size: int, kernels: Kernels = PORTABLE, *, recompute: bool = False
    ) -> None:
        super().__init__()
        self.config, self.kernels = config, kernels
        site = Site(config, kernels, "decoder", recompute=recompute)
        self.embedding = random_table(vocab_size, config.width)
        self.inputs, self.layers, self.norm = Inputs(site), stack(site), final_norm(site)

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor]:
        """Return the loss with and without label smoothing, each summed over the tokens."""
        x = self.decode(batch.tensors["decoder_input"], batch.layouts["decoder_input"])
        smoothed, plain = self.kernels.smoothed_loss(x, self.embedding, batch.tensors["labels"], smoothing)
        return penalised(smoothed, self, batch.count), plain

    def decode(self, tokens: Tensor, place: Layout | Cache) -> Tensor:
        """Return the final states of whole sequences given a layout, or of the newest token given a KV cache.

        The newest token is added to the cache.
        """
        return self.norm(self.layers(self.embed(tokens, place), place))

    def embed(self, tokens: Tensor, place: Layout | Cache) -> Tensor:
        return self.inputs(F.embedding(tokens, self.embedding), place)

    def logits(self, x: Tensor) -> Tensor:
        return F.linear(x, self.embedding)


class CachedReader:
    """This reader feeds one growing text to a GPT through a KV cache.

    Once the text outgrows `context`, the cache is rebuilt from the last half of a context, or from as many of the new
    tokens as fit if those are more.
    """

    def __init__(self, model: GPT, context: int) -> None:
        self._model, self._context, self._cache = model, context, Cache()
        self._tokens: list[int] = []

    def read(self, tokens: Sequence[int]) -> Tensor:
        """Append `tokens` to the text, and return the logits of the next token."""
        model, fresh = self._model, not self._tokens
        self._tokens += tokens
        if len(self._tokens) > self._context:
            tokens = self._tokens = self._tokens[-max(min(len(tokens), self._context), self._context // 2) :]
            self._cache, fresh = Cache(), True
        ids = upload(tokens, model.embedding.device)
        if fresh and can_prefill(model.layers):
            layout = Layout.of([len(ids)]).map(lambda tensor: upload(tensor, ids.device))
            x = model.norm(prefill(model.layers, model.embed(ids, layout), layout, self._cache))
        else:
            for token in ids.split(1):
                x = model.decode(token, self._cache)
        return model.logits(x[-1])
