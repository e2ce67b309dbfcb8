"""Convert what Hugging Face's BERT and ViT have in common: config keys, the layers' weight names, and class labels."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.transforms.classes import tidy
from polyhead.train.exchange import shapes
from polyhead.train.exchange.shapes import Unsupported, expect
from polyhead.train.nn.config import ModelConfig

Names = dict[str, list[str]]  # maps each of our parameters to those of theirs that it concatenates

_SETTINGS: shapes.Keys = {
    "encoder_layers": ("num_hidden_layers", 12),
    "width": ("hidden_size", 768),
    "ffn_width": ("intermediate_size", 3072),
    "heads": ("num_attention_heads", 12),
    "norm_epsilon": ("layer_norm_eps", 1e-12),
    "dropout": ("hidden_dropout_prob", 0.0),
    "attention_dropout": ("attention_probs_dropout_prob", 0.0),
    "activation": ("hidden_act", "gelu"),
}
_FIXED = {"decoder_layers": 0, "positions": "learned", "scale_embeddings": False}


def read_shape(config: Mapping[str, Any], **own: Any) -> ModelConfig:
    """Read the model config from their config.json. `own` holds the settings that define the architecture."""
    return shapes.read(config, _SETTINGS, _FIXED | own)


def write_shape(shape: ModelConfig, architecture: str, **own: Any) -> dict[str, Any]:
    """Return the model config as keys of their config.json, or raise `Unsupported` if it does not fit."""
    return shapes.write(shape, architecture, _SETTINGS, _FIXED | own)


def module(ours: str, *theirs: str) -> Names:
    """Map the weight and the bias of one of our modules to those of theirs."""
    return {f"{ours}.{part}": [f"{name}.{part}" for name in theirs] for part in ("weight", "bias")}


def layers(count: int, attention: str, first_norm: str, second_norm: str) -> Names:
    """Map the weights of an `Encoder`'s layers. The arguments name the modules in which BERT and ViT differ."""
    names: Names = {}
    for depth in range(count):
        ours, theirs = f"encoder.layers.{depth}", f"encoder.layer.{depth}"
        projections = (f"{theirs}.{attention}.{name}" for name in ("query", "key", "value"))
        names |= module(f"{ours}.self_attention.query_key_value", *projections)
        names |= module(f"{ours}.self_attention.output", f"{theirs}.attention.output.dense")
        names |= module(f"{ours}.self_attention_norm", f"{theirs}.{first_norm}")
        names |= module(f"{ours}.feed_forward_norm", f"{theirs}.{second_norm}")
        for number, dense in ((1, "intermediate.dense"), (2, "output.dense")):
            names[f"{ours}.feed_forward.w{number}"] = [f"{theirs}.{dense}.weight"]
            names[f"{ours}.feed_forward.b{number}"] = [f"{theirs}.{dense}.bias"]
    return names


def classifier(body: Names, classes: list[str]) -> Names:
    """Map the weights of a `Classifier`, given those of its body. Without classes it has no head."""
    return {f"body.{ours}": theirs for ours, theirs in body.items()} | (module("head", "classifier") if classes else {})


def to_ours(theirs: Mapping[str, Tensor], names: Names) -> dict[str, Tensor]:
    """Rename and concatenate their weights into ours. A weight that `names` does not mention is refused."""
    if spare := sorted(theirs.keys() - {part for parts in names.values() for part in parts}):
        raise Unsupported(f"it holds {spare[0]}, for which Polyhead's model has no place")
    return {ours: torch.cat([theirs[part] for part in parts]) for ours, parts in names.items()}


def to_theirs(ours: Mapping[str, Tensor], names: Names, prefix: str) -> dict[str, Tensor]:
    """Split and rename our weights into theirs. Every name gets `prefix`, except those of the output heads."""
    return {
        prefix * (not part.startswith(("cls.", "classifier."))) + part: weight
        for name, parts in names.items()
        for part, weight in zip(parts, ours[name].chunk(len(parts)), strict=True)
    }


def read_classes(config: Mapping[str, Any], theirs: Mapping[str, Tensor]) -> list[str]:
    """Return the class names, or an empty list for an encoder without a classification head."""
    if "classifier.weight" not in theirs:
        return []
    expect(config, problem_type=(None, "single_label_classification"))
    if (count := len(theirs["classifier.weight"])) < 2:
        raise Unsupported("its head gives one number, and Polyhead's gives the logits of two classes or more")
    named = config.get("id2label") or {}
    return [tidy(str(named.get(str(number), f"LABEL_{number}"))) for number in range(count)]


def write_classes(classes: list[str]) -> dict[str, Any]:
    numbers = {name: number for number, name in enumerate(classes)}
    return {"id2label": dict(enumerate(classes)), "label2id": numbers} if classes else {}
