"""A run's folder: which experiment it belongs to, and who may write to it."""

import json
import secrets
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.files import make_folder, read_record, write_record, write_text
from polyhead.data_pipeline.prepare import origin_differences
from polyhead.train.config import Config, flatten
from polyhead.train.stopping import STOPPED

RECORD, RESULTS, _CONFIG = "run.json", "results.json", "config.yaml"
_VERSION = 1
_OUTPUTS = (_CONFIG, "deepspeed.json", "metrics.jsonl", "checkpoints", "model", RESULTS)
_LOCK_SECONDS = 1  # `is_busy` holds the lock for a moment


def _meaning(config: Config) -> dict[str, Any]:
    """The keys that make an experiment what it is. The rest set its length, its speed or its reports."""
    fixed = (
        "run.seed",
        "task.",
        "model.",
        "optim.",
        "train.batch_tokens",
        "train.label_smoothing",
        "train.subword_dropout",
        "train.init",  # and train.init_from
        "eval.metric",
    )
    return {key: value for key, value in flatten(config.model_dump(mode="json")).items() if key.startswith(fixed)}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: FileLock | None = None

    def check(self, config: Config, origin: dict[str, Any]) -> None:
        """Refuse a folder that holds something else. Writes nothing."""
        advice = "Choose another run.dir. Nothing was overwritten."
        if not (self.path / RECORD).exists():
            if taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise InputError(f"{self.path} holds {taken[0]} but is no Polyhead run. {advice}")
            return
        stored = self._record()
        differences = [
            f"{key} was {stored['experiment'][key]} and is now {value}"
            for key, value in _meaning(config).items()
            if stored["experiment"].get(key, value) != value  # a key from a later release is not in the record
        ]
        if other_task := [difference for difference in differences if difference.startswith("task.name ")]:
            raise InputError(f"{self.path} holds another experiment: {other_task[0]}. {advice}")
        if changes := "; ".join(filter(None, [*differences, origin_differences(stored["data"], origin)])):
            raise InputError(f"{self.path} holds another experiment: {changes}. {advice}")

    def lock(self) -> None:
        """The system lifts the lock when its process ends, however that happens."""
        make_folder(self.path)
        self._lock = FileLock(self.path / ".lock", timeout=_LOCK_SECONDS)
        try:
            self._lock.acquire()
        except Timeout:
            raise self._taken() from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}.") from None

    def is_busy(self) -> bool:
        """Whether a job is training here now."""
        try:
            if (self.path / ".lock").exists():
                with FileLock(self.path / ".lock", blocking=False):
                    pass
        except OSError as error:
            return isinstance(error, Timeout)
        return False

    def check_idle(self) -> None:
        if self.is_busy():
            raise self._taken()

    def unlock(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def begin(self, config: Config, origin: dict[str, Any], deepspeed_config: dict[str, Any]) -> None:
        """Record this start."""
        (self.path / STOPPED).unlink(missing_ok=True)
        if not (self.path / RECORD).exists():
            record = {"id": secrets.token_hex(6), "experiment": _meaning(config), "data": origin}
            write_record(self.path / RECORD, "run", _VERSION, record)
        resolved = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_text(self.path / _CONFIG, resolved)
        write_text(self.path / "deepspeed.json", json.dumps(deepspeed_config, indent=2) + "\n")

    def has_begun(self) -> bool:
        return (self.path / _CONFIG).exists()

    def id(self) -> str:
        """The same for every start."""
        return str(self._record()["id"])

    def settings(self) -> dict[str, Any]:
        """The config of the latest start by dotted key, unchecked, so that one of another release can be shown."""
        try:
            return flatten(self._config())
        except (AttributeError, TypeError):
            raise InputError(f"{self.path / _CONFIG} is damaged.") from None

    def config(self) -> Config:
        """Of the latest start."""
        try:
            return Config.model_validate(self._config())
        except ValueError:
            raise InputError(f"{self.path / _CONFIG} is damaged or from another release.") from None

    def _config(self) -> Any:
        try:
            return yaml.safe_load((self.path / _CONFIG).read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
        except yaml.YAMLError:
            raise InputError(f"{self.path / _CONFIG} is damaged.") from None

    def results(self) -> dict[str, Any] | None:
        return read_record(self.path / RESULTS, "results", _VERSION) if (self.path / RESULTS).exists() else None

    def save_results(self, results: dict[str, Any]) -> None:
        write_record(self.path / RESULTS, "results", _VERSION, results)

    def _taken(self) -> InputError:
        return InputError(f"another job is running in {self.path}. Stop it, or choose another run.dir.")

    def _record(self) -> dict[str, Any]:
        return read_record(self.path / RECORD, "run", _VERSION)
