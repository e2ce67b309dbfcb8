"""Score a run's checkpoints on its validation set as they appear, so that training need not pause for it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.train.distributed import stopping


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead watch", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--beam", type=int, metavar="N", help="default: the run's decode.beam")
    parser.add_argument("--data", metavar="DIR", help="the shards (default: the run's data.dir)")
    parser.add_argument(
        "--wait-minutes",
        type=float,
        default=120,
        metavar="M",
        help="end when no job has trained the run for so long (default: 120); 0 scores what is there",
    )
    options = parser.parse_args(arguments)
    if options.beam is not None and options.beam < 1:
        raise InputError("--beam must be 1 or more.")
    stopping.listen()
    from polyhead.train.trainer.watch import watch

    try:
        with stopping.at_once():
            for line in watch(options.run.expanduser(), options.beam, options.data, 60 * options.wait_minutes):
                print(line, flush=True)
    except stopping.Stopped as stopped:
        return stopped.exit_status
    return 0
