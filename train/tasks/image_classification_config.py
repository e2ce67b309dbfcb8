"""This module defines the `task` section of the config for image classification."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.transforms.augmentation import Augmentation
from polyhead.data_pipeline.transforms.images import Frame
from polyhead.train.tasks import updated
from polyhead.train.tasks.encoder_options import CLASSIFIER_METRICS, EncoderOptions


class Config(EncoderOptions, Augmentation):
    """The image classification task sets the patch size, the pixel normalisation and the data augmentation."""

    metrics = CLASSIFIER_METRICS
    data_kinds = ("images",)

    patch_size: PositiveInt
    # These normalise pixels that were scaled to [0, 1]. Each has one value, or one for each of three channels.
    mean: Annotated[list[float], Field(min_length=1)] = [0.5]
    std: Annotated[list[PositiveFloat], Field(min_length=1)] = [0.5]

    def check(self, config: Any) -> None:
        super().check(config)
        if (len(self.mean), len(self.std)) not in ((1, 1), (3, 3)) or (len(self.mean) == 3 != config.data.channels):
            raise ValueError("task.mean and task.std take one value each, or three each with data.channels=3")
        # With train.init_from the sizes are not final yet, so `adopt` checks them instead.
        if config.train.init_from is None and (problem := self._patch_size_problem(config)):
            raise ValueError(problem)

    def adopt(self, config: Any, origin: Any, typed: Collection[str]) -> Any:
        """Take over the pretrained model's image preprocessing.

        Only the image size may differ, because position embeddings can be interpolated.
        """
        frame, theirs = Frame.of(origin.facts), origin.task_config()
        fixed = {
            "task": {key: getattr(theirs, key) for key in ("patch_size", "mean", "std")},
            "data": {"channels": frame.channels, "resample": frame.resample},
        }
        for section, keys in fixed.items():
            for key, value in keys.items():
                if f"{section}.{key}" in typed and getattr(getattr(config, section), key) != value:
                    raise InputError(f"the model in train.init_from has {section}.{key}={value}. Leave the key to it.")
            config = updated(config, section, **keys)
        if "data.image_size" not in typed:
            size = frame.height if frame.height == frame.width else (frame.height, frame.width)
            config = updated(config, "data", image_size=size)
        if problem := config.task._patch_size_problem(config):
            raise InputError(f"with train.init_from, {problem}.")
        return super().adopt(config, origin, typed)

    def _patch_size_problem(self, config: Any) -> str | None:
        if any(side % self.patch_size for side in config.data.sides):
            return f"data.image_size={config.data.image_size} is no multiple of task.patch_size={self.patch_size}"
        return None
