"""Start a new run from the model that `train.init_from` names, with that model's weights, sizes and vocabulary.

The run keeps a copy of that model, because the original may be a checkpoint that its own run later deletes.
"""

import logging
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from polyhead.data_pipeline.atomic import Damaged, atomic_folder
from polyhead.data_pipeline.config import TextData
from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import Config
from polyhead.train.storage.layout import MODEL_FILES, WEIGHTS
from polyhead.train.storage.model_folder import (
    ModelMetadata,
    StoredModel,
    find_model,
    load_tensors,
    save_model,
    verify_model,
)
from polyhead.train.storage.run_folder import INITIAL, RunFolder
from polyhead.train.task_config import updated
from polyhead.train.trainer.setup import Setup

log = logging.getLogger(__name__)


def adopt(config: Config, typed: Collection[str]) -> Config:
    """Return the config with the initial model's architecture and vocabulary, and the task's fine-tuning defaults.

    `typed` holds the keys that the user set on the command line. One that contradicts the model is an `InputError`.
    """
    if "data.vocabulary" in typed:
        raise InputError("train.init_from brings its own vocabulary. Drop data.vocabulary.")
    source, task = _source(config), config.task
    origin = ModelMetadata.load(source)
    if origin.task not in (known := dict.fromkeys([task.name, *task.starts_from])):
        raise InputError(
            f"train.init_from is a model for the task {origin.task}, and {task.name} starts from one for "
            f"{' or '.join(known)}. Choose the task with experiment=."
        )
    theirs = {key: value for key, value in origin.model if not key.endswith("dropout")}
    for key, value in theirs.items():
        chosen = f"model.{key}" in typed or ("model" in typed and key in ("width", "encoder_layers", "decoder_layers"))
        chosen |= key == "variants" and any(name.startswith(("variant", "model.variants")) for name in typed)
        if chosen and getattr(config.model, key) != value:
            raise InputError(
                f"model.{key} is {getattr(config.model, key)}, but the model in train.init_from has {value}. "
                "Leave the sizes to train.init_from."
            )
    config = updated(config, "model", **theirs)
    if isinstance(config.data, TextData):
        config = updated(config, "data", vocabulary=str(source))
    if task.fine_tuning_lr and "optim.lr" not in typed:
        config = updated(config, "optim", lr=task.fine_tuning_lr)
    if task.fine_tuning_lr and not {"optim", "optim.kind"} & {*typed}:
        # Muon's update of a large model takes longer than the forward and backward pass of a small batch.
        config = updated(config, "optim", kind="adam")
    if origin.protection and task.name in ("translation", "pruning") and "train.augmentation" not in typed:
        config = updated(config, "train", augmentation=1.0)  # Without it, the model would forget its placeholders.
    config = task.adopt(config, origin, typed)
    try:
        config.task.check(config)
    except ValueError as error:
        raise InputError(f"with train.init_from, {error}.") from None
    return config


def keep_copy(config: Config) -> None:
    """Copy the initial model into the run folder, unless the run has already begun from its copy."""
    source, copy = _source(config), config.run.path / INITIAL
    if source.resolve() != copy.resolve():
        stored = StoredModel.load(source, tasks=None)
        with atomic_folder(copy, MODEL_FILES) as partial:
            save_model(partial, stored.metadata, stored.model.state_dict(), stored.vocabulary)


def initial_weights(setup: Setup, copy: Path) -> dict[str, Tensor]:
    """Return the weights that the task inherits from the copy, and random ones for the rest, such as a new head."""
    weights = setup.task.inherit(load_tensors(copy / WEIGHTS), ModelMetadata.load(copy))
    with torch.device("meta"):
        wanted = setup.build().state_dict()
    if misfit := next((n for n, w in weights.items() if n not in wanted or wanted[n].shape != w.shape), None):
        raise InputError(f"train.init_from does not fit this run's model: its {misfit} has no place there.")
    if fresh := [name for name in wanted if name not in weights]:
        log.info("not in train.init_from, so starting fresh: %s", ", ".join(fresh[:8]) + ", ..." * (len(fresh) > 8))
        weights = setup.fresh_weights() | weights
    return weights


def imported_from(config: Config) -> str | None:
    """Return where the initial model was imported from, if anywhere, since its licence still applies."""
    return ModelMetadata.load(config.run.path / INITIAL).imported_from if config.train.init_from else None


def _source(config: Config) -> Path:
    """Return the folder of the initial model: the run's copy once the run has begun, and else the original.

    The original also serves if the copy was deleted or damaged, and `keep_copy` then makes a new one.
    """
    original, copy = Path(str(config.train.init_from)).expanduser(), config.run.path / INITIAL
    if RunFolder(config.run.path).has_begun() and copy.exists():
        try:
            verify_model(copy)
            return copy
        except Damaged as damage:
            if not original.exists():
                raise
            log.warning("%s Using %s instead.", damage, original)
    found = find_model(original)
    if found == original:  # else it was verified when it was chosen
        verify_model(found)
    return found
