"""Translation: pairs in, BLEU and chrF out."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sacrebleu.metrics import BLEU, CHRF

from polyhead.data_pipeline.batch import IGNORE, Batch, Layout
from polyhead.data_pipeline.dataset import Dataset
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.vocab import BOS, EOS
from polyhead.train.cost import Cost
from polyhead.train.kernels import Kernels
from polyhead.train.model_folder import Description
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.ranks import Ranks
from polyhead.train.translator import Translator

_LOSS_BATCH_TOKENS = 2048
# sacreBLEU's defaults for Japanese and Korean need MeCab. The signature shows which tokenizer a score used.
_TOKENIZERS = {"zh": "zh", "ja": "char", "ko": "char"}


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    sources: list[str]
    references: list[str]
    hypotheses: list[str]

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
        translations = Translator(model, data.vocabulary, about).translate([sources[i] for i in mine], beam=beam)

        hypotheses = [""] * len(examples)
        for rank, share in enumerate(ranks.gather(translations)):
            hypotheses[rank :: ranks.size] = share
        loss, plain = (ranks.table(losses.tolist()).sum(0) / len(examples["target"].tokens)).tolist()
        scores = {"loss": loss, "perplexity": math.exp(min(plain, 700)), "beam": beam, "sentences": len(examples)}
        scores |= ranks.first(lambda: score(hypotheses, references, about.target_lang))
        return Evaluation(scores, sources, references, hypotheses)


def score(hypotheses: list[str], references: list[str], language: str) -> dict[str, Any]:
    tokenizer = _TOKENIZERS.get(language.lower().replace("_", "-").split("-")[0], "13a")
    bleu, chrf = BLEU(tokenize=tokenizer, force=True), CHRF()
    return {
        "bleu": bleu.corpus_score(hypotheses, [references]).score,
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }
