"""Train a model and score it. The same command again continues the run."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

import yaml

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.launch import composition
from polyhead.launch.cli import report
from polyhead.train.config import Config

STOPPED = 75


def main(arguments: Sequence[str]) -> int:
    parser = composition.parser("train", __doc__)
    parser.add_argument("--cfg", action="store_true", help="print the resolved config and exit")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # added by the deepspeed launcher
    options, unknown = parser.parse_known_intermixed_args(arguments)

    def configure() -> Config:
        if unknown:
            raise InputError(f"unknown option {unknown[0]}. Settings are written KEY=VALUE; --help lists them.")
        return composition.load_config(options.overrides)

    # A lone process reports a typo before the slow imports. Several must first meet, to report it once.
    config = configure() if options.cfg or os.environ.get("WORLD_SIZE", "1") == "1" else None
    if config and options.cfg:
        print(yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True), end="")
        return 0

    # Batches differ in size, which would otherwise leave a GPU's memory in unusable fragments.
    if "PYTORCH_CUDA_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")
    from polyhead.train.ranks import Ranks

    ranks = Ranks()
    try:
        config = config or ranks.together(configure)
        from polyhead.train.run import run

        results = run(config, ranks)
        if results and ranks.is_first:
            print(_summary(results, config), flush=True)
        status = 0 if results else STOPPED
    except Failure as failure:
        if not failure.shared:
            raise
        status = report(failure) if ranks.is_first else failure.exit_status
    ranks.close()
    return status


def _summary(results: dict[str, Any], config: Config) -> str:
    origin = " (generated corpus)" if results["generated_corpus"] else ""
    lines = []
    for source, reference, translation in results["samples"]:
        lines += [f"source:      {source}", f"reference:   {reference}", f"translation: {translation}", ""]
    for split in ("valid", "test"):
        if scores := results.get(split):
            lines.append(
                f"{split}{origin}: BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}  {scores['signature']}"
            )
    return "\n".join([*lines, f"model: {config.run.path / 'model'}"])
