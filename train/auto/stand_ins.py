"""Only one rank reads the corpus, and only once the config is known to be sound. Until then `auto` has stand-ins."""

import copy
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.settings import AUTO, PAIRS
from polyhead.train.auto.rules import KEYS, SHAPE_KEYS
from polyhead.train.config import flatten

_STAND_INS = {key: 0.0 if key.endswith("dropout") else 1024 for key in KEYS}
_STAND_INS |= {"data.pack_tokens": 1, "data.vocab_size": 8000}


def with_stand_ins(tree: Any) -> Any:
    """A composed config that validates: each `auto` is a number that suits any other, and is listed in `chosen`."""
    settings = flatten(tree)
    if not (open_keys := [key for key in KEYS if settings.get(key) == AUTO]):
        return tree
    if settings["data.kind"] != PAIRS:
        raise InputError(f"{open_keys[0]}=auto is impossible: only translation has rules to choose by.")
    values = {key: _STAND_INS[key] for key in open_keys}
    if "model.width" in values and isinstance(heads := settings["model.heads"], int) and heads > 0:
        values["model.width"] *= heads
    if "train.batch_tokens" in values and isinstance(pack := settings["data.pack_tokens"], int) and pack > 0:
        values["train.batch_tokens"] *= pack
    if "model.heads" in values and isinstance(width := values.get("model.width", settings["model.width"]), int):
        values["model.heads"] = next((n for n in (4, 2) if width % (2 * n) == 0), 1)
    inherited = [*SHAPE_KEYS, "data.vocab_size"] if settings["train.init_from"] else []
    inherited += ["data.vocab_size"] if settings["data.vocabulary"] else []
    return with_values(tree, values) | {"chosen": {key: None for key in open_keys if key not in inherited}}


def with_values(tree: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    tree = copy.deepcopy(tree)
    for key, value in values.items():
        section, name = key.split(".")
        tree[section][name] = value
    return tree
