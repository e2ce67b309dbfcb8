"""Check that these hosts are fit to train. Start it as you would start `train`, with the same overrides or with none.

It checks the devices, the shared folder, W&B, each rank's speed, the all-reduce, the kernels and a few real steps. It
needs no corpus and leaves nothing behind. The exit status is 0 if all is fit, and 1 if not.
"""

import argparse
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.launch import job
from polyhead.launch.config import overrides_parser
from polyhead.launch.multirun import sweep
from polyhead.train.config import Config
from polyhead.train.distributed import launchers
from polyhead.train.doctor.report import Finding, Report

if TYPE_CHECKING:
    from polyhead.train.distributed.ranks import Ranks

_IMPORT_SECONDS = 30  # the ranks get this much more than --timeout to meet, as they must first import torch
_MEETING_ADVICE = (
    "Check in the job's log that every rank has started, and that all hosts can reach MASTER_ADDR at MASTER_PORT. "
    "If they are only slow to start, raise --timeout."
)


def main(arguments: Sequence[str]) -> int:
    parser = overrides_parser("doctor", __doc__)
    parser.add_argument("--json", action="store_true", help="print the report as one line of JSON")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for each check (default: 60)")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # added by the deepspeed launcher
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if not 0 < options.timeout <= 86400:
        raise InputError(f"--timeout {options.timeout:g} is impossible: it should be above 0 and at most a day.")
    launchers.adopt_srun()
    report = Report(as_json=options.json, on_rank_zero=os.environ.get("RANK", "0") == "0")

    def configure() -> Config:
        if unknown:
            raise InputError(f"unknown option {unknown[0]}. Settings are written KEY=VALUE; --help lists them.")
        return sweep.single(options.overrides).config

    def report_no_meeting(cause: str) -> None:
        report.add("meeting", [Finding("failed", cause, _MEETING_ADVICE)])
        report.finish()

    def give_up() -> None:
        report_no_meeting(f"the ranks had not all met after {meeting.interval:g} s")
        os._exit(1)  # the main thread would wait for a quarter of an hour

    def examine(config: Config, ranks: "Ranks") -> int:
        meeting.cancel()
        from polyhead.train.doctor.examination import Examination

        return 0 if Examination(config, ranks, report, options.timeout).run() else 1

    meeting = threading.Timer(options.timeout + _IMPORT_SECONDS, give_up)
    if os.environ.get("WORLD_SIZE", "1") != "1":
        meeting.start()
    try:
        return job.launch(configure, examine)
    except InputError:
        raise
    except Failure as failure:
        report_no_meeting(str(failure))
        return 1
    finally:
        meeting.cancel()
