"""Evaluate a run's checkpoints as they appear, in a job apart from training, for `polyhead watch`."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from polyhead.data_pipeline.atomic import Damaged
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.vocab.vocabulary import load_vocabulary
from polyhead.train.config import Config
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.inference.precision import placed
from polyhead.train.monitoring.metrics import MetricsFile
from polyhead.train.monitoring.tracking import Tracker
from polyhead.train.storage.layout import WEIGHTS, checkpoint_folders
from polyhead.train.storage.model_folder import ModelMetadata, load_tensors, verify_model
from polyhead.train.storage.run_folder import RECORD, WATCHED, RunFolder
from polyhead.train.tasks.evaluation import Trial

log = logging.getLogger(__name__)

_POLL_SECONDS = 2


def watch(run: Path, beam: int | None, data_dir: str | None, patience: float) -> Iterator[str]:
    """Yield a line of scores for each new checkpoint, until the run is finished or idle for `patience` seconds."""
    folder = RunFolder(run)
    if not run.is_dir():
        raise InputError(f"there is no folder {run}.")
    if not os.access(run, os.W_OK) or ((run / WATCHED).exists() and not os.access(run / WATCHED, os.W_OK)):
        raise InputError(f"cannot write {run / WATCHED}: it is read-only. polyhead evaluate scores without writing.")
    with ExitStack() as cleanup:
        scorer, alive = None, time.monotonic()
        while True:
            if not run.is_dir():
                raise InputError(f"{run} has been deleted or moved.")
            # The results and the lock are read before the checkpoints, so that the last checkpoint is not missed.
            results, busy, saved = folder.results(), folder.is_busy(), checkpoint_folders(run)
            if saved and scorer is None:
                scorer = _Scorer(folder, beam, data_dir, cleanup)
            for step, path in saved.items():
                if scorer and step not in scorer.scored and (line := scorer.score(step, path)):
                    yield line
            finished = results is not None and results["step"] >= max(saved, default=0) and not busy
            alive = time.monotonic() if busy else alive
            if finished or time.monotonic() - alive >= patience:
                break
            time.sleep(_POLL_SECONDS)
    if scorer is None:
        raise InputError(f"{run} has no checkpoint." if (run / RECORD).exists() else f"{run} holds no run.")


class _Scorer:
    """Scores checkpoints on the validation set, and records the scores in `watch.jsonl` and W&B."""

    def __init__(self, folder: RunFolder, beam: int | None, data_dir: str | None, cleanup: ExitStack) -> None:
        self._config = config = _config_with_current_paths(folder, data_dir)
        self._beam = beam or config.decode.beam
        self._data = Dataset.open(config.data)
        os.environ.update(RANK="0", WORLD_SIZE="1")
        self._ranks = Ranks()
        cleanup.callback(self._ranks.close)
        self._ranks.check_devices()
        self._file = MetricsFile(folder.path / WATCHED, math.inf)
        self.scored = set(self._file.steps)
        self._damaged: set[tuple[int, int]] = set()  # by step and time, since training may write a step again
        self._tracker = Tracker(config, folder.id(), {"beam": self._beam}, job="watch")
        cleanup.callback(self._tracker.close, 0)

    def score(self, step: int, path: Path) -> str | None:
        """Score one checkpoint and return a line to print, or None if it is damaged or training has deleted it."""
        try:
            if (stamp := (step, path.stat().st_mtime_ns)) in self._damaged:
                return None
            verify_model(path)
            metadata, weights = ModelMetadata.load(path), load_tensors(path / WEIGHTS)
            vocabulary = load_vocabulary(path, metadata.vocab_size)
        except (InputError, FileNotFoundError) as error:
            if not path.exists():
                return None
            if not isinstance(error, Damaged):
                raise
            log.warning("%s Step %d is not scored.", error, step)
            self._damaged.add(stamp)
            return None
        if vocabulary.pieces() != self._data.vocabulary.pieces():
            raise InputError(f"{self._config.data.dir} has another vocabulary than {path}. Name the run's with --data.")
        device, smoothing = self._ranks.device, self._config.train.label_smoothing
        model = placed(metadata.build(weights, device), device, self._config.eval.precision)
        trial = Trial(metadata, self._data, "valid", self._ranks, self._beam, smoothing)
        result = metadata.make_task(vocabulary).evaluate(model, trial)
        row = {"step": step, **result.figures}
        self._file.append(row)
        self._tracker.log(row, result)
        self.scored.add(step)
        return f"step {step}: {self._config.task.show(result.scores)}"


def _config_with_current_paths(folder: RunFolder, data_dir: str | None) -> Config:
    """Return the run's config with current paths, since the stored ones may be relative to another working folder."""
    config = folder.config()
    run = config.run.model_copy(update={"dir": str(folder.path)})
    data = config.data.model_copy(update={"dir": data_dir or folder.data_dir()})
    return config.model_copy(update={"run": run, "data": data})
