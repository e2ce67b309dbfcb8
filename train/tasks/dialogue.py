"""The dialogue task trains an encoder-decoder to reply to the turns of a conversation so far."""

from dataclasses import replace

import numpy as np

from polyhead.train.inference.batching import BatchDecoder
from polyhead.train.inference.rewriters import Responder
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.search import Symbols
from polyhead.train.tasks.evaluation import Evaluation, Trial, perplexity
from polyhead.train.tasks.rewriting import Rewriting


class Dialogue(Rewriting):
    """Replies are scored by perplexity, by their diversity (distinct-n), and by whether they depend on the context."""

    answering = Responder
    columns = ("context", "reference", "reply")

    def evaluate(self, model: Seq2Seq, trial: Trial) -> Evaluation:
        """Also measure whether each reference reply is likelier after its own context than after another one.

        The other context is that of the pair half the split away, so it nearly always comes from another dialogue.
        """
        evaluation, ranks = super().evaluate(model, trial), trial.ranks
        examples = trial.examples()
        contexts, replies, count = examples["source"].tolist(), examples["target"].tolist(), len(examples)
        vocabulary = Responder([model], trial.data.vocabulary, trial.metadata).vocabulary
        decoder, indices = BatchDecoder([model], Symbols.of(vocabulary)), range(ranks.rank, count, ranks.size)
        own, other = (
            np.array(
                trial.in_order(decoder.forced([(contexts[(i + shift) % count], replies[i]) for i in indices], None))
            )
            for shift in (0, count // 2)
        )
        context_scores = {
            "own_context": float(np.mean((own > other) + (own == other) / 2)),
            "other_context_perplexity": perplexity(-other.sum() / len(examples["target"].tokens)),
        }
        return replace(evaluation, scores=evaluation.scores | context_scores)


TASK = Dialogue
