"""Convert the Vision Transformer, with or without a classification head, and its image preprocessing."""

import math
from typing import Any

import numpy as np
import torch

from polyhead.data_pipeline.transforms.images import FILTERS, Frame
from polyhead.data_pipeline.vocab.vocabulary import NoVocabulary
from polyhead.train.exchange import encoder_weights as shared
from polyhead.train.exchange.architectures import Exported, Unsupported, expect
from polyhead.train.exchange.hub import Repository
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel

MODEL_TYPES = ("vit",)

_PROCESSOR = "preprocessor_config.json"
_CLASS, _POSITIONS, _PATCHES = "body.class_embedding", "body.encoder.inputs.positions", "body.patch_embedding.weight"
_USAGE = """\
from PIL import Image
from transformers import AutoImageProcessor, AutoModel{head}

processor = AutoImageProcessor.from_pretrained(".")
model = AutoModel{head}.from_pretrained(".")


def predict(path):
    output = model(**processor(Image.open(path).convert("{mode}"), return_tensors="pt"))
    return {result}
"""


def _names(metadata: ModelMetadata) -> shared.Names:
    """Map each of our weights to theirs."""
    body = shared.layers(metadata.model.encoder_layers, "attention.attention", "layernorm_before", "layernorm_after")
    body |= shared.module("patch_embedding", "embeddings.patch_embeddings.projection")
    body |= shared.module("encoder.norm", "layernorm")
    body |= {
        "class_embedding": ["embeddings.cls_token"],
        "encoder.inputs.positions": ["embeddings.position_embeddings"],
    }
    return shared.classifier(body, metadata.facts["classes"])


def _sides(size: Any) -> tuple[int, ...]:
    """Return (height, width) from a size that is given as a number, a pair or a dict."""
    if isinstance(size, dict):
        if not (size.get("height") and size.get("width")):
            raise Unsupported(f"its processor resizes to {size}, and Polyhead only to a height and a width")
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else tuple(size)


def _read_preprocessing(config: dict[str, Any], processor: dict[str, Any]) -> tuple[Frame, dict[str, Any]]:
    """Return the image format that the model takes, and the `task` keys for the patch size and the normalisation."""
    expect(processor, do_center_crop=(None, False), resample=tuple(range(len(FILTERS))))
    (height, width), patch = _sides(config.get("image_size", 224)), _sides(config.get("patch_size", 16))
    if patch[0] != patch[1] or height % patch[0] or width % patch[0]:
        raise Unsupported(f"its patches of {patch[0]} x {patch[1]} are no squares that tile {height} x {width}")
    if processor.get("do_resize", True) and _sides(processor.get("size", 224)) != (height, width):
        raise Unsupported(f"its processor's size is not its image_size of {height} x {width}")
    frame = Frame(
        height=height,
        width=width,
        channels=config.get("num_channels", 3),
        resample=FILTERS[processor.get("resample", 2)],
    )
    # We always scale pixels to between 0 and 1, so another factor moves into the mean and the std.
    factor = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    options: dict[str, Any] = {"patch_size": patch[0]}
    for key, neutral in (("mean", 0), ("std", 1)):
        given = processor.get(f"image_{key}", 0.5) if processor.get("do_normalize", True) else neutral
        values = np.ravel(given)[: frame.channels] / (1 if math.isclose(factor, 1) else factor)
        options[key] = np.broadcast_to(values, frame.channels).tolist()
    return frame, options


def read(repository: Repository) -> StoredModel:
    config = repository.record("config.json")
    expect(config, qkv_bias=True)
    shape = shared.read_shape(config, norm="pre")
    frame, options = _read_preprocessing(config, repository.record(_PROCESSOR))
    # A bare model comes with a pooler, which a classifier does not use.
    theirs = {
        name.removeprefix("vit."): weight for name, weight in repository.weights().items() if "pooler." not in name
    }
    metadata = ModelMetadata(
        task="image_classification",
        options=options,
        facts={"classes": shared.read_classes(config, theirs), "images": frame.model_dump()},
        model=shape,
        vocab_size=0,
        imported_from=repository.title,
    )
    ours = shared.to_ours(theirs, _names(metadata))
    # Their convolution takes a patch channel by channel, and our projection pixel by pixel.
    ours[_PATCHES] = ours[_PATCHES].permute(0, 2, 3, 1).flatten(1).contiguous()
    ours[_CLASS], ours[_POSITIONS] = ours[_CLASS].flatten(), ours[_POSITIONS][0]
    return StoredModel(metadata, metadata.build(ours, torch.device("cpu")), NoVocabulary())


def fits(stored: StoredModel) -> bool:
    return stored.metadata.task == "image_classification"


def write(stored: StoredModel) -> Exported:
    metadata, ours = stored.metadata, stored.model.state_dict()
    frame, options, classes = Frame.of(metadata.facts), metadata.task_config(), metadata.facts["classes"]
    config = {
        "model_type": "vit",
        "architectures": ["ViTForImageClassification" if classes else "ViTModel"],
        **shared.write_shape(metadata.model, "ViT", norm="pre"),
        "image_size": frame.height if frame.height == frame.width else [frame.height, frame.width],
        "patch_size": options.patch_size,
        "num_channels": frame.channels,
        **shared.write_classes(classes),
    }
    processor = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": frame.height, "width": frame.width},
        "resample": FILTERS.index(frame.resample),
        **{f"image_{key}": np.broadcast_to(getattr(options, key), frame.channels).tolist() for key in ("mean", "std")},
    }
    ours[_PATCHES] = ours[_PATCHES].unflatten(1, (options.patch_size, options.patch_size, -1)).permute(0, 3, 1, 2)
    ours[_CLASS], ours[_POSITIONS] = ours[_CLASS][None, None], ours[_POSITIONS][None]
    usage = _USAGE.format(
        head="ForImageClassification" if classes else "",
        mode="L" if frame.channels == 1 else "RGB",
        result="model.config.id2label[int(output.logits.argmax())]" if classes else "output.last_hidden_state[0, 0]",
    )
    pipeline = "image-classification" if classes else "image-feature-extraction"
    weights = shared.to_theirs(ours, _names(metadata), "vit." * bool(classes))
    return Exported(config, weights, pipeline, usage, {_PROCESSOR: processor})
