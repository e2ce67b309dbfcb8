"""Kill runs at random moments, and check that all end as an unbroken one does: `python tests/helpers/kill_runs.py`.

Each run has two ranks, dropout and a checkpoint at every other step. Every other run is a finished one whose budget was
raised, so that its model is replaced. A rank is killed once or twice: after a random CPU time, or at a random operation
on the run's files, since the moments between two writes are short and are the ones that matter.
"""

import argparse
import gc
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

from jobs import started
from support import metrics, same_weights, toy_overrides

from polyhead.data_pipeline.atomic import is_partial
from polyhead.launch.cli import main as polyhead
from polyhead.launch.config import load_config
from polyhead.train.storage.model_folder import StoredModel

# Importing and composing the config would take most of a start's time, so both are done once.
PRELOADED = [
    "__main__",
    "polyhead.launch.commands.train",
    "polyhead.train.trainer.run",
    "polyhead.train.tasks.translation",
]
PRELOADED += ["torch._dynamo", "sacremoses", "webdataset", "langcodes", "deepspeed.runtime.zero.stage_1_and_2"]
FILE_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")


def doomed(task):
    """Train as one rank, and die after so many CPU seconds or at so many writes. A survivor reports both counts."""
    run, config, seconds, writes = task
    count = 0

    def watch_files(event, arguments):
        nonlocal count
        reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        # `shutil.rmtree` names each file relative to its folder.
        if event in FILE_EVENTS and not reads and (event == "os.remove" or str(arguments[0]).startswith(str(run))):
            count += 1
            if count == writes:
                os.kill(os.getpid(), signal.SIGKILL)

    gc.disable()  # A collection would copy every page of the forked process.
    sys.addaudithook(watch_files)
    signal.setitimer(signal.ITIMER_PROF, seconds)  # SIGPROF has no handler, so it ends the process as SIGKILL does.
    config = config.model_copy(update={"run": config.run.model_copy(update={"dir": str(run)})})
    with patch("polyhead.launch.multirun.sweep.load_config", lambda _: config):
        status = polyhead(["train"])
    signal.setitimer(signal.ITIMER_PROF, 0)
    if os.environ["RANK"] == "0":
        print(time.process_time(), count, flush=True)
    return status


def kill(run, config, victim, seconds, writes):
    """Start the run, end the other rank soon after the victim, and return whether the kill came before the end."""
    with started([(run, config, *((seconds, writes) if r == victim else (0, 0))) for r in (0, 1)], work=doomed) as job:
        status = job.finish([victim]).statuses[victim]
        assert status in (0, -signal.SIGKILL, -signal.SIGPROF), job.finish([]).stderr
        wait([job.ranks[1 - victim].sentinel], 0.1)
    return status != 0


def finish(run, config):
    """Train without a kill, and return the outcome."""
    with started([(run, config, 0, 0)] * 2, work=doomed) as job:
        return job.finish()


def measure(run, config):
    """Train without a kill, and return rank 0's CPU seconds and number of writes."""
    done = finish(run, config)
    assert done.statuses == [0, 0], done.stderr
    seconds, writes = done.stdout.split()[-2:]
    return float(seconds), int(writes)


def is_like(run, whole):
    return (
        same_weights(run / "model", whole / "model")
        and metrics(run, "train/loss") == metrics(whole, "train/loss")
        and all((run / name).read_bytes() == (whole / name).read_bytes() for name in ("valid.hyp", "test.ref"))
        and not any(map(is_partial, run.rglob("*")))
    )


def main(runs, seed, folder):
    settings = [*toy_overrides(folder), "train.max_steps=8", "optim.schedule=inverse_sqrt", "checkpoint.every_steps=2"]
    settings += ["checkpoint.keep_last=2", "checkpoint.final=average", "decode.beam=1", "decode.max_length=4"]
    whole, short = folder / "whole", folder / "short"
    measure(short, load_config([*settings, "train.max_steps=4"]))
    config = load_config(settings)
    spans = [measure(whole, config), measure(shutil.copytree(short, folder / "raised"), config)]
    print(f"a whole run takes rank 0 {spans[0][0]:.1f} s of CPU and {spans[0][1]} writes", flush=True)
    draw, counts = random.Random(seed), Counter()
    for number in range(runs):
        run, (seconds, writes), kills = folder / str(number), spans[number % 2], []
        wanted, had_weights = draw.choice([1, 1, 2]), number % 2
        while not kills:  # A kill that came too late is drawn again.
            shutil.rmtree(run, ignore_errors=True)
            if number % 2:
                shutil.copytree(short, run)
            for attempt in range(1, wanted + 1):
                timed = (draw.randrange(2), draw.uniform(0.01, seconds), 0)
                moment = draw.choice([timed, (0, 0, draw.randint(1, writes // attempt))])
                if not kill(run, config, *moment):
                    break
                kills.append(f"write {moment[2]}" if moment[2] else f"{moment[1]:.2f} s of rank {moment[0]}")
                counts["in a write"] += any(map(is_partial, run.rglob("*")))
                if had_weights := had_weights or any(run.glob("checkpoints/step-*")):
                    StoredModel.load(run)  # It raises an error unless the run has whole weights at this moment.
        done = finish(run, config)
        good = done.statuses == [0, 0] and "damaged" not in done.stderr and is_like(run, whole)
        counts.update(same=good, kills=len(kills))
        print(f"run {number}: killed at {', '.join(kills)}: {'the same' if good else 'DIFFERENT'}", flush=True)
        if good:
            shutil.rmtree(run)
        else:
            print(done.stderr[-2000:], *sorted(run.rglob("*")), sep="\n", flush=True)
    print(f"{counts['same']} of {runs} runs ended the same")
    print(f"of {counts['kills']} kills, {counts['in a write']} left a write unfinished")
    return counts["same"] != runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(main(options.runs, options.seed, Path(scratch)))
