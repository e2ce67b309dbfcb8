"""What a model costs, by formula: parameters, arithmetic and memory."""

from dataclasses import dataclass

import numpy as np

from polyhead.train.kernels.loss import chunk_rows
from polyhead.train.nn.config import ModelConfig

# A process before its first tensor: Python, torch and DeepSpeed; on a GPU, CUDA's and NCCL's own.
RUNTIME_BYTES = {False: 0.42e9, True: 1.5e9}
REDUCE_BUCKET = {False: 1 << 21, True: 1 << 25}  # elements that ZeRO reduces at once, by whether on a GPU


@dataclass(frozen=True)
class Cost:
    model: ModelConfig
    vocab_size: int

    @property
    def _inner(self) -> int:
        """The width of all heads' keys plus that of their values."""
        return self.model.heads * sum(self.model.head_widths)

    @property
    def parameters(self) -> int:
        m = self.model
        attention = 2 * m.width * self._inner + self._inner + m.heads * m.head_widths[0] + m.width + 2 * m.width
        feed_forward = 2 * m.width * m.ffn_width + m.ffn_width + m.width + 2 * m.width
        return (
            (self.vocab_size + (4 if m.norm == "pre" else 0)) * m.width
            + (self.vocab_size if m.output_bias else 0)
            + m.encoder_layers * (attention + feed_forward)
            + m.decoder_layers * (2 * attention + feed_forward)
        )

    def flops(self, sources: np.ndarray, targets: np.ndarray) -> float:
        """Of the matrix products of a forward and a backward pass over pairs of these lengths, without padding."""
        m, projection = self.model, self.model.width * self._inner
        s, t = sources.astype(np.float64), targets.astype(np.float64)
        layer = 2 * projection + 2 * m.width * m.ffn_width
        per_source = m.encoder_layers * layer + m.decoder_layers * projection
        per_target = m.decoder_layers * (layer + projection) + self.vocab_size * m.width
        meetings = m.encoder_layers * (s * s).sum() + m.decoder_layers * (t * (t + 1) / 2 + s * t).sum()
        return float(6 * (per_source * s.sum() + per_target * t.sum() + self._inner * meetings))

    def activation_bytes(self, tokens: float, length: float, *, itemsize: int, gpu: bool, recompute: bool) -> float:
        """At the start of the backward pass, for `tokens` a side in sequences of `length`."""
        m = self.model
        sublayer = 2 * m.width * itemsize + (0 if gpu or m.dropout == 0 else m.width)  # its input, its sum, its mask
        attention = sublayer + 2.1 * self._inner * itemsize
        if not gpu:  # flash attention stores no weights
            attention += m.heads * length * itemsize * (2 if m.attention_dropout else 1)
        feed_forward = sublayer + m.ffn_width * itemsize
        stored = m.encoder_layers * (attention + feed_forward) + m.decoder_layers * (2 * attention + feed_forward)
        if recompute:
            stored = (m.encoder_layers + m.decoder_layers) * m.width * itemsize + 2 * attention + feed_forward
        passing = (m.ffn_width + 4 * m.width) * itemsize
        logits = min(tokens, chunk_rows(self.vocab_size, gpu)) * self.vocab_size * itemsize
        return tokens * (stored + passing) + logits

    def state_bytes(self, stage: int, ranks: int, *, itemsize: int, gpu: bool, offload: bool) -> tuple[float, float]:
        """A rank's weights, gradients and optimizer: during the backward pass, and at the peak of the update."""
        n = self.parameters
        shard = n / ranks if stage else n
        weights = itemsize * (shard if stage == 3 else n)
        gradients = itemsize * (shard if stage >= 2 else n)
        masters = 4 * shard if stage or itemsize < 4 else 0
        optimizer = 0 if offload and gpu else masters + 8 * shard
        buckets = 2 * itemsize * min(n, REDUCE_BUCKET[gpu])
        # ZeRO copies its share of the gradient into one flat tensor, and that again into fp32.
        flat = 0 if offload and gpu else shard * (itemsize + (4 if itemsize < 4 else 0))
        steady = weights + gradients + optimizer + buckets
        return steady, steady + flat
