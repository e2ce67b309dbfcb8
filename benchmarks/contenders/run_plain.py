"""Time the loop that one would write with `torch.nn.Transformer`: padded batches sorted by length, and Adam.

On a GPU it runs under bf16 autocast with the fused Adam. Its batches are made before the clock starts.
"""

import itertools
import random
from pathlib import Path

import torch
import torch.nn.functional as F
from job import ADAM_BETAS, ADAM_EPSILON, LEARNING_RATE, MAX_PIECES, SPECIAL_SYMBOLS, Job, Meter, read_command_line
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

PAD, BOS, EOS = range(3)


class Model(nn.Module):
    """Implements the paper's Transformer with `torch.nn.Transformer`, one shared embedding and sinusoidal positions."""

    positions: Tensor

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(job.pieces()) + SPECIAL_SYMBOLS, job.width)
        nn.init.normal_(self.embedding.weight, std=job.width**-0.5)
        self.dropout = nn.Dropout(job.dropout)
        self.layers = nn.Transformer(
            job.width, job.heads, job.layers, job.layers, job.ffn_width, job.dropout, batch_first=True
        )
        self.layers.encoder.norm = self.layers.decoder.norm = None
        for module in self.layers.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = job.inner_dropout
            elif isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = job.inner_dropout
        angles = torch.arange(MAX_PIECES + 1)[:, None] * 10000 ** (-torch.arange(0, job.width, 2) / job.width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))

    def embed(self, tokens: Tensor) -> Tensor:
        scale = self.embedding.embedding_dim**0.5
        return self.dropout(self.embedding(tokens) * scale + self.positions[: tokens.shape[1]])

    def forward(self, source: Tensor, previous: Tensor) -> Tensor:
        x = self.layers(
            self.embed(source),
            self.embed(previous),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(previous.shape[1], device=previous.device),
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
            tgt_is_causal=True,
        )
        return F.linear(x, self.embedding.weight)


def make_batches(job: Job) -> list[tuple[Tensor, Tensor]]:
    ids = {piece: number for number, piece in enumerate(job.pieces(), SPECIAL_SYMBOLS)}
    sources, targets = (
        [[ids[piece] for piece in line.split(" ")] for line in Path(path).read_bytes().decode().split("\n")[:-1]]
        for path in (job.source, job.target)
    )
    pairs = [([*source, EOS], [BOS, *target, EOS]) for source, target in zip(sources, targets, strict=True)]
    pairs.sort(key=lambda pair: (max(len(pair[0]), len(pair[1]) - 1), len(pair[1])))
    batches, start, tokens = [], 0, 0
    for stop, (_, target) in enumerate(pairs, 1):
        tokens += len(target) - 1
        if tokens >= job.batch_tokens:
            sides = zip(*pairs[start:stop], strict=True)
            padded = [pad_sequence([torch.tensor(row) for row in side], True, PAD).to(job.device) for side in sides]
            batches.append((padded[0], padded[1]))
            start, tokens = stop, 0
    random.Random(job.seed).shuffle(batches)
    return batches


def train(job: Job, meter: Meter) -> None:
    torch.manual_seed(job.seed)
    model = Model(job).to(job.device)
    meter.check_model(model)
    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE, ADAM_BETAS, ADAM_EPSILON, fused=job.device == "cuda")
    for source, target in itertools.cycle(make_batches(job)):
        labels = target[:, 1:].flatten()
        with torch.autocast(job.device, torch.bfloat16, enabled=job.precision == "bf16"):
            loss = F.cross_entropy(
                model(source, target[:, :-1]).flatten(0, 1),
                labels,
                ignore_index=PAD,
                label_smoothing=job.label_smoothing,
            )
        loss.backward()
        adam.step()
        adam.zero_grad()
        meter.step((source > EOS).sum(), (labels != PAD).sum())


def main() -> None:
    job, result = read_command_line()
    meter = Meter(job)
    meter.run(lambda: train(job, meter), result)


if __name__ == "__main__":
    main()
