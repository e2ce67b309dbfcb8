"""Faults for `polyhead doctor` to find. `doctor` runs one rank, with the ailments that it is given by name."""

import fcntl
import os
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch


def doctor(setting):
    """`impatient` names the checks whose time limit is short, since a fault will make them use all of it."""
    arguments, env, ailments, impatient = setting
    os.environ.update(env)

    import torch
    import torch.distributed as dist

    from polyhead.launch.cli import main
    from polyhead.train.doctor import examination, folder, hardware, network, software
    from polyhead.train.engine.engine import Engine
    from polyhead.train.kernels.cpu import linear

    def hang(*_, **__):
        time.sleep(3600)

    def slow_product(*tensors, **options):
        time.sleep(0.05)
        return mm(*tensors, **options)

    def wrong_sum(tensor, *op, **options):
        dist.all_reduce(tensor, *op, **options)
        tensor[-1] += not op

    def network_with(all_reduce):
        return patch.object(network, "dist", SimpleNamespace(**{**vars(dist), "all_reduce": all_reduce}))

    def run_check(self, check):
        self._seconds = 3 if check.name in impatient else 300
        with patch.object(examination, "_GRACE_SECONDS", 3 if check.name in impatient else 60):
            return original(self, check)

    mm, step, original, kernels = torch.mm, Engine.step, examination.Examination._run_check, software.PORTABLE
    faults = {
        "slow": patch.object(hardware, "torch", SimpleNamespace(**{**vars(torch), "mm": slow_product})),
        "bad arithmetic": patch.object(torch, "mm", lambda *tensors, **options: mm(*tensors, **options) + 1),
        "wrong sum": network_with(wrong_sum),
        "hung all-reduce": network_with(hang),
        "local locks": patch.object(folder, "fcntl", SimpleNamespace(**{**vars(fcntl), "flock": lambda *_: None})),
        "wrong kernel": patch.object(linear, "feed_forward", lambda *inputs: 1.1 * kernels.feed_forward(*inputs)),
        "death": patch.object(software.selection, "checked", lambda *_: os.kill(os.getpid(), signal.SIGKILL)),
        "signal": patch.object(
            software.selection, "checked", lambda *_: os.kill(os.getpid(), signal.SIGTERM) or hang()
        ),
        "hung wandb": patch.object(software.tracking, "probe", hang),
        "lost gradient": patch.object(Engine, "step", lambda engine, batches, _, lr: step(engine, batches, 1e30, lr)),
    }
    with ExitStack() as patches:
        patches.enter_context(patch.object(examination.Examination, "_run_check", run_check))
        patches.enter_context(patch.object(folder, "_VISIBLE_SECONDS", 0.5))
        patches.enter_context(patch.object(hardware, "_ROUND_SECONDS", 0.05))
        patches.enter_context(patch.dict(network._LARGEST, cpu=1 << 20))
        patches.enter_context(
            patch("polyhead.launch.commands.doctor._IMPORT_SECONDS", 300 * ("meeting" not in impatient))
        )
        for name in ailments:
            patches.enter_context(faults[name])
        os.chdir(env.get("PWD", "."))
        return main(["doctor", *arguments])
