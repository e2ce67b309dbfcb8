"""Save, verify and average checkpoints. `Saver` writes them in the background.

A checkpoint is a model folder plus Adam's moments, the trainer's state, and any tensors that the task carries from step
to step. It is not sharded, so a run can resume on any number of ranks.
"""

import logging
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from torch import Tensor

from polyhead.data_pipeline.atomic import (
    CHECKSUMS,
    Damaged,
    atomic_folder,
    checksum,
    explained,
    read_record,
    remove_folder,
    remove_partials,
    verify_files,
    write_record,
)
from polyhead.data_pipeline.errors import Failure
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train.config import CheckpointConfig
from polyhead.train.storage.layout import CARRIED, CHECKPOINT_FILES, MOMENTS, STATE, WEIGHTS, checkpoint_folders
from polyhead.train.storage.ledger import Ledger
from polyhead.train.storage.model_folder import (
    STATE_VERSION,
    ModelMetadata,
    load_tensors,
    save_model,
    save_tensors,
    state_checksums,
    verify_model,
)

log = logging.getLogger(__name__)

_OLD_PARTIAL = re.compile(r"\.step-\d+\.(partial|old)")  # the temporary names of the first release


class TrainerState(BaseModel):
    """Holds all that the training loop needs to resume, apart from tensors. It is stored as `state.json`.

    Dropout is seeded by the step, so there is no random generator's state to store.
    """

    step: int = 0
    position: int = 0  # the number of packs consumed so far in the data order
    seconds: float = 0.0  # the time spent on steps and periodic validation, summed over all starts
    flops: float = 0.0  # summed over all steps so far
    best_score: float | None = None  # by `eval.metric`; negated where lower is better
    best_step: int | None = None
    stale_validations: int = 0  # validations since the last improvement, which early stopping counts
    # These are the steps of the last checkpoints that the schedule asked for. Only they are averaged with the final
    # step, so that the extra checkpoint of an interruption does not change the model.
    scheduled: list[int] = []
    optimizer: dict[str, Any] = {}  # the counters from `Engine.optimizer_state`
    # This maps the hardware and settings to the size that `auto` chose. Another size would draw other dropout masks.
    micro_batch_tokens: dict[str, int] = {}
    attention: dict[str, str] = {}  # This maps the GPUs and the precision to the faster kernel, "triton" or "torch".
    cpu_bf16: bool = False  # whether `precision=auto` chose bf16 on CPUs when the run began
    initial: dict[str, Any] = {}  # the scores of the model that the run started from, by split


def folder_of(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step}"


def save(
    run: Path,
    state: TrainerState,
    metadata: ModelMetadata,
    vocabulary: Vocabulary,
    weights: dict[str, Tensor],
    moments: dict[str, Tensor],
    carried: dict[str, Tensor],
    settings: CheckpointConfig,
) -> None:
    """Write a checkpoint atomically, and only then delete the older ones that are no longer needed.

    The last `keep_last` stay, as do the best one and any that the final model will be averaged from.
    """
    with explained(f"write in {run / 'checkpoints'}"):
        remove_partials(run / "checkpoints")
        for remains in (run / "checkpoints").glob(".step-*"):
            if _OLD_PARTIAL.fullmatch(remains.name):
                shutil.rmtree(remains, ignore_errors=True)
        with atomic_folder(folder_of(run, state.step), CHECKPOINT_FILES) as folder:
            save_model(folder, metadata, weights, vocabulary)
            save_tensors(folder / MOMENTS, moments)
            if carried:
                save_tensors(folder / CARRIED, carried)
            sums = {name: checksum(folder / name) for name in (CHECKSUMS, MOMENTS, CARRIED) if (folder / name).exists()}
            write_record(
                folder / STATE, "checkpoint", STATE_VERSION, {**state.model_dump(), "crc32": sums}, sealed=True
            )
        Ledger(run).note_checkpoint()
        needed = [state.best_step, *(state.scheduled if settings.final == "average" else [])]
        # Any later checkpoints are damaged ones that the run has fallen back from, so they do not count.
        earlier = [(step, path) for step, path in checkpoint_folders(run).items() if step <= state.step]
        for step, path in earlier[: -settings.keep_last]:
            if step not in needed:
                remove_folder(path, CHECKPOINT_FILES)


def read_state(folder: Path, *, verify: bool) -> TrainerState:
    """Return a checkpoint's trainer state. With `verify`, first check all its files against their checksums."""
    try:
        state = TrainerState.model_validate(read_record(folder / STATE, "checkpoint", STATE_VERSION))
    except ValidationError:
        raise Damaged(f"{folder / STATE} is damaged.") from None
    if folder.name.removeprefix("step-").isdecimal() and folder.name != f"step-{state.step}":
        raise Damaged(f"{folder / STATE} is that of step {state.step}.")
    if verify:
        listed = state_checksums(folder)
        verify_files(folder, {name: listed[name] for name in (CHECKSUMS, MOMENTS, CARRIED) if name in listed})
        verify_model(folder)
        ModelMetadata.load(folder)
    return state


def newest(run: Path, is_finished: Callable[[TrainerState], bool] = lambda _: False) -> TrainerState:
    """Return the state of the run's newest undamaged checkpoint, or a fresh state if it has no checkpoints.

    One at which the run is finished needs no optimizer state, only whole weights.
    """
    folders = checkpoint_folders(run)
    for folder in reversed(folders.values()):
        try:
            if is_finished(state := read_state(folder, verify=False)):
                verify_model(folder)
                return state
            return read_state(folder, verify=True)
        except Damaged as damage:
            if folder == folders[min(folders)]:
                raise Damaged(f"{damage} No whole checkpoint is left.") from None
            log.warning("%s Trying the checkpoint before it.", damage)
    return TrainerState()


def average(run: Path, steps: Sequence[int]) -> dict[str, Tensor]:
    """Return the mean weights of a run's checkpoints at these steps. Each is verified by its checksums first."""
    total: dict[str, Tensor] = {}
    for folder in (folder_of(run, step) for step in steps):
        verify_model(folder)
        weights = load_tensors(folder / WEIGHTS)
        total = {name: total[name] + weight for name, weight in weights.items()} if total else weights
    return {name: weight / len(steps) for name, weight in total.items()}


class Saver:
    """Writes checkpoints in a background thread while training goes on.

    It runs one write at a time, so that host memory holds only one copy of the state.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "saver")
        self._pending: Future[None] | None = None

    def start(self, write: Callable[[], None]) -> None:
        """Wait for the previous write, and then start this one."""
        self.wait()
        self._pending = self._pool.submit(write)

    def wait(self) -> None:
        """Wait for the pending write, if there is one, and raise whatever it raised."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def failure(self) -> Failure | None:
        """Return the failure of a write that has ended, or None. This never waits."""
        try:
            if self._pending is not None and self._pending.done():
                self.wait()
        except Failure as failure:
            return failure
        return None

    def close(self) -> None:
        self._pool.shutdown()
