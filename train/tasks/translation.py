"""The translation task trains an encoder-decoder on sentence pairs, and scores it by BLEU and chrF."""

import hashlib
import logging
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np
import torch

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.train.inference.precision import without_overflow
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.kernels import Kernels
from polyhead.train.models.cost import Cost
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.pages.attention import attention_page
from polyhead.train.scoring.metrics import Scorer, in_columns
from polyhead.train.scoring.paper import paper_bleu, paper_test_set
from polyhead.train.tasks.base import Task
from polyhead.train.tasks.by_direction import decoded, direction_scores
from polyhead.train.tasks.evaluation import Evaluation, Trial, perplexity

log = logging.getLogger(__name__)

_LOSS_BATCH_TOKENS = 2048
_PAGES, _LONGEST_DRAWN = 3, 48  # An evaluation draws this many attention pages, for sources of up to 48 tokens.


class TranslationTask(Task):
    """This task trains with teacher forcing, and evaluates by decoding the split.

    Every other text-to-text task is a subclass. It sets `answering` to the class that runs its inference, and overrides
    `score`.
    """

    graphs = True
    answering: ClassVar[type[TextToText]] = TextToText
    columns: ClassVar[tuple[str, str, str]] = ("source", "reference", "translation")

    def build(self, kernels: Kernels, *, recompute: bool) -> Seq2Seq:
        return Seq2Seq(self.model, self.vocab_size, kernels, recompute=recompute)

    def collate(self, examples: Examples) -> Batch:
        source, target = examples["source"], examples["target"]
        decoder_input = np.roll(target.tokens, 1)
        lasts = target.tokens[target.offsets[1:] - 1]
        decoder_input[target.offsets[:-1]] = (
            lasts if self.vocabulary.starts_with_last else self.vocabulary.decoder_start
        )
        arrays = {"source": source.tokens, "decoder_input": decoder_input, "labels": target.tokens}
        layout = Layout.of(target.lengths)
        return Batch(
            {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()},
            {"source": Layout.of(source.lengths), "decoder_input": layout, "labels": layout},
            len(target.tokens),
            self.cost.flops(source.lengths, target.lengths),
        )

    def synthetic(self, count: int, *lengths: int) -> Batch:
        draw = np.random.default_rng(0).integers
        source, target = (draw(self.vocab_size, size=(count, n)).tolist() for n in (lengths[0], lengths[-1]))
        return self.collate(Examples.of(source=source, target=target))

    @property
    def cost(self) -> Cost:
        return Cost(self.model, self.vocab_size)

    def flops(self, *lengths: float) -> float:
        return self.cost.flops(np.array(lengths[:1]), np.array(lengths[-1:]))

    def evaluate(self, model: Seq2Seq, trial: Trial) -> Evaluation:
        data, ranks = trial.data, trial.ranks
        pairs = trial.thinned(ranks.on_all_ranks(lambda: list(data.pairs(trial.split))))
        sources, references = map(list, zip(*pairs, strict=True))
        sums, lengths = np.zeros(3), []
        with torch.inference_mode():
            for part in trial.shares(_LOSS_BATCH_TOKENS):
                batch = self.collate(part).to(ranks.device)
                losses = without_overflow(model, methodcaller("__call__", batch, trial.smoothing))
                sums += [*map(float, losses), batch.count]
                lengths += part["source"].lengths.tolist()
        hypotheses = decoded(self.answering([model], data.vocabulary, trial.metadata), sources, trial)
        loss, unsmoothed, tokens = trial.total(sums)
        scores = {"loss": loss / tokens, "perplexity": perplexity(unsmoothed / tokens)}
        scores |= {"beam": trial.beam, "sentences": len(sources)}
        scores |= ranks.on_rank_zero(lambda: self.score(sources, hypotheses, references, trial))
        short = np.flatnonzero(np.array(trial.thinned(trial.in_order(lengths))) <= _LONGEST_DRAWN)

        def pages() -> list[str]:
            drawn = short[:: max(1, len(short) // _PAGES)][:_PAGES]
            return [attention_page(model, data.vocabulary, sources[i], hypotheses[i]) for i in drawn]

        rows = list(zip(sources, references, hypotheses, strict=True))
        drawable = self.answering is TextToText and not (data.vocabulary.opening or trial.metadata.directions)
        return Evaluation(scores, self.columns, rows, hypotheses, pages if drawable else None)

    def score(self, sources: list[str], hypotheses: list[str], references: list[str], trial: Trial) -> dict[str, Any]:
        """Return the corpus-level metrics of the hypotheses. Only rank zero calls this."""
        targets = {direction.target for direction, _ in trial.data.manifest.splits[trial.split].directions}
        language = None if len(targets) > 1 else next(iter(targets), trial.metadata.target_lang)
        columns: list[Any] = [references, *in_columns(trial.thinned(trial.data.further_references(trial.split)))]
        scorer = Scorer(columns, language, ["bleu", "chrf"])
        for warning in scorer.warnings if trial.final and language else ():
            log.warning("%s set: %s", trial.split, warning)
        scores = scorer.summary(hypotheses)
        # The digest identifies the references, so that a report compares only scores on the same set.
        scores["references"] = hashlib.sha256("\n".join(sorted(references)).encode()).hexdigest()[:16]
        if trial.split == "test":  # It is scored only once, so the slow Moses tokenizer does not matter.
            scores["paper_bleu"] = paper_bleu(hypotheses, columns, language) if language is not None else None
            scores["paper_test_set"] = paper_test_set(references)

        def of_some(indices: list[int], target: str) -> dict[str, Any]:
            own = [[column[index] for index in indices] for column in columns]
            return Scorer(own, target, ["bleu", "chrf"]).summary([hypotheses[index] for index in indices])

        return scores | direction_scores(sources, hypotheses, references, trial, of_some)


TASK = TranslationTask
Translation = TranslationTask  # the released name, which users' tasks may subclass
