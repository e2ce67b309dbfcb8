"""The two runs of `polyhead prune` as overrides. They take their data and their recipe from the model's own run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from polyhead.data_pipeline import manifest, remote
from polyhead.data_pipeline.dataset import local_folder
from polyhead.data_pipeline.errors import InputError
from polyhead.launch.composition import load_config
from polyhead.train.config import Config, flatten
from polyhead.train.model_folder import Description, find_model
from polyhead.train.run_folder import RunFolder

_INHERITED = (
    *("optim.", "zero.", "precision", "run.seed", "train.label_smoothing", "train.subword_dropout"),
    *("wandb.mode", "wandb.project"),
)
_FEWEST_STEPS, _SHARE_OF_STEPS, _SHARE_OF_RATE = 400, 0.05, 0.2
_GATE_TRAVEL = 40  # how far a gate's log α could move in the first phase; from open to closed is about 6


@dataclass(frozen=True)
class PruningRuns:
    folder: Path
    shared: list[str]
    gating: Config

    @classmethod
    def of(cls, model: Path, folder: Path, task: Mapping[str, Any], overrides: Sequence[str]) -> "PruningRuns":
        source, typed = find_model(model), {override.partition("=")[0].lstrip("+") for override in overrides}
        if own := sorted(typed & {"experiment", "run.dir", "train.init_from", "task.name"}):
            raise InputError(f"polyhead prune sets {own[0]} itself. --work names the folder of its runs.")
        about = Description.load(source)
        if about.task != "translation":
            raise InputError(f"{model} is a model for the task {about.task}, and this needs translation.")
        settings = {"data.dir": str(folder / "data"), "wandb.group": folder.name, **_settings(source, about, typed)}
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
            "task.gate_speed": _GATE_TRAVEL / steps / _peak(plain),
            **{f"task.{key}": value for key, value in task.items()},
            "optim.clip_norm": 0,  # the gates' gradient would fill the norm
            "train.activation_checkpointing": False,
            "decode.beam": 1,  # its closing scores are only a check
        }
        of_task = [f"++{override.lstrip('+')}" for override in of_task]
        return cls(folder, shared, load_config([*shared, *_overrides(gating), *of_task]))

    def recovery(self, cut: Path) -> Config:
        places = {"run.dir": str(self.folder / "recovery"), "train.init_from": str(cut)}
        return load_config([*self.shared, *_overrides(places)])


def _settings(source: Path, about: Description, typed: set[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {f"decode.{key}": value for key, value in about.decode}
    settings |= {f"model.{key}": value for key, value in about.model if key.endswith("dropout")}
    settings |= {"data.source_lang": about.source_lang, "data.target_lang": about.target_lang}
    settings |= {"train.batch_tokens": about.batch_tokens} if about.batch_tokens else {}
    rate, steps = 1e-4, 1000
    folders = (RunFolder(folder) for folder in source.resolve().parents[:2])
    run = next((folder for folder in folders if folder.has_begun()), None)
    if run:
        config = run.config()
        flat = flatten(config.model_dump(mode="json"))
        inherited = (prefix for prefix in _INHERITED if prefix.rstrip(".") not in typed)
        settings |= {key: flat[key] for prefix in inherited for key in flat if key.startswith(prefix)}
        settings["data.pack_tokens"] = config.data.pack_tokens
        trained = (run.results() or {}).get("step") or config.train.max_steps or 0
        rate, steps = _SHARE_OF_RATE * _peak(config), max(_FEWEST_STEPS, round(_SHARE_OF_STEPS * trained))
    if not typed & {"data.train", "data.dir"}:
        if not run:
            raise InputError(
                f"pruning trains the model on, and {source} lies in no run that names its data. Add data.train=..."
            )
        settings |= _data(run, config)
    settings |= {"optim.lr": rate, "optim.schedule": "linear", "train.max_steps": steps}
    return settings | {"eval.every_steps": 0, "checkpoint.final": "last"}


def _data(run: RunFolder, config: Config) -> dict[str, Any]:
    """The run's shards, wherever the run now lies; if they are gone, its text."""
    shards = str(run.path / "data") if config.data.dir == f"{config.run.dir}/data" else config.data.dir
    if remote.is_url(shards) or (local_folder(shards) / manifest.FILE).exists():
        return {"data.dir": shards}
    text = config.data.model_dump(mode="json", exclude={"dir", "vocabulary"})
    return {f"data.{key}": value for key, value in text.items()}


def _peak(config: Config) -> float:
    return config.optim.rate(max(1, config.optim.warmup_steps), 0.0, config.model.width)


def _overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"++{key}={_written(value)}" for key, value in settings.items()]


def _written(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_written(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)
