"""`train.init_from`: a new run that starts from a model's weights, with its sizes and its vocabulary.

The run keeps a copy of that model, because the original may be a checkpoint that its own run later deletes.
"""

import logging
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import whole_folder
from polyhead.data_pipeline.settings import TextData
from polyhead.train.config import Config
from polyhead.train.model_folder import WEIGHTS, Description, StoredModel, find_model, load_tensors, save_model
from polyhead.train.run_folder import RunFolder
from polyhead.train.setup import Setup
from polyhead.train.task_config import updated

log = logging.getLogger(__name__)

INITIAL = "initial"


def adopt(config: Config, typed: Collection[str]) -> Config:
    """The config with the model's own settings. `typed` are the keys that the user set, which must not differ."""
    if "data.vocabulary" in typed:
        raise InputError("train.init_from brings its own vocabulary. Drop data.vocabulary.")
    source, task = _source(config), config.task
    origin = Description.load(source)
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
        config = updated(config, "optim", kind="adam")  # Muon's update of a large model outlasts a small batch's pass
    config = task.adopt(config, origin, typed)
    try:
        config.task.check(config)
    except ValueError as error:
        raise InputError(f"with train.init_from, {error}.") from None
    return config


def keep_copy(config: Config) -> None:
    source, copy = _source(config), config.run.path / INITIAL
    if source != copy:
        stored = StoredModel.load(source, tasks=None)
        with whole_folder(copy) as partial:
            save_model(partial, stored.description, stored.model.state_dict(), stored.vocabulary)


def initial_weights(setup: Setup, copy: Path) -> dict[str, Tensor]:
    """What the task inherits from the copy, and fresh weights for the rest, such as a new head."""
    weights = setup.task.inherit(load_tensors(copy / WEIGHTS), Description.load(copy))
    with torch.device("meta"):
        wanted = setup.build().state_dict()
    if misfit := next((n for n, w in weights.items() if n not in wanted or wanted[n].shape != w.shape), None):
        raise InputError(f"train.init_from does not fit this run's model: its {misfit} has no place there.")
    if fresh := [name for name in wanted if name not in weights]:
        log.info("not in train.init_from, so starting fresh: %s", ", ".join(fresh[:8]) + ", ..." * (len(fresh) > 8))
        weights = setup.fresh_weights() | weights
    return weights


def imported_from(config: Config) -> str | None:
    """Of the run's copy, since that model's licence goes on to apply."""
    return Description.load(config.run.path / INITIAL).imported_from if config.train.init_from else None


def _source(config: Config) -> Path:
    run = config.run.path
    begun = RunFolder(run).has_begun() and (run / INITIAL).exists()
    return run / INITIAL if begun else find_model(Path(str(config.train.init_from)).expanduser())
