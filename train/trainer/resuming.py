"""Decide what a start has to do, from what the run folder holds: train, make and score the final model, or nothing."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from polyhead.data_pipeline.atomic import Damaged
from polyhead.data_pipeline.errors import InputError
from polyhead.train.config import Config
from polyhead.train.storage import checkpoint, history
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.storage.final_model import FinalModel, changed_keys, final_settings
from polyhead.train.storage.layout import checkpoint_folders
from polyhead.train.storage.run_folder import RESULTS, RunFolder
from polyhead.train.trainer.trainer import is_finished

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Says where a start takes up the run."""

    state: TrainerState
    trains: bool  # false if only the final model and its scores remain to be made
    results: dict[str, Any] | None = None  # set if nothing remains


def plan_start(config: Config, folder: RunFolder) -> Start:
    """Return where to take up the run, or raise `InputError` if going on would destroy its model or its history.

    Nothing is written.
    """
    try:
        results = folder.results(strict=True)
    except Damaged as damage:
        log.warning("%s", damage)
        results = None
    final = FinalModel(folder, results)
    if final.damage:
        log.warning("%s", final.damage)
    origin = final.origin
    finished = origin.state if origin and is_finished(config, origin.state) else None

    state = TrainerState()
    if not finished or finished.step < max(checkpoint_folders(folder.path), default=0):
        try:
            state = checkpoint.newest(folder.path, partial(is_finished, config))
        except Damaged as damage:
            if not finished:
                raise InputError(f"{damage} {_advice(final)}") from None
    if origin and origin.state.step >= state.step and (finished or is_finished(config, state)):
        return Start(origin.state, False, results if _is_complete(config, folder, final, results) else None)
    if not state.step:
        _check_nothing_to_lose(folder, final)
    if origin and origin.state.step > state.step:
        log.warning(
            "the checkpoint of step %d is gone, so training resumes from step %d", origin.state.step, state.step
        )
    return Start(state, not is_finished(config, state))


def _is_complete(config: Config, folder: RunFolder, final: FinalModel, results: dict[str, Any] | None) -> bool:
    """Return whether the results and the outputs are those of this model, with these settings."""
    origin = final.origin
    assert origin is not None
    if changed := changed_keys(origin.settings, final_settings(config)):
        log.info("%s is trained, but %s has changed since it was scored", folder.path, changed[0])
        return False
    return (
        results is not None
        and (results["step"], results.get("model_from_steps")) == (origin.state.step, origin.steps)
        and (not final.verified or results.get("settings") == origin.settings)
        and not folder.outdated_outputs(results)
    )


def _check_nothing_to_lose(folder: RunFolder, final: FinalModel) -> None:
    """Refuse to begin at step 0 in a run whose checkpoints were deleted. One killed before its first may begin anew."""
    if final.exists() or (folder.path / RESULTS).exists():
        raise InputError(f"{folder.path} has been trained, and has no checkpoint to go on from. {_advice(final)}")
    if not (step := history.last_step(folder.path / history.METRICS)):
        return
    if folder.had_checkpoints():
        raise InputError(
            f"{folder.path} has trained for {step:,} steps, and its checkpoints are gone. Restore them, choose "
            f"another run.dir, or delete {history.METRICS} to begin anew. Nothing was overwritten."
        )
    archive = history.SUPERSEDED.format("metrics")
    log.warning(
        "%s has no checkpoint, so it begins anew. Its metrics up to step %d move to %s", folder.path, step, archive
    )


def _advice(final: FinalModel) -> str:
    from_model = f", with train.init_from={final.path} to train on" if final.exists() and not final.damage else ""
    return f"Restore one, or choose another run.dir{from_model}. Nothing was overwritten."
