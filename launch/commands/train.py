"""Train a model and score it. The same command again continues the run."""

import argparse
import gc
import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import yaml

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import large_imports
from polyhead.launch import job
from polyhead.launch.config import overrides_parser
from polyhead.launch.multirun import sweep
from polyhead.train.config import Config
from polyhead.train.distributed import stopping

if TYPE_CHECKING:
    from polyhead.train.distributed.ranks import Ranks

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = overrides_parser("train", __doc__)
    parser.add_argument("--cfg", action="store_true", help="print the resolved config and exit")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep KEY=A,B,..., one run after another")
    parser.add_argument("--stage", metavar="NAME", help="of back-translation or distillation, run only this stage")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # added by the deepspeed launcher
    options, unknown = parser.parse_known_intermixed_args(arguments)

    def configure() -> list[sweep.SweepRun]:
        if unknown:
            raise InputError(f"unknown option {unknown[0]}. Settings are written KEY=VALUE; --help lists them.")
        members = sweep.expand(options.overrides)[0] if options.multirun else [sweep.single(options.overrides)]
        sweep.by_data(members)
        return members

    if options.cfg:
        trees = (_resolved(member.config).model_dump(mode="json") for member in configure())
        print(yaml.safe_dump_all(trees, sort_keys=False, allow_unicode=True), end="")
        return 0
    if options.multirun:
        return job.launch(configure, partial(_sweep, stage=options.stage))
    return job.launch(configure, lambda members, ranks: _train(members[0], ranks, options.stage))


def _resolved(config: Config) -> Config:
    if not config.has_auto:
        return config
    from polyhead.train.auto import hardware, resolve

    return resolve.resolve_auto(config, hardware.planned(config, None, 1), download=False)


def _train(member: sweep.SweepRun, ranks: "Ranks", stage: str | None) -> int:
    with large_imports():
        import polyhead.train.trainer.run  # noqa: F401
        from polyhead.launch.chain.stages import Chain
        from polyhead.train.storage import stages

    config, results = member.config, ranks.on_all_ranks(lambda: Chain.of(member)).run(ranks, stage)
    if ranks.is_rank_zero:
        parts = [_summary(results, config)] if results else []
        parts += ["\n".join(table.lines()) for table in stages.tables(config.run.path)]
        if config.train.teachers and stage in (None, stages.EXPORT):
            parts.append(f"export: {config.run.path / stages.EXPORT}")
        print("\n\n".join(parts), flush=True)
    return 0


def _sweep(members: list[sweep.SweepRun], ranks: "Ranks", stage: str | None) -> int:
    """Train the runs one after another. The sweep goes on after a run that fails, and ends with one that is stopped."""
    failed = {}
    for number, member in enumerate(members, 1):
        log.info("run %d of %d: %s", number, len(members), member.config.run.path)
        status = job.attempt(ranks, partial(_train, member, ranks, stage))
        if status == stopping.Stopped.exit_status:
            return status
        if status:
            failed[member.config.run.path.name] = status
        gc.collect()  # DeepSpeed's engine lies in reference cycles
    if ranks.is_rank_zero:
        print("", *sweep.table(members, failed).lines(), sep="\n", flush=True)
    if failed and ranks.is_rank_zero:
        log.warning("%d of %d runs failed: %s", len(failed), len(members), "; ".join(failed))
    return max(failed.values(), default=0)


def _summary(results: dict[str, Any], config: Config) -> str:
    origin = " (generated corpus)" if results["generated_corpus"] else ""
    lines = []
    for sample in results["samples"]:
        lines += [*(f"{name + ':':12} {text}" for name, text in zip(results["columns"], sample, strict=True)), ""]
    for split, scores in results.get("initial", {}).items():
        beam = f", with a beam of {scores['beam']}" if "beam" in scores else ""
        lines.append(f"{split} before training{beam}: {config.task.show(scores)}")
    for split in ("valid", "general", "test"):
        if scores := results.get(split):
            lines.append(f"{split}{origin}: {config.task.show(scores)}  {scores.get('signature', '')}".rstrip())
            lines += [f"  {way}: {config.task.show(own)}" for way, own in scores.get("directions", {}).items()]
    return "\n".join([*lines, f"model: {config.run.path / 'model'}"])
