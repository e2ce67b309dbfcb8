"""The program of each child process that `train` starts: `python -m polyhead.launch.api.rank DESCRIPTOR OVERRIDE...`.

It trains like `polyhead train`, and writes the run's folder and results as JSON to the file descriptor.
"""

import json
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING

from polyhead.launch import cli, job
from polyhead.launch.multirun import sweep

if TYPE_CHECKING:
    from polyhead.train.distributed.ranks import Ranks


def _stop_with_caller() -> None:
    """Ask this rank to save and stop when its stdin closes, which happens however the caller ends."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _train(member: sweep.SweepRun, ranks: "Ranks") -> int:
    from polyhead.launch.chain.stages import Chain

    results = ranks.on_all_ranks(lambda: Chain.of(member)).run(ranks)
    outcome = json.dumps([str(member.config.run.path.absolute()), results])
    os.pwrite(int(sys.argv[1]), outcome.encode(), 0)  # ranks that share the file write the same bytes
    return 0


if __name__ == "__main__":
    threading.Thread(target=_stop_with_caller, daemon=True).start()
    sys.exit(cli.run_command(lambda: job.launch(lambda: sweep.single(sys.argv[2:]), _train)))
