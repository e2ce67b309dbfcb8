"""Export a translation model as a package for Argos Translate and LibreTranslate.

Argos fixes its length penalty at 0.2, which makes outputs too short. So the output bias of EOS is lowered, by the
amount that brings its translations of the validation set nearest to Polyhead's own.
"""

import json
import logging
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sacrebleu
import sentencepiece

from polyhead.data_pipeline.directions import stated
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.robustness.placeholders import MARK
from polyhead.data_pipeline.text.languages import english_name, primary, script
from polyhead.data_pipeline.vocab.sentence_pieces import SentencePieces
from polyhead.train.exchange import argos_splitter, trial, usage
from polyhead.train.inference.ct2.conversion import convert
from polyhead.train.search import Symbols
from polyhead.train.storage.model_folder import TRANSLATION, StoredModel

log = logging.getLogger(__name__)

FITTED_ON = 300  # sentences
_SHIFTS, _USUAL_SHIFT = (0.0, -1.0, -2.0, -3.0), -1.0
_SUPPRESSING_BIAS = -30.0


def export(stored: StoredModel, folder: Path, precision: str, results: Mapping[str, Any], texts: Sequence[str]) -> str:
    """Write the package's files into `folder`, and return the name that its folder is to have."""
    metadata, vocabulary = stored.metadata, stored.vocabulary
    is_one = isinstance(vocabulary.tokenizer, SentencePieces) and len(set(vocabulary.models)) == 1
    if metadata.task != TRANSLATION or not is_one or usage.directions_of(metadata):
        raise InputError("Argos takes a translation model of one direction, with one SentencePiece vocabulary.")
    if not (stated(metadata.source_lang) and stated(metadata.target_lang)):
        raise InputError("Argos needs the model's languages. Set source_lang and target_lang in its config.json.")
    source, target = map(_code, (metadata.source_lang, metadata.target_lang))
    (folder / "sentencepiece.model").write_bytes(vocabulary.models[0])
    (folder / "minisbd").mkdir()
    (folder / f"minisbd/{source}.onnx").write_bytes(argos_splitter.graph(metadata.source_lang))

    shift = _USUAL_SHIFT
    if texts:
        ours, scores = trial.own_outputs(stored, texts), {}
        for shift in _SHIFTS:
            _write_model(stored, folder, precision, shift)
            scores[shift] = sacrebleu.corpus_chrf(as_argos(folder)(texts), [ours], beta=1).score
        shift = max(scores, key=scores.__getitem__)
    log.info(
        "the bias of EOS is moved by %g, %s", shift, f"fitted on {len(texts)} sentences" if texts else "as is usual"
    )
    _write_model(stored, folder, precision, shift)

    names = {"from_name": english_name(metadata.source_lang), "to_name": english_name(metadata.target_lang)}
    record = {"package_version": "1.0", "argos_version": "1.11", "from_code": source, "to_code": target, **names}
    (folder / "metadata.json").write_text(json.dumps(record, indent=2) + "\n")
    about = [f"# {names['from_name']} to {names['to_name']}", "Exported by Polyhead."]
    about += [f"It derives from `{metadata.imported_from}`, whose licence applies."] * bool(metadata.imported_from)
    about += [
        f"Polyhead measured {results[s]['bleu']:.2f} BLEU on its {s} set." for s in ("valid", "test") if s in results
    ]
    (folder / "README.md").write_text("\n\n".join(about) + "\n", encoding="utf-8")
    return f"translate-{source}_{target}-polyhead"


def _code(language: str) -> str:
    """Return Argos's code for a language. It has its own for traditional Chinese and for Brazil's Portuguese."""
    if primary(language) == "zh" and script(language) == "Hant":
        return "zt"
    return "pb" if re.fullmatch("(?i)pt[-_]br", language) else re.sub(r"\W", "", primary(language))


def _write_model(stored: StoredModel, folder: Path, precision: str, shift: float) -> None:
    """Argos bans no tokens and fills in no placeholders, so the bias rules those out too."""
    vocabulary, weights = stored.vocabulary, {name: w.numpy() for name, w in stored.model.state_dict().items()}
    bias = weights.get("output_bias", np.zeros(len(vocabulary), np.float32)).copy()
    marks = [token for token in range(min(300, len(vocabulary))) if MARK.fullmatch(vocabulary.decode([token]))]
    bias[[*Symbols.of(vocabulary).banned, *marks]] += _SUPPRESSING_BIAS
    bias[vocabulary.specials.end] += shift
    shape = stored.metadata.model.model_copy(update={"output_bias": True})
    shutil.rmtree(folder / "model", ignore_errors=True)
    (folder / "model").mkdir()
    metadata = stored.metadata.model_copy(update={"model": shape})
    convert(metadata, weights | {"output_bias": bias}, vocabulary, folder / "model", precision, by_name=True)


def as_argos(folder: Path) -> Callable[..., list[str]]:
    """Return a function that translates single sentences with the package, by Argos's own settings."""
    translator = require("ctranslate2", "argos").Translator(str(folder / "model"))
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.model"))

    def translate(texts: Sequence[str], beam: int = 4) -> list[str]:
        sources = pieces.encode(list(texts), out_type=str)
        results = translator.translate_batch(sources, beam_size=beam, length_penalty=0.2, max_batch_size=32)
        return [pieces.decode_pieces(result.hypotheses[0]) for result in results]

    return translate
