"""This module implements BERT (Devlin et al., 2019): the encoder, and the two heads of its pre-training."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polyhead.data_pipeline.batch import Batch
from polyhead.train.models.classifier import class_losses
from polyhead.train.nn.attention import linear
from polyhead.train.nn.encoder import Encoder
from polyhead.train.nn.feed_forward import ACTIVATIONS
from polyhead.train.nn.initialisation import random_table
from polyhead.train.nn.norm import norm
from polyhead.train.nn.stack import penalised
from polyhead.train.nn.variant import Site

_FIRST_PROJECTION = ".0.self_attention.query_key_value.weight"
_SEGMENT, _MATCH, _NEIGHBOUR = 0.2, 10.0, 0.8  # These set how sharply the heads of `start_matching` attend.


class Bert(nn.Module):
    """BERT encodes token and segment embeddings, and pools each sequence into one vector."""

    def __init__(self, site: Site, vocab_size: int, *, pools: bool = True) -> None:
        super().__init__()
        width = site.config.width
        self.embedding = random_table(vocab_size, width)
        self.segment_embedding = nn.Parameter(torch.zeros(2, width))
        self.encoder = Encoder(site)
        self.pooler = linear(width, width) if pools else None

    def forward(self, batch: Batch) -> Tensor:
        """Return the pooled state of each sequence's first token, [sequences, width]."""
        return self._pool(self._encode(batch, batch.layouts["tokens"].offsets[:-1]))

    def _encode(self, batch: Batch, rows: Tensor) -> Tensor:
        x = F.embedding(batch.tensors["tokens"], self.embedding)
        x = x + F.embedding(batch.tensors["segments"], self.segment_embedding)
        return self.encoder(x, batch.layouts["tokens"], rows)

    def _pool(self, firsts: Tensor) -> Tensor:
        assert self.pooler is not None
        return self.pooler(firsts).tanh()


class MaskedBert(Bert):
    """This model adds the heads for masked language modelling and, optionally, next-sentence prediction.

    A batch lists the tokens to predict in `masked`, and only those pass through the language-model head.
    """

    def __init__(self, site: Site, vocab_size: int, *, next_sentence: bool, next_sentence_weight: float = 1.0) -> None:
        super().__init__(site, vocab_size, pools=next_sentence)
        self.config, self.kernels, self._weight = site.config, site.kernels, next_sentence_weight
        self.transform, self.transform_norm = linear(self.config.width, self.config.width), norm(site)
        self.output_bias = nn.Parameter(torch.zeros(vocab_size))
        self.next_sentence = linear(self.config.width, 2) if next_sentence else None

    @torch.no_grad()
    def start_matching(self) -> None:
        """Start half of the first layer's heads on the same subword in the other segment, and the rest on neighbours.

        Whether two texts belong together shows only in how they compare. Random weights compare nothing, so the
        next-sentence loss has no slope, and a short run never leaves chance. The matching heads read the first half of
        the hidden dimensions, which has no positions, and whose first two dimensions hold only the segment.
        """
        width, (head, _), positions = self.config.width, self.config.head_widths, self.encoder.inputs.positions
        projection = next(weight for name, weight in self.named_parameters() if name.endswith(_FIRST_PROJECTION))
        queries, keys, values = projection.chunk(3)
        rows, half = self.config.heads // 2 * head, width // 2
        self.embedding[:, :2] = 0
        self.segment_embedding[:, :2] = _SEGMENT * torch.tensor([[1.0, -1.0], [-1.0, 1.0]])
        # A subword then scores about `_MATCH` with itself, as it has about 0.6 of the normalised input's variance.
        queries[:rows].normal_(0, (_MATCH / (half * 0.6 * head**0.5)) ** 0.5)[:, half:] = 0
        keys[:rows].copy_(queries[:rows])[:, :2] *= -1
        values[:rows, :2] *= 4

        # Positions start as waves, so turning each wave by its own angle moves a query to another position.
        waves, frequencies = head // 2, torch.linspace(0.1, 3.0, head // 2)
        angles = torch.arange(len(positions))[:, None] * frequencies
        positions.zero_()[:, -2 * waves :] = torch.cat([angles.cos(), angles.sin()], 1) * waves**-0.5
        for number, start in enumerate(range(rows, width, head)):
            offset = (number // 2 + 1) * (-1) ** (number + 1)
            cos, sin = (offset * frequencies).cos().diag(), (offset * frequencies).sin().diag()
            turn = torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])
            for part, matrix in ((queries, turn), (keys, torch.eye(2 * waves))):
                part[start : start + 2 * waves] = F.pad(_NEIGHBOUR * matrix, (width - 2 * waves, 0))

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Return the summed loss of both heads, and the unsmoothed loss of the masked tokens.

        A pair's next-sentence loss counts once for each of its masked tokens. Divided by their number, the total is
        BERT's sum of two means, and needs no second count from the other ranks.
        """
        x, follows = self._heads(batch)
        loss, plain = self.kernels.smoothed_loss(
            x, self.embedding, batch.tensors["labels"], smoothing, self.output_bias
        )
        if follows is not None:
            of_pairs = class_losses(follows, batch.tensors["follows"]) * batch.tensors["masks"]
            loss = loss + self._weight * of_pairs.sum()
        return penalised(loss, self, batch.count), plain

    def logits(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Return the token logits, [masked, vocabulary], and the next-sentence logits, [sequences, 2] or None."""
        x, follows = self._heads(batch)
        return F.linear(x, self.embedding, self.output_bias), follows

    def _heads(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        firsts, masked = batch.layouts["tokens"].offsets[:-1], batch.tensors["masked"]
        firsts, x = self._encode(batch, torch.cat([firsts, masked])).split([len(firsts), len(masked)])
        x = self.transform_norm(ACTIVATIONS[self.config.activation](self.transform(x)))
        return x, None if self.next_sentence is None else self.next_sentence(self._pool(firsts))
