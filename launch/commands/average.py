"""Average the weights of a run's last checkpoints into a model."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.console import flags
from polyhead.launch.console.outputs import check_free, output_folder

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("polyhead average", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--last", type=int, required=True, metavar="N", help="how many checkpoints")
    flags.add_output(parser, "DIR")
    options = parser.parse_args(arguments)
    if options.last < 1:
        raise InputError("--last must be 1 or more.")
    check_free(options.output)
    options.run = options.run.expanduser()
    from polyhead.train.storage import checkpoint, model_folder

    folders = model_folder.checkpoint_folders(options.run)
    if not folders:
        raise InputError(
            f"{options.run} holds no checkpoints." if options.run.exists() else f"there is no folder {options.run}."
        )
    if len(folders) < options.last:
        raise InputError(
            f"--last {options.last} is more than the {len(folders)} checkpoints of {options.run}, at steps "
            f"{', '.join(map(str, folders))}. Training keeps as many as checkpoint.keep_last says."
        )
    steps = list(folders)[-options.last :]
    mean = checkpoint.average(options.run, steps)
    stored = model_folder.StoredModel.load(folders[steps[-1]], tasks=None)
    with output_folder(options.output) as folder:
        model_folder.save_model(folder, stored.metadata, mean, stored.vocabulary)
    log.info("%s is the average of steps %s", options.output, ", ".join(map(str, steps)))
    return 0
