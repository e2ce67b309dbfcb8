"""Work for `jobs.started`: ranks that only join each other, on hardware that they pretend to have."""

import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist

from polyhead.launch import cli, job
from polyhead.train.distributed import ranks


def join_as(role):
    """A role is `cpu`, the name of the only GPU in sight, `silent` for never connecting, or `waiting` for that rank."""
    start = dist.init_process_group
    with ExitStack() as patches:
        patches.enter_context(patch.object(ranks, "_CONNECT_SECONDS", 3 if role in ("waiting", "silent") else 60))
        if role == "silent":
            patches.enter_context(patch.object(dist, "init_process_group", lambda *_, **__: time.sleep(600)))
        elif role not in ("cpu", "waiting"):
            gpu = {"device_count": lambda: 1, "get_device_properties": lambda _: SimpleNamespace(uuid=role)}
            patches.enter_context(patch.multiple(torch.cuda, **gpu))
            patches.enter_context(patch.object(ranks, "training_device", lambda _: (torch.device("cuda", 0), None)))
            patches.enter_context(patch.object(dist, "init_process_group", lambda _, **rest: start("gloo", **rest)))
        return cli.run_command(
            lambda: job.launch(dict, lambda _, joined: joined.on_all_ranks(joined.check_devices) or 0)
        )
