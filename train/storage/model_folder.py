"""Save, verify and load a model folder: `config.json`, `model.safetensors`, the vocabulary and `checksums.json`.

A checkpoint is one too.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from polyhead.data_pipeline import vocab
from polyhead.data_pipeline.atomic import (
    CHECKSUMS,
    CHECKSUMS_VERSION,
    Damaged,
    file_digest,
    json_digest,
    read_checksums,
    read_record,
    verify_files,
    write_record,
)
from polyhead.data_pipeline.config import Section
from polyhead.data_pipeline.directions import Directions
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.robustness import Protection
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.vocabulary import NoVocabulary, load_vocabulary
from polyhead.train.config import DecodeConfig
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.layout import CONFIG, MODEL_FILES, STATE, WEIGHTS, checkpoint_folders, holds_any
from polyhead.train.task_config import config_of, task_names, task_of

if TYPE_CHECKING:  # Finding and verifying a model does not wait for torch.
    import torch
    from torch import Tensor

log = logging.getLogger(__name__)

TRANSLATION = "translation"
_VERSION, STATE_VERSION = 1, 1
_ARCHITECTURE = ("task", "model", "vocab_size")  # The user may edit the other keys of `config.json`.


class ModelMetadata(Section):
    """Holds a model's `config.json`: all that is needed to rebuild and use it, apart from weights and vocabulary."""

    task: str = TRANSLATION
    options: dict[str, Any] = {}  # the keys of the `task` section, except `name`
    facts: dict[str, Any] = {}  # what the task needs to know about the data, such as class names
    model: ModelConfig
    vocab_size: int  # 0 where there is no text
    source_lang: str = ""
    target_lang: str = ""
    decode: DecodeConfig = DecodeConfig(beam=4, alpha=0.6)
    trained_on_generated_text: bool = False
    batch_tokens: int | None = None  # the batch size that it was trained with
    imported_from: str | None = None
    protection: Protection | None = None  # Only a model that was trained with augmentation has this.
    # Only a model that must be told its direction has these. `source_lang` and `target_lang` are then its defaults.
    directions: Directions | None = None

    @classmethod
    def load(cls, folder: Path) -> ModelMetadata:
        """Read and validate the `config.json` in a model folder."""
        try:
            metadata = cls.model_validate(read_record(folder / CONFIG, "model", _VERSION))
            if metadata.task not in task_names():
                raise InputError(f"{folder / CONFIG} is damaged or from a later Polyhead: task: {metadata.task}.")
            metadata.task_config()
            return metadata
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            if place.startswith("decode"):  # a mistake in an edit, and no reason to use other weights
                raise InputError(f"{folder / CONFIG} has an impossible setting: {place}: {problem['msg']}.") from None
            raise Damaged(
                f"{folder / CONFIG} is damaged or from a later Polyhead: {place}: {problem['msg']}."
            ) from None

    def task_config(self) -> Any:
        """Return the stored `task` section as an instance of that task's `TaskConfig`."""
        return config_of(self.task).model_validate({**self.options, "name": self.task})

    def make_task(self, vocabulary: Vocabulary | None = None) -> Any:
        """Return the `Task` object for this model."""
        kind = task_of(self.task)
        return kind(self.model, self.vocab_size, self.task_config(), self.facts, vocabulary or NoVocabulary())

    def build(self, weights: Mapping[str, Tensor], device: torch.device) -> Any:
        """Return the model with these weights for inference, in fp32. On their own device it shares their memory."""
        import torch

        from polyhead.train.kernels import PORTABLE
        from polyhead.train.models.seq2seq import Seq2Seq

        task = None if self.task == TRANSLATION else self.make_task()  # translating need not import the scorers
        with torch.device("meta"):
            model = task.build(PORTABLE, recompute=False) if task else Seq2Seq(self.model, self.vocab_size)
        model.load_state_dict(weights, assign=True)
        return model.to(device, torch.float32).requires_grad_(False).eval()


@dataclass(frozen=True)
class StoredModel:
    """Holds a loaded model folder, whose metadata, weights and vocabulary have been checked against each other."""

    description: ModelMetadata  # the released name of `metadata`
    model: Any  # the module that its task builds
    vocabulary: Vocabulary

    @property
    def metadata(self) -> ModelMetadata:
        """Return the contents of the folder's `config.json`."""
        return self.description

    @classmethod
    def load(cls, path: str | os.PathLike[str], tasks: Collection[str] | None = (TRANSLATION,)) -> StoredModel:
        """Load a model onto the CPU from a run folder, a checkpoint or a model folder.

        The model's task must be among `tasks`, unless that is None.
        """
        import torch

        folder, metadata, vocabulary = open_model(path, tasks)
        try:
            model = metadata.build(load_tensors(folder / WEIGHTS), torch.device("cpu"))
        except (RuntimeError, LookupError, TypeError):
            raise Damaged(f"{folder / WEIGHTS} does not hold the model that {CONFIG} describes.") from None
        for name, weight in model.state_dict().items():
            if not weight.sum().isfinite():
                raise Damaged(f"{folder / WEIGHTS} is damaged: {name} holds numbers that are not finite.")
        return cls(metadata, model, vocabulary)


def open_model(path: str | os.PathLike[str], tasks: Collection[str] | None) -> tuple[Path, ModelMetadata, Vocabulary]:
    """Find and verify a model as `StoredModel.load` does, and return its folder and all of it but the weights."""
    folder = find_model(Path(path).expanduser())
    if folder == Path(path).expanduser():  # else it was verified when it was chosen
        verify_model(folder)
    metadata = ModelMetadata.load(folder)
    if tasks is not None and metadata.task not in tasks:
        raise InputError(f"{path} is a model for the task {metadata.task}, and this needs {' or '.join(tasks)}.")
    vocabulary = load_vocabulary(folder, metadata.vocab_size)
    if len(vocabulary) != metadata.vocab_size:
        raise Damaged(f"the vocabulary in {folder} does not belong to its model.")
    return folder, metadata, vocabulary


