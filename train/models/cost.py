"""This module estimates what a model costs to train, in parameters, FLOPs and memory.

`Cost` describes an encoder-decoder, and `StackCost` a model with a single stack, such as GPT, BERT or ViT.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from polyhead.train.kernels.fused_attention import LONG
from polyhead.train.kernels.loss import chunk_rows
from polyhead.train.kernels.tiles import band_keys
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.probe import Probe, probe

# Both tables are keyed by whether the run is on a GPU. A process uses this much memory before its first tensor: for
# Python, torch and DeepSpeed, or on a GPU for CUDA and NCCL.
RUNTIME_BYTES = {False: 0.42e9, True: 1.5e9}
REDUCE_BUCKET = {False: 1 << 21, True: 1 << 25}  # the number of elements that ZeRO reduces at once


@dataclass(frozen=True)
class Cost:
    """This class estimates the parameters, FLOPs and training memory of an encoder-decoder model."""

    model: ModelConfig
    vocab_size: int

    @property
    def _inner(self) -> int:
        """Return the width of all heads' keys plus that of their values."""
        return self.model.heads * sum(self.model.head_widths)

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in Seq2Seq(self.model, self.vocab_size).parameters())

    def flops(self, sources: np.ndarray, targets: np.ndarray) -> float:
        """Return the matrix-product FLOPs of a forward and a backward pass over unpadded pairs of these lengths."""
        encoder, decoder = _probes(self.model)
        logits = self.vocab_size * self.model.width * float(targets.sum())
        return encoder.flops(sources) + decoder.flops(targets, sources) + 6 * logits

    def activation_bytes(self, tokens: float, length: float, *, itemsize: int, gpu: bool, recompute: bool) -> float:
        """Estimate the activation memory at the start of the backward pass.

        The source and the target each have `tokens` tokens, in sequences of `length`.
        """
        m, layers = self.model, self.model.encoder_layers + self.model.decoder_layers
        sublayer = 2 * m.width * itemsize + (0 if gpu or m.dropout == 0 else m.width)  # its input, its sum, its mask
        attention = sublayer + 2.1 * self._inner * itemsize
        if _stores_weights(m, length, gpu):
            attention += m.heads * length * itemsize * (2 if m.attention_dropout else 1)
        feed_forward: float = sublayer + m.ffn_width * itemsize
        attentions = 2 if m.encoder_layers else 1  # in a decoder's block
        stored = layers * feed_forward + (m.encoder_layers + attentions * m.decoder_layers) * attention
        if m.variants:
            plain = m.model_copy(update={"variants": {}, "window": None})
            beyond_plain = (_stored(m, length, gpu) - _stored(plain, length, gpu)) * itemsize
            stored, feed_forward = stored + beyond_plain, feed_forward + beyond_plain / layers
        if recompute:
            stored = layers * m.width * itemsize + 2 * attention + feed_forward
        passing = (m.ffn_width + 4 * m.width) * itemsize
        logits = min(tokens, chunk_rows(self.vocab_size, gpu)) * self.vocab_size * itemsize
        return tokens * (stored + passing) + logits

    def state_bytes(
        self, stage: int, ranks: int, *, itemsize: int, gpu: bool, offload: bool, frozen: int = 0
    ) -> tuple[float, float]:
        """Estimate one rank's memory for weights, gradients and optimizer state at this ZeRO stage.

        The first figure holds during the backward pass, and the second at the peak of the optimizer step. `frozen`
        parameters have neither gradients nor optimizer state.
        """
        n = self.parameters - frozen
        shard = n / ranks if stage else n
        weights = itemsize * self.parameters / (ranks if stage == 3 else 1)
        gradients = itemsize * (shard if stage >= 2 else n)
        masters = 4 * shard if stage or itemsize < 4 else 0
        optimizer = 0 if offload and gpu else masters + 8 * shard
        buckets = 2 * itemsize * min(n, REDUCE_BUCKET[gpu])
        # ZeRO copies its share of the gradient into one flat tensor, and that again into fp32.
        flat = 0 if offload and gpu else shard * (itemsize + (4 if itemsize < 4 else 0))
        steady = weights + gradients + optimizer + buckets
        return steady, steady + flat


def _probes(model: ModelConfig) -> tuple[Probe, Probe]:
    return probe(model, "encoder"), probe(model, "decoder", reads_encoder=model.encoder_layers > 0)


def _stores_weights(model: ModelConfig, length: float, gpu: bool) -> bool:
    """Return whether default attention saves its weights for the backward pass. The fused kernels do not.

    On a CPU this assumes the portable kernels, which any host may have to fall back to.
    """
    return not gpu and (length < LONG or model.attention_dropout > 0)


def _stored(model: ModelConfig, length: float, gpu: bool) -> float:
    """Return how many activation values the stacks save for each token."""
    stacks, weights = _probes(model), 0.0
    for attention in (attention for stack in stacks for attention in stack.attentions):
        if attention.window is not None and attention.window < length - 1:
            weights += attention.heads * band_keys(attention.window, attention.kind == "decoder")
        elif attention.scoring is not None or _stores_weights(model, length, gpu):
            weights += attention.heads * length
    return sum(stack.stored for stack in stacks) + weights * (2 if model.attention_dropout else 1)


@dataclass(frozen=True)
class StackCost(Cost):
    """This class estimates the costs of a model that has a single stack."""

    positions: int  # the stack's positions for each token that a batch counts; for an image, all its patches
    count_parameters: Callable[[], int]

    @cached_property
    def parameters(self) -> int:
        return self.count_parameters()

    def stack_flops(self, lengths: np.ndarray, *, causal: bool = False, outputs: float = 0) -> float:
        """Return the FLOPs of a forward and a backward pass over these lengths, with `outputs` logits in all."""
        layers = probe(self.model, "decoder" if causal else "encoder")
        return layers.flops(lengths) + 6 * float(outputs) * self.model.width

    def activation_bytes(self, tokens: float, length: float, *, itemsize: int, gpu: bool, recompute: bool) -> float:
        return Cost(self.model, max(1, self.vocab_size)).activation_bytes(
            tokens * self.positions, length * self.positions, itemsize=itemsize, gpu=gpu, recompute=recompute
        )
