"""The launchers of one host."""

import os
import subprocess
import sys

import psutil
from support import ON_CPU, ROOT, execute, free_port, metrics, wait_for, wait_for_step

from polyhead.train.launchers import has_ended


def test_ranks_save_and_leave_when_deepspeed_is_ended_and_torchrun_continues(toy, tmp_path):
    script = [ROOT / "launch/train.py", *toy, f"run.dir={tmp_path}"]
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", f"--master_port={free_port()}"]
    with subprocess.Popen(
        [*launcher, "--num_gpus=1", *script, "train.max_steps=99999"], env=os.environ | ON_CPU
    ) as job:
        try:
            wait_for_step(tmp_path, 2)
            family = psutil.Process(job.pid).children(recursive=True)
        finally:
            job.terminate()
    wait_for(lambda: all(map(has_ended, family)))
    last = metrics(tmp_path, "step")[-1]
    assert (tmp_path / f"checkpoints/step-{last}").exists()

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
    done = execute(*torchrun, "--master-addr=127.0.0.1", *script, f"train.max_steps={last + 2}")
    assert done.returncode == 0 and "on 2 x cpu" in done.stderr, done.stderr
    assert metrics(tmp_path, "step") == list(range(1, last + 3))
