"""Batched beam search."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.vocab import BOS, EOS, PAD, UNK
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.cache import Cache

EXTRA_LENGTH = 50  # the paper's bound: an output is at most this much longer than its input


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without EOS
    score: float  # the log-probability, EOS included, over the length penalty


def length_penalty(length: int, alpha: float) -> float:
    """Of Wu et al., 2016, as the paper uses it."""
    return ((5 + length) / 6) ** alpha


@torch.inference_mode()
def beam_search(
    model: Seq2Seq, sources: Sequence[Sequence[int]], beam: int, alpha: float, extra_length: int = EXTRA_LENGTH
) -> list[Hypothesis]:
    """The best hypothesis for each source. A beam of 1 is greedy search.

    A sentence leaves the batch once no live hypothesis could overtake its best finished one, even at the greatest
    length. That depends on the sentence alone, so batching does not change the result. No output is empty.
    """
    device = model.embedding.device
    layout = Layout.of([len(source) for source in sources]).map(lambda tensor: tensor.to(device))
    memory = model.encode(torch.tensor([token for source in sources for token in source], device=device), layout)
    best = [Hypothesis([], -torch.inf)] * len(sources)
    active = list(range(len(sources)))
    cache = Cache()
    history = torch.full((len(sources), 1), BOS, device=device)  # [hypotheses, length]
    totals = memory.new_zeros(len(sources), 1, dtype=torch.float32)  # [sentences, hypotheses of each]
    while active:
        length, live = history.shape[1], totals.shape[1]
        limits = [len(sources[sentence]) + extra_length for sentence in active]
        scores = model.log_probabilities(model.decode(history[:, -1], cache, memory, layout))
        scores = scores.view(len(active), live, -1).add_(totals[:, :, None])
        endings = scores[:, :, EOS].clone()
        scores[:, :, [UNK, BOS, EOS, PAD]] = -torch.inf
        totals, choices = scores.flatten(1).topk(min(beam, scores[0].numel()))

        # An ending counts if it would have had a place in the beam, or if the length allows nothing else.
        ending, ended = endings.max(1)
        staying = []
        rows = zip(ending.tolist(), ended.tolist(), totals[:, 0].tolist(), totals[:, -1].tolist(), strict=True)
        for row, (total, hypothesis, highest, lowest) in enumerate(rows):
            sentence, at_limit = active[row], length >= limits[row]
            ends = total >= lowest or at_limit
            score = total / length_penalty(length, alpha)
            if ends and score > best[sentence].score and (length > 1 or at_limit):
                best[sentence] = Hypothesis(history[row * live + hypothesis, 1:].tolist(), score)
            hope = -torch.inf if beam == 1 else highest / length_penalty(limits[row], alpha)
            if not at_limit and (best[sentence].score == -torch.inf or hope > best[sentence].score):
                staying.append(row)

        parents = choices // scores.shape[2] + torch.arange(len(active), device=device)[:, None] * live
        kept = None
        if len(staying) < len(active):
            kept = torch.tensor(staying, dtype=torch.long, device=device)
            parents, choices, totals = parents[kept], choices[kept], totals[kept]
            active = [active[row] for row in staying]
        history = torch.cat([history[parents.flatten()], (choices % scores.shape[2]).view(-1, 1)], 1)
        if beam > 1 or kept is not None:
            cache.select(parents.flatten(), kept)
    return best
