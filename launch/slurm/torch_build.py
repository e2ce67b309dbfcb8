"""Find out, before a GPU job waits in the queue, whether its torch is a build for CPUs alone."""

import logging
import os
import shlex
import subprocess
import sys

from polyhead.train.config import SlurmConfig
from polyhead.train.devices import INSTALL_ADVICE

log = logging.getLogger(__name__)

_MARK = "CPU build of torch: "
# Importing torch would take seconds, and a GPU build may fail to import on a login node.
_PROBE = f"""
import importlib.util, os, runpy
build = runpy.run_path(os.path.join(os.path.dirname(importlib.util.find_spec("torch").origin), "version.py"))
if not (build.get("cuda") or build.get("hip")):
    print({_MARK!r} + build["__version__"])
"""
_PROBE_SECONDS = 60


def cpu_build_problem(slurm: SlurmConfig) -> str | None:
    """Return a message if this job asks for GPUs and its torch is known to be unable to use them.

    The job's own interpreter is asked, with the job's modules loaded. A container is not started here, and an
    interpreter or a module may exist on the compute nodes alone. Such a job makes the check when it starts.
    """
    if not slurm.gpus_per_node or slurm.container or os.environ.get("DS_ACCELERATOR") == "cpu":
        return None
    python = slurm.python or sys.executable
    command = [python, "-c", _PROBE]
    if slurm.modules:
        command = ["bash", "-lc", f"{shlex.join(['module', 'load', *slurm.modules])} && {shlex.join(command)}"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not (version := done.stdout.partition(_MARK)[2].partition("\n")[0]):
        return None
    problem = f"this job asks for GPUs, but {python} has torch {version}, a CPU build."
    if slurm.setup:  # these lines may do anything, so they are not run on the login node
        log.warning("%s The job will refuse to start unless slurm.setup gives it another.", problem)
        return None
    return f"{problem} {INSTALL_ADVICE} To train on CPUs, use slurm=cpu."
