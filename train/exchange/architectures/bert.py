"""Convert BERT, whether it has its pre-training heads, a sequence classification head or no head."""

from typing import Any

import torch
from torch import Tensor

from polyhead.train.exchange import encoder_weights as shared
from polyhead.train.exchange.architectures import Exported, Unsupported, expect
from polyhead.train.exchange.hub import Repository
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel

MODEL_TYPES = ("bert",)

_OWN = {"norm": "post", "embedding_norm": True}
_CLASSES = ("BertForPreTraining", "BertForMaskedLM", "BertForSequenceClassification", "BertModel")
_EMBEDDING, _BIAS = "embeddings.word_embeddings.weight", "cls.predictions.bias"
_TIED = {"cls.predictions.decoder.weight": _EMBEDDING, "cls.predictions.decoder.bias": _BIAS}
_USAGE = """\
from transformers import pipeline

predict = pipeline("{pipeline}", model=".")
"""


def _names(metadata: ModelMetadata) -> shared.Names:
    """Map each of our weights to theirs, including the heads that this model has."""
    body = shared.layers(
        metadata.model.encoder_layers, "attention.self", "attention.output.LayerNorm", "output.LayerNorm"
    )
    body |= shared.module("encoder.inputs.norm", "embeddings.LayerNorm") | {
        "embedding": [_EMBEDDING],
        "segment_embedding": ["embeddings.token_type_embeddings.weight"],
        "encoder.inputs.positions": ["embeddings.position_embeddings.weight"],
    }
    pooler = shared.module("pooler", "pooler.dense")
    if metadata.task == "text_classification":
        return shared.classifier(body | pooler, metadata.facts["classes"])
    body |= shared.module("transform", "cls.predictions.transform.dense") | {"output_bias": [_BIAS]}
    body |= shared.module("transform_norm", "cls.predictions.transform.LayerNorm")
    pairs = pooler | shared.module("next_sentence", "cls.seq_relationship")
    return body | pairs if metadata.task_config().next_sentence else body


def _weights(repository: Repository) -> dict[str, Tensor]:
    """Load the weights under their current names, whichever release saved them, and without tied copies."""
    theirs = {
        name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): weight
        for name, weight in repository.weights().items()
        if not name.endswith("position_ids")
    }
    for copy, original in _TIED.items():
        if (weight := theirs.pop(copy, None)) is not None and not weight.equal(theirs.setdefault(original, weight)):
            raise Unsupported("its output layer is not its embedding, and Polyhead's model has one matrix for both")
    return theirs


def read(repository: Repository) -> StoredModel:
    """Import BERT as a masked language model if it has that head, and otherwise as a text classifier."""
    config = repository.record("config.json")
    if other := next((name for name in config.get("architectures") or () if name not in _CLASSES), None):
        raise Unsupported(f"it is a {other}, and of BERT's forms Polyhead imports {', '.join(_CLASSES)}")
    expect(config, position_embedding_type="absolute", type_vocab_size=2, is_decoder=False)
    shape = shared.read_shape(config, max_positions=config.get("max_position_embeddings", 512), **_OWN)
    theirs = _weights(repository)
    facts: dict[str, Any] = {"max_length": shape.max_positions}
    if _BIAS in theirs:
        task, options = "masked_lm", {"next_sentence": "cls.seq_relationship.weight" in theirs}
        if not options["next_sentence"]:  # Older releases saved a pooler that nothing used.
            theirs = {name: weight for name, weight in theirs.items() if not name.startswith("pooler.")}
    else:
        task, options = "text_classification", {}
        facts["classes"] = shared.read_classes(config, theirs)
    size = len(theirs[_EMBEDDING])
    metadata = ModelMetadata(
        task=task, options=options, facts=facts, model=shape, vocab_size=size, imported_from=repository.title
    )
    model = metadata.build(shared.to_ours(theirs, _names(metadata)), torch.device("cpu"))
    return StoredModel(metadata, model, repository.vocabulary(size))


def fits(stored: StoredModel) -> bool:
    return stored.metadata.task in ("masked_lm", "text_classification")


def write(stored: StoredModel) -> Exported:
    metadata, classes = stored.metadata, stored.metadata.facts.get("classes", [])
    if metadata.task == "masked_lm":
        name, pipeline = _CLASSES[0 if metadata.task_config().next_sentence else 1], "fill-mask"
    else:
        name, pipeline = (_CLASSES[2], "text-classification") if classes else (_CLASSES[3], "feature-extraction")
    config = {
        "model_type": "bert",
        "architectures": [name],
        **shared.write_shape(metadata.model, "BERT", **_OWN),
        "max_position_embeddings": metadata.model.max_positions,
        "type_vocab_size": 2,
        "vocab_size": metadata.vocab_size,
        "pad_token_id": stored.vocabulary.specials.padding,
        **shared.write_classes(classes),
    }
    weights = shared.to_theirs(stored.model.state_dict(), _names(metadata), "bert." * (name != "BertModel"))
    return Exported(config, weights, pipeline, _USAGE.format(pipeline=pipeline))
