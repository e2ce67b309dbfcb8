"""Choose, write and recognise a run's final model, `RUN/model`.

Its `checksums.json` records its origin: the run, the checkpoints and the settings that it was made from. So a run knows
that it is finished even when its checkpoints are gone, and knows when a changed setting calls for another model.
"""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from polyhead.data_pipeline.atomic import CHECKSUMS, Damaged, OtherFormat, atomic_folder, read_checksums
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.vocab.vocabulary import load_vocabulary
from polyhead.train.config import Config, DecodeConfig, flatten
from polyhead.train.storage import checkpoint
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.storage.layout import MODEL_FILES, holds_any
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel, save_metadata, save_model, verify_model
from polyhead.train.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_RULE, _AVERAGED = "checkpoint.final", "checkpoint.keep_last"


class Origin(BaseModel):
    """Says how a final model was made."""

    run: str  # the run's id
    state: TrainerState  # at the end of training
    steps: list[int]  # of the checkpoints that were averaged
    settings: dict[str, Any]  # from `final_settings`


def final_settings(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the final model and its scores depend on, apart from those that a run cannot change."""
    flat = flatten(config.model_dump(mode="json")) if isinstance(config, Config) else config
    settings = {key: value for key, value in flat.items() if key.startswith("decode.")}
    if rule := flat.get(_RULE):
        rule = ("best" if flat.get("eval.patience") else "last") if rule == "auto" else rule
        settings |= {_RULE: rule, _AVERAGED: flat.get(_AVERAGED) if rule == "average" else None}
    return settings


def changed_keys(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values differ. One that an earlier release did not have counts as unchanged."""
    return [key for key, value in now.items() if earlier.get(key, value) != value]


def scores_of(model: Path) -> dict[str, Any]:
    """Return the results of the run whose final model is in this folder, or nothing if they are not this model's."""
    try:
        results = RunFolder(model.resolve().parent).results(strict=True) if model.resolve().name == "model" else None
    except Damaged as damage:
        log.warning("%s Its scores are left out.", damage)
        return {}
    if results and (checksums := read_checksums(model)):
        origin = checksums.get("origin") or {}
        if (origin.get("steps"), origin.get("settings")) != (results.get("model_from_steps"), results.get("settings")):
            return {}
    return results or {}


class FinalModel:
    """Represents what `RUN/model` holds. `origin` is None unless that is a whole model that the run has made."""

    def __init__(self, run: RunFolder, results: Mapping[str, Any] | None) -> None:
        """Verify the model, and raise `InputError` if it is someone else's. `results` are the run's, if it has any."""
        self._run, self.path = run, run.path / "model"
        self.origin: Origin | None = None
        self.damage: Damaged | None = None
        self.verified = False  # whether it has checksums and a recorded origin
        self._may_delete = False
        if not self.exists():
            return
        try:
            if record := read_checksums(self.path):
                self.origin = self._recorded_origin(record)
                self.verified = self._may_delete = verify_model(self.path)
            else:
                StoredModel.load(self.path, tasks=None)
                self.origin = self._origin_by_results(results) if results else None
                self._may_delete = bool(results and "settings" not in results)  # as the first release wrote it
        except Damaged as damage:
            if not (self.path / CHECKSUMS).exists() and (not results or isinstance(damage, OtherFormat)):
                raise self._not_ours() from None
            self.origin, self.damage = None, damage

    def exists(self) -> bool:
        return holds_any(self.path, MODEL_FILES)

    def write(self, config: Config, state: TrainerState) -> Origin:
        """Make the folder hold the model that `config` asks for at the end of training, and return its origin."""
        settings, old = final_settings(config), self.origin
        steps = self._choose_steps(settings, state)
        kept = state.model_copy(update={"optimizer": {}, "micro_batch_tokens": {}})
        origin = Origin(run=self._run.id(), state=kept, steps=steps, settings=settings)
        decode = self._decode_settings(config.decode, settings)
        if old and steps == old.steps and (self.verified or self._lost(steps)):
            metadata = ModelMetadata.load(self.path).model_copy(update={"decode": decode})
            save_metadata(self.path, metadata, origin.model_dump())
            return origin
        newest = checkpoint.folder_of(self._run.path, steps[-1])
        metadata = ModelMetadata.load(newest).model_copy(update={"decode": decode})
        weights, vocabulary = checkpoint.average(self._run.path, steps), load_vocabulary(newest, metadata.vocab_size)
        if self.exists() and not self._may_delete:
            self._set_aside()
        with atomic_folder(self.path, MODEL_FILES) as partial:
            save_model(partial, metadata, weights, vocabulary, origin.model_dump())
        return origin

    def _choose_steps(self, settings: Mapping[str, Any], state: TrainerState) -> list[int]:
        """Return the steps that `checkpoint.final` selects, among those whose weights are still to be had."""
        old, rule = self.origin, settings[_RULE]
        same_training = old is not None and old.state.step == state.step
        if old and same_training and not {_RULE, _AVERAGED}.intersection(changed_keys(old.settings, settings)):
            return old.steps
        wanted = [state.best_step if rule == "best" and state.best_step else state.step]
        if rule == "average":
            wanted = sorted({*state.scheduled, state.step})[-settings[_AVERAGED] :]
        if old and wanted == old.steps:
            return wanted
        lost = self._lost(wanted)
        steps = [step for step in wanted if step not in lost] or [state.step]
        # The present model gives way only if there is something to make the new one from, and it can be made again.
        blocking = lost if lost == wanted else self._lost(old.steps) if old and steps != old.steps else []
        if same_training and blocking:
            raise InputError(
                f"checkpoint.final={rule} would replace {self.path}, but the checkpoint of step {blocking[0]} is "
                "missing or damaged. Restore it, or set checkpoint.final as it was. Nothing was overwritten."
            )
        if lost:
            gone, used = (", ".join(map(str, some)) for some in (lost, steps))
            log.warning("the checkpoint of step %s is missing or damaged, so the model is from step %s", gone, used)
        return steps

    def _lost(self, steps: list[int]) -> list[int]:
        """Return those of the steps that have no checkpoint with whole weights."""
        whole = []
        for step in steps:
            with suppress(Damaged):
                verify_model(checkpoint.folder_of(self._run.path, step))
                whole.append(step)
        return [step for step in steps if step not in whole]

    def _decode_settings(self, wanted: DecodeConfig, settings: Mapping[str, Any]) -> DecodeConfig:
        """Return `wanted` with what the user edited in `config.json`, unless the command has changed that key since."""
        if self.origin is None:
            return wanted
        then = self.origin.settings
        edits = {
            key: value
            for key, value in ModelMetadata.load(self.path).decode
            if then.get(f"decode.{key}") == settings[f"decode.{key}"] != value
        }
        try:
            return DecodeConfig.model_validate(wanted.model_dump() | edits)
        except ValidationError:
            return wanted

    def _set_aside(self) -> None:
        """Move a damaged or unverifiable model to `model.replaced-N`, in case the user changed it on purpose."""
        places = (self.path.with_name(f"model.replaced-{number}") for number in count(1))
        aside = next(place for place in places if not place.exists())
        aside.mkdir()
        for name in MODEL_FILES:
            if (self.path / name).exists():
                shutil.move(self.path / name, aside / name)
        log.warning("%s could not be verified as this run's model, so its files are now in %s", self.path, aside)

    def _recorded_origin(self, record: Mapping[str, Any]) -> Origin:
        try:
            origin = Origin.model_validate(record.get("origin"))
        except ValidationError:
            raise self._not_ours() from None
        if origin.run != self._run.id():
            raise self._not_ours()
        return origin

    def _origin_by_results(self, results: Mapping[str, Any]) -> Origin:
        """Work out the origin of a model that has no record of it, from the run's results and last config."""
        flat: dict[str, Any] = {}
        with suppress(InputError):
            flat = self._run.settings()
        step, best = results["step"], results.get("best_step")
        try:
            state = checkpoint.read_state(checkpoint.folder_of(self._run.path, step), verify=False)
        except Damaged:
            stale = (step - (best or step)) // (flat.get("eval.every_steps") or step or 1)
            seconds = 60 * results.get("minutes", 0)
            state = TrainerState(step=step, seconds=seconds, best_step=best, stale_validations=stale)
        settings = results.get("settings") or final_settings(flat)
        return Origin(run=self._run.id(), state=state, steps=results.get("model_from_steps", [step]), settings=settings)

    def _not_ours(self) -> InputError:
        return InputError(f"{self.path} holds a model that this run did not make. Move it. Nothing was overwritten.")
