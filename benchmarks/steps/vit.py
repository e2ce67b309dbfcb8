"""Benchmark ViT with 4 layers of width 256, on 32 colour images of 224 pixels in patches of 16."""

from typing import Any

from polyhead.train.exchange.encoder_weights import write_shape

IMAGES, SIDE, CLASSES, VOCAB_SIZE = 32, 224, 1000, 0
FACTS = {"classes": [*map(str, range(CLASSES))], "images": {"height": SIDE, "width": SIDE, "channels": 3}}
OVERRIDES = ["experiment=vit", "model=small", "model.encoder_layers=4", f"data.image_size={SIDE}", "task.patch_size=16"]


def batch(task: Any) -> Any:
    return task.synthetic(IMAGES)


def theirs(config: Any) -> Any:
    from transformers import ViTConfig, ViTForImageClassification

    shape = write_shape(config.model, "ViT", norm="pre") | {"image_size": SIDE, "patch_size": config.task.patch_size}
    return ViTForImageClassification(ViTConfig(num_labels=CLASSES, attn_implementation="sdpa", **shape))


def inputs(batch: Any) -> dict[str, Any]:
    """Both sides start from bytes."""
    pixels = batch.tensors["images"].permute(0, 3, 1, 2).float().div_(127.5).sub_(1)
    return {"pixel_values": pixels, "labels": batch.tensors["labels"]}
