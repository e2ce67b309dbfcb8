"""Faults to train with. Among a run's overrides, an entry `@NAME=N` sets one up for the Nth step of that start."""

import itertools
import os
import resource
import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil


def with_faults(entries, folder):
    from polyhead.train.engine.engine import Engine
    from polyhead.train.storage import checkpoint

    faults = dict(entry[1:].split("=") for entry in entries if entry[0] == "@")
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    first, last = rank == 0, rank == size - 1
    taken, step, write_record, went_on = 0, Engine.step, checkpoint.write_record, threading.Event()

    def now(name):
        """`@NAME=N-M` lasts from step N to step M."""
        bounds = [int(bound) for bound in faults.get(name, "0").split("-")]
        return bounds[0] <= taken <= bounds[-1]

    def asking(name):
        """Several ranks notice a request to stop a step late, so it comes a step early, and they too stop at step N."""
        return name in faults and taken == max(1, int(faults[name]) - (size > 1))

    def faulty_step(engine, batches, count, rate):
        nonlocal taken
        taken += 1
        if asking("stop") and first:
            (folder / "STOP").touch()
        if asking("signal") and last:
            os.kill(os.getpid(), signal.SIGUSR1)
        if (now("die") and last) or (now("die_first") and first):
            os.kill(os.getpid(), signal.SIGKILL)
        if now("freeze") and last:
            os.kill(os.getpid(), signal.SIGSTOP)
        if now("hang") and last:
            time.sleep(3600)
        if now("crash") and last:
            raise ZeroDivisionError("a bug")
        if now("full"):  # the system now refuses to write a checkpoint's files, but still takes a line of a log
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        if now("kill_children"):
            for child in psutil.Process().children():
                child.terminate()
        if now("slow_disk"):
            went_on.set()
        return step(engine, batches, float("nan") if now("nan") and last else count, rate)

    def faulty_record(path, *arguments, **options):
        """The last file of a checkpoint."""
        if path.parent.name.startswith(f".step-{faults.get('die_saving')}."):
            os.kill(os.getpid(), signal.SIGKILL)
        if "slow_disk" in faults:  # no checkpoint is finished until training has reached that step
            assert went_on.wait(60), "training waited for the disk"
        write_record(path, *arguments, **options)

    def faulty_replace(path, target):
        """`@crash_writing=NAME` strikes just before that file would appear."""
        if Path(target).name == faults["crash_writing"]:
            raise ZeroDivisionError("a bug")
        return replace(path, target)

    patches, replace = ExitStack(), Path.replace
    if "crash_writing" in faults:
        patches.enter_context(patch.object(Path, "replace", faulty_replace))
    patches.enter_context(patch.object(Engine, "step", faulty_step))
    patches.enter_context(patch.object(checkpoint, "write_record", faulty_record))
    if "clock" in faults:  # only this rank's clock runs, by a minute with every look at it
        clock = SimpleNamespace(perf_counter=itertools.count(0, 60 * (rank == int(faults["clock"]))).__next__)
        patches.enter_context(patch("polyhead.train.trainer.trainer.time", clock))
    return patches
