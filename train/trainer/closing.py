"""End a run: write its final model, score that very file, and record the results.

This needs no engine and no optimizer, so it can be done again for a finished run whose checkpoints are gone.
"""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

from polyhead.data_pipeline.atomic import Damaged, explained
from polyhead.data_pipeline.config import GENERAL
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.train.config import Config
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.monitoring.metrics import finite
from polyhead.train.monitoring.tracking import Tracker
from polyhead.train.storage import checkpoint
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.storage.final_model import FinalModel, Origin
from polyhead.train.storage.layout import WEIGHTS
from polyhead.train.storage.ledger import Ledger
from polyhead.train.storage.model_folder import ModelMetadata, load_tensors
from polyhead.train.storage.run_folder import RunFolder
from polyhead.train.tasks.evaluation import Evaluation, Trial, flat_scores

log = logging.getLogger(__name__)

_SPLITS = ("valid", GENERAL, "test")


def save_and_score(
    config: Config, data: Dataset, state: TrainerState, folder: RunFolder, ranks: Ranks
) -> dict[str, Any]:
    """Write the final model and its outputs, and return the results. `results.json` is written last."""
    path = folder.path / "model"
    origin = ranks.on_rank_zero(lambda: _write_model(config, data, state, folder))
    metadata = ranks.on_all_ranks(lambda: ModelMetadata.load(path)).model_copy(update={"decode": config.decode})
    model = metadata.build(ranks.on_all_ranks(lambda: load_tensors(path / WEIGHTS)), ranks.device)
    task = metadata.make_task(data.vocabulary)
    results: dict[str, Any] = {
        "task": config.task.name,
        "step": origin.state.step,
        "minutes": origin.state.seconds / 60,
        "model_from_steps": origin.steps,
        "best_step": origin.state.best_step,
        "generated_corpus": data.manifest.generated,
        "settings": origin.settings,
        "files": {},
    }
    results |= {"initial": origin.state.initial} if origin.state.initial else {}
    for split in _SPLITS:
        if split in data.splits:
            log.info("scoring the final model on the %s set", split)
            trial = Trial(metadata, data, split, ranks, config.decode.beam, config.train.label_smoothing, True)
            evaluation = task.evaluate(model, trial)
            results[split] = finite(evaluation.scores)
            if split == GENERAL:
                continue
            results["columns"], results["samples"] = list(evaluation.columns), evaluation.samples(3)
            results["files"] |= ranks.on_rank_zero(partial(_write_outputs, folder, split, evaluation))
    ranks.on_rank_zero(lambda: folder.save_results(results))
    return results


def publish(results: dict[str, Any], config: Config, tracker: Tracker, ranks: Ranks) -> None:
    """Send the final scores to W&B, and the model too if `wandb.artifact` is set."""
    scores = {split: results[split] for split in _SPLITS if split in results}
    tracker.summarize({f"final/{s}_{name}": value for s in scores for name, value in flat_scores(scores[s]).items()})
    if config.wandb.artifact:
        with ranks.watchdog.paused():
            tracker.upload_model(config.run.path / "model", scores)


def _write_model(config: Config, data: Dataset, state: TrainerState, folder: RunFolder) -> Origin:
    with explained(f"write {folder.path / 'model'}"):
        earlier = None
        with suppress(Damaged):
            earlier = folder.results(strict=True)
        final = FinalModel(folder, earlier)
        # A run that fell back to an older checkpoint may end sooner than it did before.
        further = final.origin.state if final.origin and final.origin.state.step > state.step else state
        source = final.path if final.origin else checkpoint.folder_of(folder.path, state.step)
        data.check_vocabulary(source, config.data.dir)
        return final.write(config, further)


def _write_outputs(folder: RunFolder, split: str, evaluation: Evaluation) -> dict[str, str]:
    """Write a split's outputs and their references, and return the digest of each file by name."""
    if evaluation.outputs is None:
        return {}
    files = {f"{split}.hyp": evaluation.outputs}
    if "reference" in evaluation.columns:  # so that runs can be compared without their shards
        column = evaluation.columns.index("reference")
        files[f"{split}.ref"] = [" ".join(row[column].split("\n")) for row in evaluation.rows]
    with explained(f"write in {folder.path}"):
        ledger = Ledger(folder.path)
        return {name: ledger.write(name, "".join(line + "\n" for line in lines)) for name, lines in files.items()}
