"""Plan the two runs of `polyhead prune`, with the data and recipe of the model's own run, and keep their folder."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from polyhead.data_pipeline.atomic import explained, make_folder, remove_folder, remove_partials
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.loading.dataset import local_folder
from polyhead.data_pipeline.prepare.preparation import delete_shards
from polyhead.data_pipeline.shards import manifest
from polyhead.launch.config import load_config
from polyhead.train.config import Config, flatten
from polyhead.train.storage.layout import MODEL_FILES
from polyhead.train.storage.model_folder import ModelMetadata, find_model
from polyhead.train.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_MARK = ".polyhead-prune"  # This empty file marks the folder of the runs as ours.
# Keys with these prefixes are inherited from the run that trained the model.
_INHERITED = (
    *("optim.", "zero.", "precision", "run.seed", "train.label_smoothing", "train.subword_dropout"),
    *("wandb.mode", "wandb.project"),
)
_FEWEST_STEPS, _SHARE_OF_STEPS, _SHARE_OF_LR = 400, 0.05, 0.2
_GATE_TRAVEL = 40  # how far a gate's log α could move in the first phase; from open to closed is about 6


@dataclass(frozen=True)
class PruningRuns:
    """Holds the configs of pruning's two phases: learning the gates, and the recovery of the cut model."""

    folder: Path  # holds both runs
    shared: list[str]  # the overrides that both phases use
    gating: Config

    @classmethod
    def of(cls, model: Path, folder: Path, task: Mapping[str, Any], overrides: Sequence[str]) -> "PruningRuns":
        """Plan the pruning of `model`. `task` holds keys of the `task` section, and `overrides` are the user's."""
        source, typed = find_model(model), {override.partition("=")[0].lstrip("+") for override in overrides}
        if own := sorted(typed & {"experiment", "run.dir", "train.init_from", "task.name"}):
            raise InputError(f"polyhead prune sets {own[0]} itself. --work names the folder of its runs.")
        metadata = ModelMetadata.load(source)
        if metadata.task != "translation":
            raise InputError(f"{model} is a model for the task {metadata.task}, and this needs translation.")
        settings = {"data.dir": str(folder / "data"), "wandb.group": folder.name, **_settings(source, metadata, typed)}
        of_task = [override for override in overrides if override.lstrip("+").startswith("task.")]
        shared = ["experiment=plain", *_overrides(settings), *(o for o in overrides if o not in of_task)]
        plain = load_config([*shared, *_overrides({"train.init_from": str(source)})])
        steps = plain.train.max_steps or _FEWEST_STEPS
        if "optim.warmup_steps" not in typed:
            shared.append(f"optim.warmup_steps={max(1, steps // 10)}")
        gating = {
            "run.dir": str(folder / "gates"),
            "train.init_from": str(source),
            "task.name": "pruning",
            "task.gate_speed": _GATE_TRAVEL / steps / _peak_lr(plain),
            **{f"task.{key}": value for key, value in task.items()},
            "optim.clip_norm": 0,  # the gates' gradient would dominate the norm
            "train.activation_checkpointing": False,
            "decode.beam": 1,  # this phase's final scores are only a check
        }
        of_task = [f"++{override.lstrip('+')}" for override in of_task]
        return cls(folder, shared, load_config([*shared, *_overrides(gating), *of_task]))

    def recovery(self, cut: Path) -> Config:
        """Return the config of the second phase, which trains on from the cut model in this folder."""
        places = {"run.dir": str(self.folder / "recovery"), "train.init_from": str(cut)}
        return load_config([*self.shared, *_overrides(places)])

    def claim_folder(self) -> None:
        make_folder(self.folder)
        with explained(f"write in {self.folder}"):
            (self.folder / _MARK).touch()

    def delete(self) -> None:
        """Delete what pruning wrote in the folder. Whatever else was put there stays."""
        with suppress(OSError, InputError):
            for name in ("gates", "recovery"):
                RunFolder(self.folder / name).delete()
            remove_folder(self.folder / "cut", MODEL_FILES)
            delete_shards(self.folder / "data")
            remove_partials(self.folder, ["cut"])
            remove_folder(self.folder, [_MARK])
        if self.folder.exists():
            log.warning("%s still holds files, so it stays", self.folder)


def check_work_folder(folder: Path, *, temporary: bool) -> None:
    """Raise `InputError` unless the folder for the runs is missing, empty, or that of an earlier start.

    One that is not `temporary` is never deleted, so it may also hold hidden files and the user's `data`.
    """
    with explained(f"read {folder}"):
        if (folder / _MARK).exists() or (folder / "data/.partial/plan.json").exists():
            return
        with suppress(InputError):
            if RunFolder(folder / "gates").settings().get("task.name") == "pruning":  # The first release left no mark.
                return
        others = [path for path in folder.glob("*") if temporary or not (path.name == "data" or path.name[0] == ".")]
    if others or folder.is_file():
        raise InputError(f"{folder} holds other files. Choose another --work. Nothing was written.")


def _settings(source: Path, metadata: ModelMetadata, typed: set[str]) -> dict[str, Any]:
    """Return the defaults of both phases by dotted key, from the model and from its run if it lies in one."""
    settings: dict[str, Any] = {f"decode.{key}": value for key, value in metadata.decode}
    settings |= {f"model.{key}": value for key, value in metadata.model if key.endswith("dropout")}
    settings |= {"data.source_lang": metadata.source_lang, "data.target_lang": metadata.target_lang}
    settings |= {"train.batch_tokens": metadata.batch_tokens} if metadata.batch_tokens else {}
    lr, steps = 1e-4, 1000
    folders = (RunFolder(folder) for folder in source.resolve().parents[:2])
    run = next((folder for folder in folders if folder.has_begun()), None)
    if run:
        config = run.config()
        flat = flatten(config.model_dump(mode="json"))
        inherited = (prefix for prefix in _INHERITED if prefix.rstrip(".") not in typed)
        settings |= {key: flat[key] for prefix in inherited for key in flat if key.startswith(prefix)}
        settings["data.pack_tokens"] = config.data.pack_tokens
        trained = (run.results() or {}).get("step") or config.train.max_steps or 0
        lr, steps = _SHARE_OF_LR * _peak_lr(config), max(_FEWEST_STEPS, round(_SHARE_OF_STEPS * trained))
    if not typed & {"data.train", "data.dir"}:
        if not run:
            raise InputError(
                f"pruning trains the model on, and {source} lies in no run that names its data. Add data.train=..."
            )
        settings |= _data(run, config)
    settings |= {"optim.lr": lr, "optim.schedule": "linear", "train.max_steps": steps}
    return settings | {"eval.every_steps": 0, "checkpoint.final": "last"}


def _data(run: RunFolder, config: Config) -> dict[str, Any]:
    """Return settings that name the run's shards, even if the run has moved, or its text if the shards are gone."""
    shards = run.data_dir()
    if remote.is_url(shards) or (local_folder(shards) / manifest.FILE).exists():
        return {"data.dir": shards}
    text = config.data.model_dump(mode="json", exclude={"dir", "vocabulary"})
    return {f"data.{key}": value for key, value in text.items()}


def _peak_lr(config: Config) -> float:
    return config.optim.learning_rate(max(1, config.optim.warmup_steps), 0.0, config.model.width)


def _overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"++{key}={_hydra_value(value)}" for key, value in settings.items()]


def _hydra_value(value: Any) -> str:
    """Format a value in Hydra's override grammar."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_hydra_value(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)
