"""Export an encoder-decoder to CTranslate2's format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.vocab import SIDE_FILES
from polyhead.data_pipeline.vocab.tokenizer_json import FILE, TokenizerJson
from polyhead.train.exchange import usage
from polyhead.train.exchange.card import write_card
from polyhead.train.inference.ct2.conversion import convert
from polyhead.train.storage.model_folder import StoredModel


def export(stored: StoredModel, folder: Path, precision: str, results: Mapping[str, Any]) -> None:
    """Write the model, its tokenizer's files and a model card into `folder`."""
    weights, vocabulary = (
        {name: weight.numpy() for name, weight in stored.model.state_dict().items()},
        stored.vocabulary,
    )
    convert(stored.metadata, weights, vocabulary, folder, precision, by_name=True)
    if isinstance(vocabulary.tokenizer, TokenizerJson):
        (folder / FILE).write_bytes(vocabulary.tokenizer.serialized.encode())
    else:
        for name, model in zip(SIDE_FILES, vocabulary.models, strict=True):
            (folder / name).write_bytes(model)
    write_card(folder, stored, "ctranslate2", usage.of_ctranslate2(stored), results)
