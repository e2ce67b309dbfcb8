"""This beam search follows Hugging Face's `transformers`, so that an imported model writes what it wrote there.

Its rules differ from those of `beam.py` in three ways. A forced token adds nothing to the log-probability. A hypothesis
that ends in EOS competes with other such hypotheses for its place in the beam. And early stopping follows a heuristic,
under which the model's settings were tuned.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from polyhead.train.search import Decoder, Goal, Hypothesis, LengthPenalty
from polyhead.train.search.beam import beam_search, top
from polyhead.train.search.constraints import Constraints
from polyhead.train.search.transfers import download


@dataclass(frozen=True)
class TransformersBeam:
    """This search is called like `beam_search`, and holds the imported model's settings for stopping."""

    early_stopping: bool | Literal["never"]
    forced_end: bool  # If false, an output is simply cut at the maximum length, and its score counts no EOS.

    @torch.inference_mode()
    def __call__(
        self, decoder: Decoder, rules: Constraints, penalty: LengthPenalty, beam: int, nbest: int
    ) -> list[list[Hypothesis]]:
        goals, eos = rules.goals, rules.symbols.end
        if any(goal.terms for goal in goals):  # `transformers` has no required terms.
            return beam_search(decoder, rules, penalty, beam, nbest)
        found: list[list[Hypothesis]] = [[] for _ in goals]
        # Each unfinished sentence maps to its hypotheses, as pairs of tokens and their log-probability.
        live: dict[int, list[tuple[list[int], float]]] = {sentence: [([], 0.0)] for sentence in range(len(goals))}
        while True:
            history = np.array([tokens for some in live.values() for tokens, _ in some], np.int64)
            length, width = history.shape[1], len(history) // len(live)
            scores = decoder.step(torch.tensor(history[:, -1] if length else [rules.symbols.start] * len(history)))
            rules.apply(scores, length, history, np.repeat(list(live), width))
            values, indices = (part.tolist() for part in download(*top(scores, min(beam + 1, scores.shape[1]))))

            following, parents, staying = {}, [], []
            for place, (sentence, hypotheses) in enumerate(live.items()):
                goal, finished = goals[sentence], found[sentence]
                forced = length < len(goal.prefix) or length >= goal.max_length
                last = length + 1 >= goal.max_length + self.forced_end
                candidates = [
                    (total + (0.0 if forced else value), row, token)
                    for row, (_, total) in enumerate(hypotheses, place * width)
                    for value, token in zip(values[row], indices[row], strict=True)
                    if total + value > -np.inf
                ]
                candidates.sort(key=lambda candidate: -candidate[0])
                best = [  # At most `beam` of them end in EOS, so twice as many are enough.
                    (total, row, [*hypotheses[row - place * width][0], token])
                    for total, row, token in candidates[: 2 * beam]
                ]
                for total, _, tokens in best[:beam]:
                    if last or tokens[-1] == eos:
                        text = tokens[:-1] if tokens[-1] == eos else tokens
                        finished.append(Hypothesis(text, total, total / penalty(length + 1)))
                finished[:] = sorted(finished, key=lambda hypothesis: -hypothesis.score)[:beam]
                going = [candidate for candidate in best if candidate[2][-1] != eos][:beam]
                if going and not last and not self._is_settled(finished, going[0][0], length + 1, goal, penalty, beam):
                    going += [(-np.inf, *going[0][1:])] * (beam - len(going))  # Pad to a full beam.
                    following[sentence] = [(tokens, total) for total, _, tokens in going]
                    parents += [row for _, row, _ in going]
                    staying.append(place)
            if not following:
                return found
            decoder.select(torch.tensor(parents), torch.tensor(staying) if len(following) < len(live) else None)
            live = following

    def _is_settled(
        self, finished: list[Hypothesis], best: float, length: int, goal: Goal, penalty: LengthPenalty, beam: int
    ) -> bool:
        """Return whether early stopping ends this sentence, given its `best` live log-probability."""
        if len(finished) < beam:
            return False
        reach = goal.max_length + self.forced_end if self.early_stopping == "never" else length
        return self.early_stopping is True or beam == 1 or best / penalty(reach) <= finished[-1].score
