"""Start a new run from the model that `train.init_from` names, with that model's weights, sizes and vocabulary.

The run keeps a copy of that model, because the original may be a checkpoint that its own run later deletes.
"""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.atomic import Damaged, atomic_folder
from polyhead.data_pipeline.config import PAIRS, TextData
from polyhead.data_pipeline.directions import Directions
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.vocab.vocabulary import load_vocabulary
from polyhead.train.auto.rules import rate_factor
from polyhead.train.config import Config
from polyhead.train.storage.layout import CARRIED, MODEL_FILES, WEIGHTS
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
from polyhead.train.trainer import published
from polyhead.train.trainer.partial import is_factor, is_of_vocabulary
from polyhead.train.trainer.setup import Setup

log = logging.getLogger(__name__)

_CHARACTER_NOISE = 0.7  # of the spread of the other embeddings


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
    config = _with_defaults(config, origin, typed)
    if origin.protection and task.name in ("translation", "pruning") and "train.augmentation" not in typed:
        config = updated(config, "train", augmentation=1.0)  # Without it, the model would forget its placeholders.
    config = task.adopt(config, origin, typed)
    try:
        config.task.check(config)
    except ValueError as error:
        raise InputError(f"with train.init_from, {error}.") from None
    return config


def _with_defaults(config: Config, origin: ModelMetadata, typed: Collection[str]) -> Config:
    """Return the config with the values that suit fine-tuning, for the keys that the user has not set."""
    folder, task, wanted = RunFolder(config.run.path), config.task, dict[str, Any]()
    if task.fine_tuning_lr:
        wanted["optim.lr"] = task.fine_tuning_lr * rate_factor(origin.model.variants, config.train.lora_rank)
    if isinstance(config.data, PairData):
        wanted["data.extend_vocabulary"] = True
    is_published = bool(origin.imported_from) and config.has_auto
    # Muon's update of a large model takes longer than the forward and backward pass of a small batch.
    if (task.fine_tuning_lr or is_published) and "optim" not in typed:
        wanted["optim.kind"] = "adam"
    if is_published:
        wanted |= {"optim.weight_decay": 0.0, "optim.embedding_decay": 0.0, "checkpoint.final": "best"}
        wanted |= {f"decode.{key}": getattr(origin.decode, key) for key in ("beam", "alpha", "penalty")}
    elif origin.imported_from and not (task.fine_tuning_lr or "optim.lr" in typed or folder.has_begun()):
        log.warning("this experiment's optim.lr is meant for a new model. experiment=auto chooses one to fine-tune.")
    # A run that began under other defaults keeps them.
    earlier = {"data.extend_vocabulary": False} | folder.settings() if folder.has_begun() else {}
    for key in wanted.keys() - typed:
        section, name = key.split(".")
        is_kept = key in earlier and (key == "data.extend_vocabulary" or is_published)
        config = updated(config, section, **{name: earlier[key] if is_kept else wanted[key]})
    return config


def keep_copy(config: Config) -> None:
    """Copy the initial model into the run folder, unless the run has already begun from its copy."""
    source, copy = _source(config), config.run.path / INITIAL
    if source.resolve() != copy.resolve():
        stored = StoredModel.load(source, tasks=None)
        with atomic_folder(copy, MODEL_FILES) as partial:
            save_model(partial, stored.metadata, stored.model.state_dict(), stored.vocabulary)


def initial_weights(setup: Setup, data: Dataset) -> tuple[dict[str, Tensor], bool]:
    """Return the weights that the task inherits from the run's copy, and random ones for the rest, such as a new head.

    The second result says whether all are inherited.
    """
    config, copy = setup.config, setup.config.run.path / INITIAL
    origin = ModelMetadata.load(copy)
    weights, vocabulary = load_tensors(copy / WEIGHTS), load_vocabulary(copy, origin.vocab_size)
    if data.manifest.origin.get("vocabulary") != vocabulary.digest:
        data.check_vocabulary(copy, config.data.dir)
    elif (pieces := vocabulary.pieces()) != data.vocabulary.pieces():
        weights |= _for_vocabulary(weights, pieces, data)
    weights = setup.task.inherit(weights, origin)
    with torch.device("meta"):
        model = setup.build()
    weights |= setup.partial.first_factors(model, config.run.seed)
    wanted = dict(model.named_parameters())
    if misfit := next((n for n, w in weights.items() if n not in wanted or wanted[n].shape != w.shape), None):
        raise InputError(f"train.init_from does not fit this run's model: its {misfit} has no place there.")
    if fresh := [name for name in wanted if name not in weights]:
        if stuck := [name for name in fresh if not wanted[name].requires_grad]:
            raise InputError(f"{stuck[0]} is not in train.init_from, and would stay random, as it is not trained.")
        log.info("not in train.init_from, so starting fresh: %s", ", ".join(fresh[:8]) + ", ..." * (len(fresh) > 8))
        weights = setup.fresh_weights() | weights
    if data.manifest.added and not wanted["embedding"].requires_grad:
        log.warning("the embeddings are frozen, so the subwords that were added stay as they start")
    return weights, not fresh


def _for_vocabulary(weights: dict[str, Tensor], pieces: list[str], data: Dataset) -> dict[str, Tensor]:
    """Return the embeddings and the output bias with a row for each subword of the data's vocabulary."""
    old, new = {piece: number for number, piece in reversed(list(enumerate(pieces)))}, data.vocabulary.pieces()
    rows, found = torch.tensor([old.get(piece, 0) for piece in new]), {}
    for name in filter(is_of_vocabulary, weights):
        found[name], spread = weights[name][rows], weights[name].std(0)
        for number, piece in enumerate(new):
            if piece not in old:
                found[name][number] = weights[name][[old[related] for related in data.manifest.added[piece]]].mean(0)
                if len(piece) == 1 and weights[name].dim() == 2:
                    # A character must differ from its relative at once, since T5's embeddings hardly move in training.
                    noise = torch.randn(len(spread), generator=torch.Generator().manual_seed(ord(piece)))
                    found[name][number] += _CHARACTER_NOISE * spread * noise
    return found


def with_lora_from(saved: Path, initial: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a checkpoint's weights as LoRA trains them: with its factors, and without their product merged in."""
    factors = {name: tensor for name, tensor in load_tensors(saved / CARRIED).items() if is_factor(name)}
    beneath = (f"{name.rpartition('.')[0]}.weight" for name in factors)
    return load_tensors(saved / WEIGHTS) | {name: initial[name] for name in beneath} | factors


def directions(config: Config, data: Dataset) -> Directions | None:
    """Return the directions of the run's model. One that only borrows a vocabulary knows just those of its data."""
    found, trained = data.manifest.directions, data.manifest.splits["train"].directions
    if found and not config.train.init_from and config.data.kind == PAIRS:
        return found.only([direction for direction, _ in trained])
    return found


def check_augmentation(data: Dataset) -> None:
    """Refuse augmentation where it would rewrite what tells the model its direction."""
    if found := data.manifest.directions:
        pieces = set(data.vocabulary.pieces())
        if found.codes or any(
            one.tag and f"▁{one.tag}" not in pieces for one, _ in data.manifest.splits["train"].directions
        ):
            raise InputError("train.augmentation cannot keep this model's language codes or prompts. Set it to 0.")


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
            if not (original.exists() or published.is_published(str(config.train.init_from))):
                raise
            log.warning("%s Using %s instead.", damage, original)
    if published.is_published(name := str(config.train.init_from)):
        return published.imported(name, config.data.cache)
    found = find_model(original)
    if found == original:  # else it was verified when it was chosen
        verify_model(found)
    return found
