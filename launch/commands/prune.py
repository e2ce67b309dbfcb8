"""Remove a model's least useful attention heads, and report what each head does.

It learns a gate for each head, cuts out the closed ones, and fine-tunes the smaller model. Running the same command
again resumes it. Settings such as train.max_steps=N hold for both phases.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyhead.data_pipeline.atomic import write_record
from polyhead.data_pipeline.errors import InputError
from polyhead.launch import job
from polyhead.launch.console import flags
from polyhead.launch.console.outputs import check_free, output_folder

if TYPE_CHECKING:
    from polyhead.launch.multirun.pruning import PruningRuns
    from polyhead.train.distributed.ranks import Ranks

REPORT, _VERSION = "heads.json", 1
_KINDS = ("encoder", "decoder", "cross")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead prune", description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    flags.add_output(parser, "DIR")
    parser.add_argument("--keep", type=float, default=0.5, help="the share of heads that stays (default: 0.5)")
    parser.add_argument("--attention", default="encoder", help="any of encoder,decoder,cross (default: encoder)")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep the runs here (default: beside DIR, until done)")
    options = parser.parse_intermixed_args(arguments)
    output = options.output.expanduser().resolve()

    def configure() -> "PruningRuns":
        kinds = list(dict.fromkeys(options.attention.split(",")))
        if not 0 < options.keep < 1:
            raise InputError(f"--keep {options.keep} is impossible: it is a share, above 0 and below 1.")
        if not set(kinds) <= set(_KINDS):
            raise InputError(f"--attention {options.attention} is impossible: it is any of {','.join(_KINDS)}.")
        work = (options.work or output.with_name(f"{output.name}.pruning")).expanduser().resolve()
        if work.is_relative_to(output):
            raise InputError(f"--work lies in {output}, which is for the model alone.")
        check_free(output)
        from polyhead.launch.multirun.pruning import PruningRuns, check_work_folder

        check_work_folder(work, temporary=not options.work)
        task = {"keep": options.keep, "attention": kinds}
        return PruningRuns.of(options.model.expanduser(), work, task, options.overrides)

    def work(runs: "PruningRuns", ranks: "Ranks") -> int:
        from polyhead.train.trainer.prune import prune

        ranks.on_rank_zero(runs.claim_folder)
        pruned, report = prune(runs.gating, runs.recovery, ranks)
        ranks.on_rank_zero(lambda: _deliver(pruned / "model", report, output))
        if ranks.is_rank_zero:
            print(_table(report), f"model: {options.output}", sep="\n", flush=True)
            if not options.work:
                runs.delete()
        return 0

    return job.launch(configure, work)


def _deliver(model: Path, report: dict[str, Any], output: Path) -> None:
    """Copy the pruned model to the output folder, and add the report on its heads."""
    with output_folder(output) as folder:
        shutil.copytree(model, folder, dirs_exist_ok=True)
        write_record(folder / REPORT, "heads", _VERSION, report)


def _table(report: dict[str, Any]) -> str:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    rows = [("attention", "layer", "head", "kept", "open", "confidence", "offset", "at offset", "at rare", "role")]
    for head in report["heads"]:
        place = head["attention"], str(head["layer"]), str(head["head"]), "yes" if head["kept"] else "no"
        offset = "" if head["offset"] is None else f"{head['offset']:+d}"
        figures = share(head["confidence"]), offset, share(head["at_offset"]), share(head["at_rare"])
        rows.append((*place, share(head["chance_open"]), *figures, head["role"]))
    lines = ["  ".join(map(str.ljust, row, map(len, rows[0]))).rstrip() for row in rows]
    before, after, kept = report["before"], report["after"], sum(head["kept"] for head in report["heads"])
    return "\n".join(
        [
            *lines,
            f"heads: {len(report['heads'])} to {kept}",
            f"parameters: {before['parameters']:,} to {after['parameters']:,}",
            f"validation BLEU: {before['valid_bleu']:.2f} to {after['valid_bleu']:.2f}",
        ]
    )
