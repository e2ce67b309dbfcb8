"""Translation: pairs in, BLEU and chrF out."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from polyhead.data_pipeline.batch import IGNORE, Batch, Layout
from polyhead.data_pipeline.dataset import Dataset
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.vocab import BOS, EOS
from polyhead.train.cost import Cost
from polyhead.train.kernels import Kernels
from polyhead.train.model_folder import Description
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.pages.attention import attention_page
from polyhead.train.ranks import Ranks
from polyhead.train.scoring.metrics import Scorer
from polyhead.train.scoring.paper import paper_bleu, paper_test_set
from polyhead.train.translating.answering import Answering
from polyhead.train.translating.lines import Line

_LOSS_BATCH_TOKENS = 2048
_PAGES, _LONGEST_DRAWN = 3, 48


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    sources: list[str]
    references: list[str]
    hypotheses: list[str]
    pages: list[str]  # of attention, for the same few sentences each time; on the first rank only

    @property
    def figures(self) -> dict[str, float]:
        """As a validation logs them."""
        return {f"valid/{name}": self.scores[name] for name in ("loss", "perplexity", "bleu", "chrf")}

    def samples(self, count: int) -> list[tuple[str, str, str]]:
        """Source, reference and translation of the same evenly spread lines each time."""
        rows = list(zip(self.sources, self.references, self.hypotheses, strict=True))
        return rows[:: max(1, len(rows) // count)][:count]


@dataclass(frozen=True)
class Translation:
    model: ModelConfig
    vocab_size: int

    def build(self, kernels: Kernels, *, recompute: bool) -> Seq2Seq:
        return Seq2Seq(self.model, self.vocab_size, kernels, recompute=recompute)

    def collate(self, examples: Examples) -> Batch:
        source, target = examples["source"], examples["target"]
        previous = np.roll(target.tokens, 1)
        previous[target.offsets[:-1]] = BOS
        arrays = {"source": source.tokens, "previous": previous, "labels": target.tokens}
        layout = Layout.of(target.lengths)
        return Batch(
            {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()},
            {"source": Layout.of(source.lengths), "previous": layout, "labels": layout},
            len(target.tokens),
            Cost(self.model, self.vocab_size).flops(source.lengths, target.lengths),
        )

    def idle(self) -> Batch:
        """A batch without loss, for a rank that must take part in a pass but has no text left."""
        batch = self.collate(Examples.of(source=[[EOS]], target=[[EOS]]))
        return replace(batch, tensors={**batch.tensors, "labels": torch.tensor([IGNORE])}, count=0, flops=0.0)

    def synthetic(self, pairs: int, source_length: int, target_length: int) -> Batch:
        draw = np.random.default_rng(0).integers
        source, target = (draw(self.vocab_size, size=(pairs, n)).tolist() for n in (source_length, target_length))
        return self.collate(Examples.of(source=source, target=target))

    def evaluate(
        self, model: Seq2Seq, about: Description, data: Dataset, split: str, ranks: Ranks, beam: int, smoothing: float
    ) -> Evaluation:
        """Each rank takes every `ranks.size`-th pair, and all get the whole result."""
        examples = ranks.together(lambda: Examples.join(list(data.splits[split])))
        sources, references = map(list, zip(*ranks.together(lambda: list(data.pairs(split))), strict=True))
        mine = np.arange(ranks.rank, len(examples), ranks.size)
        losses = np.zeros(2)
        with torch.inference_mode():
            for part in examples.take(mine).cut(_LOSS_BATCH_TOKENS):
                losses += [float(loss) for loss in model(self.collate(part).to(ranks.device), smoothing)]
        answering = Answering([model], data.vocabulary, about)
        answers = answering.answers((Line(i + 1, sources[i]) for i in mine.tolist()), answering.options(beam=beam))
        translations = [answer.translations[0].text for answer in answers]

        hypotheses = [""] * len(examples)
        for rank, share in enumerate(ranks.gather(translations)):
            hypotheses[rank :: ranks.size] = share
        loss, plain = (ranks.table(losses.tolist()).sum(0) / len(examples["target"].tokens)).tolist()
        scores = {"loss": loss, "perplexity": math.exp(min(plain, 700)), "beam": beam, "sentences": len(examples)}
        scores |= ranks.first(lambda: _score(hypotheses, references, about.target_lang, split))
        short = np.flatnonzero(examples["source"].lengths <= _LONGEST_DRAWN)
        drawn = short[:: max(1, len(short) // _PAGES)][: _PAGES if ranks.is_first and split == "valid" else 0]
        pages = [attention_page(model, data.vocabulary, sources[i], hypotheses[i]) for i in drawn]
        return Evaluation(scores, sources, references, hypotheses, pages)


def _score(hypotheses: list[str], references: list[str], language: str, split: str) -> dict[str, Any]:
    scores = Scorer([references], language, ["bleu", "chrf"]).summary(hypotheses)
    scores["references"] = hashlib.sha256("\n".join(sorted(references)).encode()).hexdigest()[:16]  # names the set
    if split == "test":  # which is scored once, so the Moses tokenizer's seconds do not matter
        scores["paper_bleu"] = paper_bleu(hypotheses, [references], language)
        scores["paper_test_set"] = paper_test_set(references)
    return scores
