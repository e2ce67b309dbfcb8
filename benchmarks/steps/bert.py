"""Benchmark BERT with both heads and 4 layers of width 256, on 32 pairs of 128 tokens, so neither side has padding."""

from dataclasses import replace
from typing import Any

import torch

from polyhead.data_pipeline.batch import IGNORE
from polyhead.train.exchange.encoder_weights import write_shape

PAIRS, LENGTH, VOCAB_SIZE = 32, 128, 8000
FACTS = {"max_length": LENGTH}
OVERRIDES = ["experiment=bert", "model=small", "model.encoder_layers=4", f"data.max_length={LENGTH}"]


def batch(task: Any) -> Any:
    made = task.synthetic(PAIRS, LENGTH)
    return replace(made, tensors={**made.tensors, "follows": torch.arange(PAIRS) % 2})


def theirs(config: Any) -> Any:
    from transformers import BertConfig, BertForPreTraining

    shape = write_shape(config.model, "BERT", embedding_norm=True) | {"max_position_embeddings": LENGTH}
    return BertForPreTraining(BertConfig(vocab_size=VOCAB_SIZE, attn_implementation="sdpa", **shape))


def inputs(batch: Any) -> dict[str, Any]:
    given = batch.tensors
    labels = torch.full_like(given["tokens"], IGNORE).index_copy_(0, given["masked"], given["labels"])
    flat = {"input_ids": given["tokens"], "token_type_ids": given["segments"], "labels": labels}
    return {name: x.view(PAIRS, LENGTH) for name, x in flat.items()} | {"next_sentence_label": given["follows"]}
