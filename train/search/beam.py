"""This module runs beam search on a batch of sentences.

Work that grows with the vocabulary stays on the model's device, and the bookkeeping is done on the host. The two meet
in one copy for each token.
"""

from bisect import insort
from functools import partial

import numpy as np
import torch
from torch import Tensor

from polyhead.train.search import Decoder, Hypothesis, LengthPenalty
from polyhead.train.search.constraints import Constraints
from polyhead.train.search.greedy import single_search
from polyhead.train.search.terms import Terms
from polyhead.train.search.transfers import download, upload

_BLOCK = 64  # the number of scores in each block of `top`


@torch.inference_mode()
def beam_search(
    decoder: Decoder, rules: Constraints, penalty: LengthPenalty, beam: int, nbest: int = 1
) -> list[list[Hypothesis]]:
    """Return each sentence's finished hypotheses, best first: `nbest` or more, where its goal allows.

    A beam of 1 is greedy search. A sentence leaves the batch once no live hypothesis could enter its `nbest`, even at
    the maximum length; or once `beam` hypotheses have finished and no live one would enter at its present length. This
    early stopping depends on the sentence alone, so batching does not change the result.
    """
    goals, eos = rules.goals, rules.symbols.end
    terms = {sentence: Terms(goal.terms) for sentence, goal in enumerate(goals) if goal.terms}
    if beam == nbest == 1 and not terms:
        return single_search(decoder, rules, penalty, partial(_likeliest, eos))
    found: list[list[Hypothesis]] = [[] for _ in goals]
    to_beat = np.full(len(goals), -np.inf)
    beam_finished = np.zeros(len(goals), bool)
    # Log-probabilities are negative, so the penalty at the maximum length gives an upper bound on a score.
    penalty_bound = np.array([penalty(goal.max_length + 1) for goal in goals])

    active = np.arange(len(goals))
    history = np.empty((len(goals), 1, 0), np.int64)  # [sentences, hypotheses of each, length]
    totals = np.zeros((len(goals), 1))  # each live hypothesis's log-probability
    tokens = np.full((len(goals), 1), rules.symbols.start)
    while True:
        _, live, length = history.shape
        scores = decoder.step(torch.from_numpy(tokens.ravel()))
        rules.apply(scores, length, history.reshape(len(scores), length), active.repeat(live))
        vocabulary = scores.shape[1]
        steps = {
            row: terms[s].step(history[row]) for row, s in enumerate(active.tolist() if terms else ()) if s in terms
        }
        wanted = [(row * live + step.parents) * vocabulary + step.tokens for row, step in steps.items()]
        eos_scores, values, top_tokens, wanted_scores = _read(scores, eos, min(beam, vocabulary), wanted)
        eos_totals = totals + eos_scores.reshape(totals.shape)
        values, top_tokens = values.reshape(len(active), live, -1), top_tokens.reshape(len(active), live, -1)

        candidates = (totals[:, :, None] + values).reshape(len(active), -1)
        chosen = np.argsort(-candidates, 1, kind="stable")[:, :beam]
        parents = chosen // top_tokens.shape[2]
        tokens = np.take_along_axis(top_tokens.reshape(len(active), -1), chosen, 1)
        next_totals = np.take_along_axis(candidates, chosen, 1)
        # A hypothesis may finish only if, with EOS, it would have had a place in the beam.
        cutoffs = next_totals[:, -1:].repeat(live, 1)
        for (row, step), own_scores in zip(steps.items(), wanted_scores, strict=True):
            parents[row], tokens[row], next_totals[row], cutoffs[row] = step.choose(
                totals[row], top_tokens[row], values[row], own_scores, chosen.shape[1]
            )

        for row, hypothesis in np.argwhere((eos_totals >= cutoffs) & (eos_totals > -np.inf)):
            finished = found[active[row]]
            new = penalty.finish(history[row, hypothesis].tolist(), float(eos_totals[row, hypothesis]))
            insort(finished, new, key=lambda hypothesis: -hypothesis.score)
            beam_finished[active[row]] = len(finished) >= beam
            if len(finished) >= nbest:
                to_beat[active[row]] = finished[nbest - 1].score
        divisors = np.where(beam_finished[active], penalty(length + 1), penalty_bound[active])
        best_possible_score = next_totals.max(1) / divisors
        staying = np.flatnonzero(best_possible_score > to_beat[active])
        if not len(staying):
            return found

        parents, tokens, totals = parents[staying], tokens[staying], next_totals[staying]
        history = np.concatenate([history[staying[:, None], parents], tokens[:, :, None]], 2)
        fewer = len(staying) < len(active)
        if beam > 1 or fewer:
            hypotheses = torch.from_numpy((staying[:, None] * live + parents).ravel())
            decoder.select(hypotheses, torch.from_numpy(staying) if fewer else None)
        active = active[staying]


def top(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(k)`, but faster on a CPU, where `topk` is not vectorised and a maximum is.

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


def _read(
    scores: Tensor, eos: int, k: int, wanted: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Copy to the host all that a step needs of `scores`, which is overwritten.

    That is each row's score of EOS, its `k` best other scores, their tokens, and the scores at each array of flat
    indices in `wanted`. The NaNs of a diverged model become -inf, so that its search ends.
    """
    parts = [_take_eos(scores, eos), *top(scores, k)]
    if wanted:
        parts.append(scores.view(-1).index_select(0, upload(np.concatenate(wanted), scores.device)))
    ends, values, tokens, *rest = download(*parts)
    others = np.split(np.fmax(rest[0], -np.inf), np.cumsum([*map(len, wanted[:-1])], dtype=int)) if wanted else []
    return np.fmax(ends, -np.inf), np.fmax(values, -np.inf), tokens, others


def _likeliest(eos: int, scores: Tensor, _: np.ndarray) -> Tensor:
    """Return each row's likeliest token. EOS wins a tie, as it does in a beam."""
    ends = _take_eos(scores, eos)
    values, tokens = top(scores, 1)
    scores[:, eos] = ends
    return tokens[:, 0].masked_fill(ends >= values[:, 0], eos)


def _take_eos(scores: Tensor, eos: int) -> Tensor:
    """Return the scores of EOS, and leave -inf in their place."""
    column = scores[:, eos]
    ends = column.clone()
    column.fill_(-torch.inf)
    return ends
