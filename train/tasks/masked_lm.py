"""The masked language modelling task pre-trains BERT, optionally with next-sentence prediction."""

from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller

import numpy as np
import torch
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE, Batch, Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.transforms import masking
from polyhead.data_pipeline.transforms.segments import MARKS, framed
from polyhead.train.inference.precision import without_overflow
from polyhead.train.kernels import Kernels
from polyhead.train.models.bert import MaskedBert
from polyhead.train.models.classifier import class_losses
from polyhead.train.models.cost import StackCost
from polyhead.train.nn.variant import Site
from polyhead.train.storage.model_folder import ModelMetadata
from polyhead.train.tasks.base import Task
from polyhead.train.tasks.evaluation import Evaluation, Trial

_EVALUATION_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class MaskedLm(Task):
    """This task trains an encoder to recover masked tokens and, if asked to, to tell whether two texts are adjacent."""

    @property
    def cost(self) -> StackCost:
        return self.stack_cost()

    @cached_property
    def _masking(self) -> masking.Masking:
        return masking.Masking(self.vocabulary, self.options.mask_rate)

    def build(self, kernels: Kernels, *, recompute: bool) -> MaskedBert:
        site = Site(self.model, kernels, "encoder", recompute=recompute)
        model = MaskedBert(
            site, self.vocab_size, **self.options.model_dump(include={"next_sentence", "next_sentence_weight"})
        )
        if self.options.matching_heads and not model.embedding.is_meta:
            model.start_matching()
        return model

    def inherit(self, weights: dict[str, Tensor], origin: ModelMetadata) -> dict[str, Tensor]:
        """Keep the weights that this model has a place for. A classifier gives its body, without its head."""
        unused = ("head.",) if self.options.next_sentence else ("head.", "pooler.", "next_sentence.")
        weights = {name.removeprefix("body."): weight for name, weight in weights.items()}
        return {name: weight for name, weight in weights.items() if not name.startswith(unused)}

    def draw(self, pack: Examples, rng: np.random.Generator) -> Examples:
        """Mask the passages, after pairing them if next-sentence prediction is on.

        Each example gets `tokens`, `segments` and `labels` of equal length, and its next-sentence label in `follows`.
        """
        if self.options.next_sentence:
            drawn = list(masking.pairs(pack, self.facts["max_length"] - MARKS, rng))
        else:
            drawn = [([passage], IGNORE) for passage in pack["tokens"].tolist()]
        inputs = framed((texts for texts, _ in drawn), self.vocabulary.specials)
        tokens, labels = self._masking(inputs["tokens"], rng)
        follows = Examples.of(follows=[[label] for _, label in drawn])
        return Examples({"tokens": tokens, "segments": inputs["segments"], "labels": labels, **follows.fields})

    def collate(self, examples: Examples) -> Batch:
        labels, lengths = examples["labels"], examples["tokens"].lengths
        masked = np.flatnonzero(labels.tokens != IGNORE)
        arrays = {name: examples[name].tokens for name in ("tokens", "segments", "follows")}
        arrays |= {
            "masked": masked,
            "labels": labels.tokens[masked],
            "masks": np.diff(masked.searchsorted(labels.offsets)),
        }
        tensors = {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}
        flops = self.cost.stack_flops(lengths, outputs=len(masked) * (self.vocab_size + self.model.width))
        return Batch(tensors, {"tokens": Layout.of(lengths)}, len(masked), flops)

    def synthetic(self, count: int, *lengths: int) -> Batch:
        tokens = np.random.default_rng(0).integers(self.vocab_size, size=(count, lengths[0]))
        labels = np.where(np.arange(lengths[0]) < self.options.mask_rate * lengths[0], tokens, IGNORE)
        fields = {"tokens": tokens, "segments": 0 * tokens, "labels": labels, "follows": np.full((count, 1), IGNORE)}
        return self.collate(Examples.of(**{name: rows.tolist() for name, rows in fields.items()}))

    def evaluate(self, model: MaskedBert, trial: Trial) -> Evaluation:
        """Score the predictions at the positions that masking chose.

        A tenth of the chosen tokens are left unchanged, so the model can copy them. `hidden_loss` counts only those
        that were replaced by [MASK].
        """
        values: dict[str, list[Tensor]] = {name: [] for name in ("loss", "hidden_loss", "accuracy")}
        values |= {"next_sentence_loss": [], "next_sentence_accuracy": []}
        with torch.inference_mode():
            for examples in trial.shares(_EVALUATION_BATCH_TOKENS, self.draw):
                batch = self.collate(examples).to(trial.ranks.device)
                (logits, follows), given = without_overflow(model, methodcaller("logits", batch)), batch.tensors
                losses = class_losses(logits, given["labels"])
                values["loss"].append(losses)
                values["hidden_loss"].append(losses[given["tokens"][given["masked"]] == self.vocabulary.specials.mask])
                values["accuracy"].append(logits.argmax(1) == given["labels"])
                if follows is not None:
                    paired = given["follows"] != IGNORE
                    values["next_sentence_loss"].append(class_losses(follows, given["follows"])[paired])
                    values["next_sentence_accuracy"].append((follows.argmax(1) == given["follows"])[paired])
        sums = trial.total([sum(float(part.sum()) for part in parts) for parts in values.values()])
        counts = trial.total([sum(map(len, parts)) for parts in values.values()])
        scores = {name: total / count for name, total, count in zip(values, sums, counts, strict=True) if count}
        entropy = trial.ranks.on_rank_zero(lambda: self._unigram_entropy(trial))
        return Evaluation(scores | {"unigram_entropy": entropy, "masked_tokens": int(counts[0])})

    def _unigram_entropy(self, trial: Trial) -> float:
        """Return the entropy of the split's token frequencies: the lowest loss to expect if the context is ignored."""
        counts = np.zeros(self.vocab_size)
        for pack in trial.data.splits[trial.split]:
            np.add.at(counts, pack["tokens"].tokens, 1)
        shares = counts[counts > 0] / counts.sum()
        return float(-(shares * np.log(shares)).sum())


TASK = MaskedLm
