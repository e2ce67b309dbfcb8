"""Export to Hugging Face's `transformers`, as one of its own architectures, so without remote code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab import BOS, EOS, PAD, SIDE_FILES, UNK
from polyhead.train.exchange import expressible, marian
from polyhead.train.exchange.card import write_card
from polyhead.train.model_folder import StoredModel, save_tensors

_TYPES = {"fp32": "float32", "fp16": "float16"}
_CLASSES = {"marian": "MarianMTModel", "pegasus": "PegasusForConditionalGeneration"}
_USAGE = """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".")
model = AutoModelForSeq2SeqLM.from_pretrained(".")


def translate(texts, beam={beam}):
    outputs = model.generate(**tokenizer(texts, return_tensors="pt", padding=True), num_beams=beam)
    return tokenizer.batch_decode(outputs, skip_special_tokens=True)
"""


def export(stored: StoredModel, folder: Path, precision: str, results: Mapping[str, Any]) -> None:
    about, shape = stored.description, stored.description.model
    expressible.check(shape, "Hugging Face")
    if precision not in _TYPES:
        raise InputError(f"Hugging Face's format has no {precision} weights. Use fp32 or fp16, or ctranslate2.")

    ours, model_type = stored.model.state_dict(), marian.MODEL_TYPES[shape.norm]
    weights = marian.to_theirs(ours, shape)
    weights[marian.OUTPUT_BIAS] = ours.get("output_bias", torch.zeros(about.vocab_size))[None]
    if model_type == "pegasus":  # Marian computes them when it loads
        weights |= {name: marian.position_table(expressible.POSITIONS, shape.width) for name in marian.POSITION_TABLES}
    dtype = getattr(torch, _TYPES[precision])
    save_tensors(folder / "model.safetensors", {name: value.to(dtype).contiguous() for name, value in weights.items()})

    pieces = stored.vocabulary.pieces()
    symbols = {"decoder_start_token_id": BOS, "bos_token_id": BOS, "pad_token_id": PAD}
    symbols |= {"eos_token_id": EOS, "forced_eos_token_id": EOS}
    records = {
        "config.json": {
            "model_type": model_type,
            "architectures": [_CLASSES[model_type]],
            **{key: getattr(shape, name) for name, keys in marian.SETTINGS.items() for key in keys},
            "vocab_size": about.vocab_size,
            "max_position_embeddings": expressible.POSITIONS,
            "scale_embedding": True,
            "is_encoder_decoder": True,
            "dtype": _TYPES[precision],
            **symbols,
        },
        "generation_config.json": {
            **symbols,
            "num_beams": about.decode.beam,
            **({"length_penalty": about.decode.alpha} if about.decode.beam > 1 else {}),
            "bad_words_ids": [[UNK], [BOS], [PAD]],
            "min_length": 2,  # the start mark and one token
            "max_length": expressible.POSITIONS // 2,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "MarianTokenizer",
            "source_lang": about.source_lang,
            "target_lang": about.target_lang,
            **dict(zip(("unk_token", "bos_token", "eos_token", "pad_token"), pieces, strict=False)),
            "model_max_length": expressible.POSITIONS,
            "clean_up_tokenization_spaces": False,
        },
        "vocab.json": {piece: number for number, piece in enumerate(pieces)},
    }
    for name, record in records.items():
        (folder / name).write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    for name, model in zip(SIDE_FILES, stored.vocabulary.models, strict=True):
        (folder / name).write_bytes(model)
    write_card(folder, stored, "transformers", _USAGE.format(beam=about.decode.beam), results)
