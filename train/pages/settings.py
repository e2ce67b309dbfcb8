"""Show runs' settings as a user would type them, and only those that took effect."""

import json
from collections.abc import Sequence
from typing import Any

from polyhead.data_pipeline.shards.manifest import VOCABULARY_KEYS
from polyhead.train.pages.runs import Run

# These tell runs apart or explain a choice, but say nothing more of the experiment.
_LEFT_OUT = ("run.dir", "data.dir", "data.cache_dir", "wandb.", "chosen")
_OF_LEARNING = tuple(f"data.{key}" for key in VOCABULARY_KEYS)


def differences(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return each run's value for the config keys in which the runs differ, or for all keys if there is one run."""
    settings = [_in_effect(run) for run in runs]
    keys = dict.fromkeys(key for one in settings for key in one if not key.startswith(_LEFT_OUT))
    values = {key: [shown(one[key]) if key in one else "" for one in settings] for key in keys}
    return {key: cells for key, cells in values.items() if len(runs) == 1 or len(set(cells)) > 1}


def _in_effect(run: Run) -> dict[str, Any]:
    """Return the run's settings. A run that was given its vocabulary has that one's size, and has learnt none."""
    settings = dict(run.settings)
    if settings.get("data.vocabulary"):
        size = {"data.vocab_size": run.vocab_size} if run.vocab_size else {}
        return {key: size.get(key, value) for key, value in settings.items() if key not in _OF_LEARNING or key in size}
    if run.vocab_size and (asked := settings.get("data.vocab_size")) not in (None, run.vocab_size):
        settings["data.vocab_size"] = f"{run.vocab_size} ({asked} asked for)"
    return settings


def shown(value: Any) -> str:
    """Return a value without quotes or unset keys. A list of corpora has one on each line."""
    if isinstance(value, dict):
        given = {key: inner for key, inner in value.items() if inner is not None}
        name = [str(given.pop("path"))] if "path" in given else []
        return " ".join([*name, *(f"{key}={shown(inner)}" for key, inner in given.items())])
    if isinstance(value, list):
        is_long = any(isinstance(item, dict) or "/" in str(item) for item in value)
        return "\n".join(map(shown, value)) if is_long else f"[{', '.join(map(shown, value))}]"
    return value if isinstance(value, str) else json.dumps(value, default=str)
