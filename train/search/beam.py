"""Batched beam search. The vocabulary-sized work is on the model's device, and the bookkeeping on the host."""

import numpy as np
import torch
from torch import Tensor

from polyhead.train.search import Decoder, Hypothesis, Penalty
from polyhead.train.search.rules import Rules
from polyhead.train.search.terms import Terms

_BLOCK = 64


@torch.inference_mode()
def beam_search(decoder: Decoder, rules: Rules, penalty: Penalty, beam: int, nbest: int = 1) -> list[list[Hypothesis]]:
    """Each sentence's finished hypotheses, best first: `nbest` or more, where its goal allows. A beam of 1 is greedy.

    A sentence leaves the batch once no live hypothesis could enter its `nbest`, even at the greatest length; or once
    a beam's worth has finished and none would enter at its present length. That depends on the sentence alone, so
    batching does not change the result.
    """
    goals, end = rules.goals, rules.symbols.end
    terms = {sentence: Terms(goal.terms) for sentence, goal in enumerate(goals) if goal.terms}
    found: list[list[Hypothesis]] = [[] for _ in goals]
    to_beat = np.full(len(goals), -np.inf)
    enough = np.zeros(len(goals), bool)
    kindest = np.array([penalty(goal.max_length + 1) for goal in goals])

    active = np.arange(len(goals))
    history = np.empty((len(goals), 1, 0), np.int64)  # [sentences, hypotheses of each, length]
    totals = np.zeros((len(goals), 1))
    tokens = np.full((len(goals), 1), rules.symbols.start)
    while True:
        _, live, length = history.shape
        scores = decoder.step(torch.from_numpy(tokens.ravel()))
        rules.apply(scores, history.reshape(len(scores), length), active.repeat(live))
        endings = totals + _to_host(scores[:, end]).reshape(totals.shape)
        scores[:, end] = -torch.inf

        values, indices = top(scores, min(beam, scores.shape[1]))
        likeliest = indices.cpu().numpy().reshape(len(active), live, -1)
        candidates = (totals[:, :, None] + _to_host(values).reshape(likeliest.shape)).reshape(len(active), -1)
        chosen = np.argsort(-candidates, 1, kind="stable")[:, :beam]
        parents = chosen // likeliest.shape[2]
        tokens = np.take_along_axis(likeliest.reshape(len(active), -1), chosen, 1)
        reached = np.take_along_axis(candidates, chosen, 1)
        bars = reached[:, -1:].repeat(live, 1)  # an ending counts if it would have had a place in the beam
        for row, sentence in enumerate(active.tolist() if terms else ()):
            if sentence in terms:
                parents[row], tokens[row], reached[row], bars[row] = terms[sentence].choose(
                    history[row], totals[row], scores[row * live : (row + 1) * live], likeliest[row], chosen.shape[1]
                )

        for row, hypothesis in np.argwhere((endings >= bars) & (endings > -np.inf)):
            finished = found[active[row]]
            finished.append(penalty.finish(history[row, hypothesis].tolist(), float(endings[row, hypothesis])))
            finished.sort(key=lambda hypothesis: -hypothesis.score)
            enough[active[row]] = len(finished) >= beam
            if len(finished) >= nbest:
                to_beat[active[row]] = finished[nbest - 1].score
        hope = reached.max(1) / np.where(enough[active], penalty(length + 1), kindest[active])
        staying = np.flatnonzero(hope > to_beat[active])
        if not len(staying):
            return found

        parents, tokens, totals = parents[staying], tokens[staying], reached[staying]
        history = np.concatenate([history[staying[:, None], parents], tokens[:, :, None]], 2)
        fewer = len(staying) < len(active)
        if beam > 1 or fewer:
            hypotheses = torch.from_numpy((staying[:, None] * live + parents).ravel())
            decoder.select(hypotheses, torch.from_numpy(staying) if fewer else None)
        active = active[staying]


def top(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`. On a CPU that looks at one number at a time, while a maximum is vectorised.

    The k highest scores lie in the k blocks with the highest maxima, so only those blocks are searched.
    """
    rows, size = scores.shape
    blocks = size // _BLOCK
    if scores.device.type != "cpu" or blocks < 4 * k:
        return scores.topk(k)
    maxima = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2)
    places = (maxima.topk(k).indices[:, :, None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    places = torch.cat([places, torch.arange(blocks * _BLOCK, size).expand(rows, -1)], 1)
    values, among = scores.gather(1, places).topk(k)
    return values, places.gather(1, among)


def _to_host(scores: Tensor) -> np.ndarray:
    """The NaNs of a diverged model become impossibilities, so that its search ends."""
    return np.fmax(scores.cpu().numpy(), -np.inf)
