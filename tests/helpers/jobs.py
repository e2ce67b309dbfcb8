"""Training jobs for tests. Importing takes longer than a toy run, so ranks are forks of a process that has."""

import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from faults import with_faults
from support import ON_CPU, free_port

from polyhead.launch.config import load_config

_FORK = multiprocessing.get_context("forkserver")
_FORK.set_forkserver_preload(
    [
        "polyhead.launch.commands.train",
        "polyhead.train.trainer.run",
        "torch._dynamo",
        "wandb",
        "sacremoses",
        "webdataset",
        "langcodes",
    ]
)
_SPAWN = multiprocessing.get_context("spawn")  # for a GPU, which a fork cannot use


def _rank(work, arguments, env, folder):
    os.environ.clear()
    os.environ.update(env)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.exit(work(arguments))


def _command(entries):
    from polyhead.launch.cli import main

    runs = [Path(entry.removeprefix("run.dir=")) for entry in entries if entry.startswith("run.dir=")]
    with with_faults(entries, runs[-1] if runs else None):
        return main([entry for entry in entries if entry[0] != "@"])


def elsewhere(setting):
    """Work for a rank that is as on another host: in its own folder, with its own code."""
    folder, digest, arguments = setting
    os.chdir(folder)
    with patch.multiple("polyhead.train.distributed.agreement", _VISIBLE_SECONDS=0.5, _code_digest=lambda: digest):
        return _command(["train", *arguments])


def _runs(runs):
    from polyhead.train.distributed.ranks import Ranks

    ranks = Ranks()
    import deepspeed

    from polyhead.data_pipeline.errors import Failure
    from polyhead.train.trainer.run import run

    if ranks.device.type == "cpu":  # DeepSpeed refuses fp16 on a CPU that is merely slow at it
        type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True
    for config, entries in runs:
        with with_faults(entries, config.run.path):
            try:
                run(config, ranks)
            except Failure as failure:
                (config.run.path / "failure.txt").write_text(str(failure))
    ranks.close()


@contextmanager
def started(arguments_by_rank, env=ON_CPU, work=_command):
    """The ranks of a `polyhead` command. No launcher ends them, so a rank that is left over shows."""
    size = len(arguments_by_rank)
    shared = {**os.environ, **env, "WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    context = _FORK if env.get("DS_ACCELERATOR") == "cpu" else _SPAWN
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, ON_CPU if context is _FORK else {}):
        folder = Path(scratch)
        for name in ("stdout", "stderr"):
            (folder / name).touch()
        ranks = [
            context.Process(target=_rank, args=(work, arguments, {**shared, "RANK": str(rank)}, folder))
            for rank, arguments in enumerate(arguments_by_rank)
        ]

        def finish(awaited=range(size), seconds=600):
            deadline = time.monotonic() + seconds
            for rank in awaited:
                ended = wait([ranks[rank].sentinel], max(0, deadline - time.monotonic()))
                assert ended, f"rank {rank} is still running:\n{(folder / 'stderr').read_text()[-4000:]}"
                ranks[rank].join()
            texts = {name: (folder / name).read_text() for name in ("stdout", "stderr")}
            return SimpleNamespace(statuses=[process.exitcode for process in ranks], **texts)

        try:
            for process in ranks:
                process.start()
            yield SimpleNamespace(ranks=ranks, finish=finish)
        finally:
            for process in ranks:
                process.kill()
                process.join()


def train(ranks, *entries, env=ON_CPU):
    with started([["train", *entries]] * ranks, env) as job:
        return job.finish()


def train_many(ranks, runs, env=ON_CPU):
    """Several runs in the same processes. A run's failure is written to `failure.txt` in its folder."""
    runs = [(load_config([entry for entry in entries if entry[0] != "@"]), entries) for entries in runs]
    with started([runs] * ranks, env, _runs) as job:
        done = job.finish()
    assert done.statuses == [0] * ranks, done.stderr[-4000:]
    return done