def save_model(
    folder: Path,
    metadata: ModelMetadata,
    weights: dict[str, Tensor],
    vocabulary: Vocabulary,
    origin: dict[str, Any] | None = None,
) -> None:
    """Write a model's files into an existing folder. For an atomic write, the caller uses `atomic_folder`."""
    save_tensors(folder / WEIGHTS, weights)
    vocabulary.save(folder)
    save_metadata(folder, metadata, origin)


def save_metadata(folder: Path, metadata: ModelMetadata, origin: dict[str, Any] | None) -> None:
    """Write `config.json`, and the checksums of the folder's files. `origin` says how a run made its final model."""
    record = metadata.model_dump()
    write_record(folder / CONFIG, "model", _VERSION, record)
    files = {name: file_digest(folder / name) for name in (WEIGHTS, *vocab.FILES) if (folder / name).exists()}
    checksums = {"files": files, "architecture": _architecture_digest(record), "origin": origin}
    write_record(folder / CHECKSUMS, "checksums", CHECKSUMS_VERSION, checksums, sealed=True)


def verify_model(folder: Path) -> bool:
    """Raise `Damaged` unless a model's files are as they were written. Return whether it has checksums to tell by."""
    record = read_record(folder / CONFIG, "model", _VERSION)
    if checksums := read_checksums(folder):
        verify_files(folder, checksums["files"])
        if checksums.get("architecture") != _architecture_digest(record):
            raise Damaged(
                f"{folder / CONFIG} is damaged: its task, model or vocab_size is not that of the weights. "
                f"If you changed that on purpose, delete {CHECKSUMS}."
            )
        return True
    if (folder / STATE).exists():  # The first release kept checksums for checkpoints alone.
        listed = state_checksums(folder)
        verify_files(folder, {name: listed[name] for name in (WEIGHTS, *vocab.FILES) if name in listed})
        return WEIGHTS in listed
    if not (folder / WEIGHTS).is_file():
        raise Damaged(f"{folder / WEIGHTS} is missing or damaged.")
    return False


def state_checksums(folder: Path) -> dict[str, int]:
    """Return the CRC-32 of each file that a checkpoint's `state.json` lists."""
    listed = read_record(folder / STATE, "checkpoint", STATE_VERSION).get("crc32")
    if not isinstance(listed, dict):
        raise Damaged(f"{folder / STATE} is damaged.")
    return listed


def _architecture_digest(record: Mapping[str, Any]) -> str:
    return json_digest([record.get(key) for key in _ARCHITECTURE])


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    from safetensors.torch import save_file

    try:
        save_file(tensors, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # the library's own files are readable by their owner alone


def load_tensors(path: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    return _read_tensors(path, load_file)


def _read_tensors(path: Path, read: Callable[[Path], Any]) -> Any:
    try:
        return read(path)
    except (OSError, SafetensorError) as error:
        raise Damaged(f"{path} is missing or damaged: {error}") from None


def count_weights(folder: Path) -> int:
    """Count a model's parameters from the header of its weights file."""
    with safe_open(folder / WEIGHTS, "np") as weights:
        names = weights.keys()
        return sum(math.prod(weights.get_slice(name).get_shape()) for name in names)


def find_model(path: Path, *, verify: bool = True) -> Path:
    """Return `path` if it is a model folder. For a run, return the folder of its newest undamaged weights.

    That is the final model, unless the run has trained on since. Each damaged folder that is passed over gets a
    warning. Without `verify`, only `config.json` is read, in silence, which is enough to learn about the model.
    """
    try:
        if (path / CONFIG).is_file() and not (path / "run.json").exists():  # A run may hold a user's config.json.
            return path
        damages = []
        for folder in _newest_first(path):
            try:
                ModelMetadata.load(folder)
                if verify and not verify_model(folder):
                    _read_tensors(folder / WEIGHTS, lambda file: safe_open(file, "numpy"))
            except Damaged as damage:
                if not folder.exists():  # Training has deleted it for a newer one.
                    return find_model(path, verify=verify)
                damages.append(damage)
                continue
            for passed in damages if verify else ():
                log.warning("%s Using %s instead.", passed, folder)
            return folder
        if damages:
            raise damages[0]
        if (path / CHECKSUMS).exists():
            raise Damaged(f"{path / CONFIG} is missing or damaged.")
        if not path.exists():
            raise InputError(f"there is no folder {path}.")
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}.") from None
    raise InputError(f"{path} holds no model. Name a run folder, one of its checkpoints, or a model folder.")


def _newest_first(run: Path) -> list[Path]:
    """Return a run's checkpoints and its final model, which comes before the checkpoints of its training."""
    saved, final = checkpoint_folders(run), run / "model"
    if not holds_any(final, MODEL_FILES):
        return list(reversed(saved.values()))
    ended = _final_step(run, saved)
    later = [folder for step, folder in saved.items() if step > ended]
    return [*reversed(later), final, *(folder for folder in reversed(saved.values()) if folder not in later)]


def _final_step(run: Path, saved: Mapping[int, Path]) -> int:
    """Return the step that training had reached when the final model was made."""
    with suppress(InputError, LookupError, TypeError):
        return int((read_checksums(run / "model") or {})["origin"]["state"]["step"])
    with suppress(InputError, LookupError, TypeError, ValueError):
        return int(read_record(run / "results.json", "results", 1)["step"])
    written = (run / "model").stat().st_mtime
    return max((step for step, folder in saved.items() if folder.stat().st_mtime <= written), default=0)
