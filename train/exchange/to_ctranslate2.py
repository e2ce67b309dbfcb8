"""Export an encoder-decoder to CTranslate2's format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.vocab import SIDE_FILES
from polyhead.train.exchange.card import write_card
from polyhead.train.inference.ct2.conversion import convert
from polyhead.train.storage.model_folder import StoredModel

_USAGE = """\
import ctranslate2
import sentencepiece

translator = ctranslate2.Translator(".")
source = sentencepiece.SentencePieceProcessor("source.spm")
target = sentencepiece.SentencePieceProcessor("target.spm")


def translate(texts, beam={beam}):
    results = translator.translate_batch(source.encode(texts, out_type=str), beam_size=beam)
    return [target.decode(result.hypotheses[0]) for result in results]
"""


def export(stored: StoredModel, folder: Path, precision: str, results: Mapping[str, Any]) -> None:
    """Write the model, its SentencePiece models and a model card into `folder`."""
    weights = {name: weight.numpy() for name, weight in stored.model.state_dict().items()}
    convert(stored.metadata.model, weights, stored.vocabulary.pieces(), folder, precision, adds_eos=True)
    for name, model in zip(SIDE_FILES, stored.vocabulary.models, strict=True):
        (folder / name).write_bytes(model)
    write_card(folder, stored, "ctranslate2", _USAGE.format(beam=stored.metadata.decode.beam), results)
