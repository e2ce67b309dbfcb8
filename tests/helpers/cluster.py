"""A real Slurm of two CPU nodes on loopback."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import execute, free_port, needs, wait_for

needs_slurm = needs("slurmctld", "slurmd", "munged", "sbatch")


def slurm(*command):
    return execute(*command).stdout.strip()


@contextmanager
def running_slurm(home, gpus=0):
    """Start Slurm with its files in `home`, and point Slurm's commands at it. Its jobs are cancelled at the end."""
    command = ["bash", Path(__file__).with_name("slurm.sh"), home, *(str(free_port()) for _ in range(3)), str(gpus)]
    with (
        pytest.MonkeyPatch.context() as patch,
        (home / "daemons.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as daemons,
    ):
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("DS_ACCELERATOR", "cpu")
        try:
            wait_for(lambda: daemons.poll() is not None or (home / "ctld.pid").exists())
            assert daemons.poll() is None, (home / "daemons.log").read_text()
            wait_for(lambda: slurm("sinfo", "-hN", "-pmain", "-tidle", "-o%N").split() == ["node1", "node2"])
            try:
                yield
            finally:
                slurm("scancel", f"--user={os.getuid()}")
                wait_for(lambda: not slurm("squeue", "-h"))
        finally:
            daemons.terminate()
