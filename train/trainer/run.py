"""Carry out a training run from end to end: check the input, prepare the data, train, and score the final model."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.atomic import explained
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.train.auto import hardware
from polyhead.train.auto.resolve import resolve_auto
from polyhead.train.config import Config
from polyhead.train.devices import training_dtype, tune_host
from polyhead.train.distributed import agreement, stopping
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.engine.engine import check_precision
from polyhead.train.inference.options import Options
from polyhead.train.monitoring.reporter import Reporter
from polyhead.train.monitoring.tracking import Tracker
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.storage.run_folder import RunFolder
from polyhead.train.trainer import closing, fine_tuning
from polyhead.train.trainer.resuming import Start, plan_start
from polyhead.train.trainer.trainer import Trainer

log = logging.getLogger(__name__)


def run(config: Config, ranks: Ranks, stop_folder: Path | None = None) -> dict[str, Any]:
    """Start or resume a run, and return the contents of its `results.json`. Every rank must call this.

    If any rank is asked to stop before the run is finished, all ranks raise `Stopped`. A `STOP` file is looked for in
    `stop_folder`, which is by default the run's own.
    """
    ranks.watchdog.limit = config.run.hang_seconds
    agreement.same_code_and_config(config, ranks)
    ranks.on_all_ranks(ranks.check_devices)
    ranks.on_all_ranks(lambda: check_precision(training_dtype(config.precision, config.zero.stage, ranks.device)))
    tune_host(ranks.device, ranks.on_these_cores)
    config = _resolve_config(config, ranks)
    ranks.on_all_ranks(lambda: _check_decode_settings(config))
    folder = RunFolder(config.run.path)
    with ExitStack() as cleanup:
        cleanup.callback(folder.unlock)
        with ranks.watchdog.paused():
            start = ranks.on_rank_zero(lambda: _open_run(config, folder))
        state = start.state
        if start.results:
            limit = "its budget" if config.train.budget_used(state.step, state.seconds) >= 1 else "eval.patience"
            log.info("%s is finished, at step %d. Raise %s to train on.", folder.path, state.step, limit)
            return start.results

        agreement.same_folder(folder.path, ranks)
        data = ranks.on_all_ranks(lambda: Dataset.open(config.data))
        agreement.same_shards(data, ranks)
        if not start.trains:
            return _score_again(config, data, state, folder, ranks)
        trainer = Trainer(config, data, state, ranks)
        cleanup.callback(trainer.saver.close)
        reporter = ranks.on_all_ranks(lambda: _start_reporting(trainer, folder) if ranks.is_rank_zero else None)
        if reporter:
            cleanup.push(lambda failed, *_: reporter.close(1 if failed else 0))
        with stopping.stop_requests(stop_folder or folder.path, ranks.is_rank_zero) as stop_requested:
            finished = trainer.train(reporter, stop_requested)
        if reporter:
            reporter.progress.close()
        if not finished:
            ranks.raise_on_all_ranks(stopping.Stopped(f"stopped and saved at step {state.step}"))
        if config.train.budget_used(state.step, state.seconds) < 1:
            log.info("stopping early: valid/%s was at its best at step %s", config.eval.metric, state.best_step)
        elif state.step < config.optim.warmup_steps:
            log.warning(
                f"the budget was too short to train on: it ended at step {state.step:,} of a warm-up of "
                f"{config.optim.warmup_steps:,}. Raise the budget, or lower optim.warmup_steps in a new run."
            )

        results = closing.save_and_score(config, data, state, folder, ranks)
        if reporter:
            closing.publish(results, config, reporter.tracker, ranks)
        return results


def _resolve_config(config: Config, ranks: Ranks) -> Config:
    """Return the config with a value for each key that is `auto`. All ranks measure, and rank 0 chooses."""
    if not config.has_auto:
        return config
    found = hardware.of_job(config, ranks)

    def choose() -> dict[str, Any]:
        with stopping.at_once():
            return resolve_auto(config, found, prepare=True).model_dump(mode="json")

    with ranks.watchdog.paused():
        return Config.model_validate(ranks.on_rank_zero(choose))


def _check_decode_settings(config: Config) -> None:
    """Refuse now what the search would refuse only at the first validation, or after all the training."""
    if config.model.encoder_layers and config.model.decoder_layers:
        Options.of(config.decode, {})
        Options.of(config.decode, {"beam": config.eval.beam})


def _open_run(config: Config, folder: RunFolder) -> Start:
    """Prepare the data, lock the run folder, and return where to take up the run.

    Every check of the input comes before the first write.
    """
    with stopping.at_once():
        preparation = Preparation(folder.data_config(config))
        folder.check(config, preparation.origin)
        preparation.run()
    folder.lock()
    folder.check(config, preparation.origin)  # another job may have taken the folder meanwhile
    with explained(f"open {folder.path}"):
        start = plan_start(config, folder)
        if not start.results and (config.train.init_from or not start.trains):
            folder.claim(config)
        if config.train.init_from and start.trains:
            fine_tuning.keep_copy(config)
    return start


def _start_reporting(trainer: Trainer, folder: RunFolder) -> Reporter:
    """Log what is about to be trained, record this start in the run folder, and return rank 0's reporter."""
    config, setup, state, manifest = trainer.config, trainer.setup, trainer.state, trainer.data.manifest
    facts = {
        "parameters": setup.cost.parameters,
        "ranks": trainer.ranks.size,
        "device": setup.device.type,
        "dtype": str(setup.dtype).removeprefix("torch."),
        "method": trainer.engine.method,
        "micro_batch_tokens": trainer.micro_batch_tokens,
        "generated_corpus": manifest.generated,
    }
    trained = f" ({setup.cost.parameters - setup.frozen:,} trained)" if setup.frozen else ""
    method = f" with {facts['method']}" if facts["method"] else ""
    log.info(
        f"{facts['parameters']:,} parameters{trained} in {facts['dtype']} on {facts['ranks']} x {facts['device']}, "
        f"ZeRO stage {config.zero.stage}{method}, micro-batches of up to {trainer.micro_batch_tokens:,} tokens; "
        f"{manifest.splits['train'].pairs:,} {'generated ' if manifest.generated else ''}{manifest.unit}"
    )
    if state.step:
        log.info("resuming %s from step %d", folder.path, state.step)
    folder.begin(config, manifest.origin, trainer.engine.deepspeed_config)
    return Reporter(config, folder.id(), state, {"resolved": facts})


def _score_again(config: Config, data: Dataset, state: TrainerState, folder: RunFolder, ranks: Ranks) -> dict[str, Any]:
    """Make and score the final model of a run that has no training left to do."""
    log.info("%s ended at step %d; making its final model and scores", folder.path, state.step)
    results = closing.save_and_score(config, data, state, folder, ranks)
    ranks.on_rank_zero(lambda: folder.save_config(config))
    if ranks.is_rank_zero:
        tracker = Tracker(config, folder.id(), {})
        closing.publish(results, config, tracker, ranks)
        tracker.close(0)
    return results
