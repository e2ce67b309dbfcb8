"""Apply the rules for `auto` to a config. A run chooses once, and keeps those values when it resumes."""

import logging
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.kinds.pairs import PairData
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.prepare.size import CorpusSize, measure
from polyhead.train.auto.placeholders import with_values
from polyhead.train.auto.rules import DATA_KEYS, Choices, Hardware
from polyhead.train.config import Config, flatten
from polyhead.train.storage.model_folder import count_weights, find_model
from polyhead.train.storage.run_folder import LATER_KEYS, RunFolder

log = logging.getLogger(__name__)

# This size is assumed for a corpus that cannot be measured.
_ASSUMED = CorpusSize(pairs=100_000, source_tokens=2_000_000, target_tokens=2_000_000, alphabet=100)


def resolve_auto(config: Config, hardware: Hardware | None, *, download: bool = True, prepare: bool = False) -> Config:
    """Return the config with a value for each `auto` key: newly chosen, or as an earlier start of the run chose it.

    Without `hardware`, only the keys of `data` are meant to be used, and nothing is printed. With `prepare`, missing
    shards are written first, so that the other keys follow exact counts whether or not the shards were there.
    """
    if not config.has_auto:
        return config
    assert isinstance(config.data, PairData)
    tree, folder = config.model_dump(mode="json"), RunFolder(config.run.path)
    if folder.has_begun():
        earlier = LATER_KEYS | folder.settings()
        if all(key in earlier for key in config.chosen):  # else the folder is not this run's, as its check will say
            if hardware:
                log.info("keeping what was chosen when %s began", folder.path)
            reasons = {key: earlier.get(f"chosen.{key}") or "as the run began" for key in config.chosen}
            return _validated(tree, {key: earlier[key] for key in config.chosen}, reasons)

    teachers = [Path(name).expanduser() for name in config.train.teachers]
    teacher = sum(count_weights(find_model(path)) for path in teachers if path.exists())
    corpus = measure(config.data, download=download)
    choices = Choices(flatten(tree), frozenset(config.chosen), corpus or _ASSUMED, hardware, teacher)
    if prepare and not (corpus and corpus.made_with):
        first, reasons = _validated(tree, choices.values, choices.reasons), choices.reasons
        preparation = Preparation(first.data)
        folder.check(first, preparation.origin)
        preparation.run()
        corpus = measure(config.data, download=download)
        choices = Choices(flatten(tree), frozenset(config.chosen), corpus or _ASSUMED, hardware, teacher)
        choices.reasons |= {key: reasons[key] for key in DATA_KEYS if key in reasons}
    if hardware:
        pairs = f"{corpus.pairs:,} pairs" if corpus else f"an assumed {_ASSUMED.pairs:,} pairs"
        log.info("chosen for %s, on %s:\n%s", pairs, hardware.name, _listed(choices))
        for warning in choices.warnings:
            log.warning("%s", warning)
    return _validated(tree, choices.values, choices.reasons)


def _listed(choices: Choices) -> str:
    """Format the chosen values for the log. Consecutive keys with the same reason share a line."""
    alike = groupby(choices.reasons, choices.reasons.__getitem__)
    return "\n".join(f"  {' '.join(f'{key}={choices.values[key]}' for key in keys)}: {why}" for why, keys in alike)


def _validated(tree: dict[str, Any], values: dict[str, Any], reasons: dict[str, str]) -> Config:
    """Return the config with the chosen values and their reasons, or raise `InputError` if they do not suit it."""
    try:
        return Config.model_validate(with_values(tree, values) | {"chosen": reasons})
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem.get("ctx", {}).get("error", problem["msg"])
        raise InputError(f"what auto chose does not go with the other settings: {cause}. Set that key too.") from None
