"""A task as a user of b2dcdea writes one, after the example of `gpt` and with that release's names."""

import numpy as np
import torch

from polyhead.data_pipeline.batch import Batch, Layout
from polyhead.data_pipeline.examples import Examples
from polyhead.train.models.gpt import GPT
from polyhead.train.tasks.base import Task
from polyhead.train.tasks.evaluation import Evaluation, perplexity


class Counting(Task):
    def build(self, kernels, *, recompute):
        return GPT(self.model, self.vocab_size, kernels, recompute=recompute)

    @property
    def cost(self):
        return self.stack_cost()

    def collate(self, examples):
        text = examples["tokens"]
        arrays = {"previous": np.roll(text.tokens, 1), "labels": text.tokens}
        tensors = {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}
        return Batch(tensors, dict.fromkeys(arrays, Layout.of(text.lengths)), len(text.tokens))

    def synthetic(self, count, *lengths):
        return self.collate(Examples.of(tokens=[[4] * lengths[0]] * count))

    def evaluate(self, model, trial):
        ranks = trial.ranks
        batch = ranks.together(lambda: self.collate(trial.examples()))
        loss = float(ranks.table([float(model(batch, 0.0)[0])]).mean()) / batch.count
        task = ranks.first(lambda: trial.about.task)
        return Evaluation({"loss": loss, "perplexity": perplexity(loss), "tasks": ranks.gather(task)})


TASK = Counting
