"""Export a model to Hugging Face's `transformers` as one of its built-in architectures, which need no remote code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from polyhead.data_pipeline.errors import InputError
from polyhead.train.exchange.architectures import Unsupported, architectures
from polyhead.train.exchange.card import write_card
from polyhead.train.exchange.tokenizer import SETTINGS, tokenizer_files
from polyhead.train.storage.model_folder import StoredModel, save_tensors

_TYPES = {"fp32": "float32", "fp16": "float16"}


def export(stored: StoredModel, folder: Path, precision: str, results: Mapping[str, Any]) -> None:
    """Write the weights, the config, the tokenizer and a model card into `folder`."""
    if precision not in _TYPES:
        raise InputError(f"Hugging Face's format has no {precision} weights. Use fp32 or fp16, or ctranslate2.")
    try:
        if not (fitting := [architecture for architecture in architectures() if architecture.fits(stored)]):
            raise Unsupported(f"none of its architectures is our model for {stored.metadata.task}")
        exported = fitting[0].write(stored)
        files = tokenizer_files(stored.vocabulary) | exported.files
        if stored.metadata.vocab_size and SETTINGS not in files:
            raise Unsupported("its vocabulary is SentencePiece's, which that architecture's tokenizer cannot read")
    except Unsupported as error:
        raise InputError(f"this model cannot be exported to Hugging Face: {error}.") from None

    dtype = getattr(torch, _TYPES[precision])
    # The weights are copied, since safetensors refuses tensors that share storage.
    weights = {name: value.to(dtype, copy=True).contiguous() for name, value in exported.weights.items()}
    save_tensors(folder / "model.safetensors", weights)
    for name, content in (files | {"config.json": exported.config | {"dtype": _TYPES[precision]}}).items():
        if not isinstance(content, bytes):
            content = (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()
        (folder / name).write_bytes(content)
    write_card(folder, stored, "transformers", exported.usage, results, exported.pipeline)
