"""What started this process. `deepspeed` and `torchrun` set torch's variables; srun's are translated into them."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile

import psutil

_LAUNCHER = re.compile(r"(.*/)?(deepspeed|ds|torchrun)|deepspeed\.launcher\.\w+|torch\.distributed\.(run|launch)")


def adopt_srun() -> None:
    # A batch script has SLURM_PROCID too, but only a task of srun has the step's variables.
    if "RANK" not in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ:
        for name, value in _from_slurm(os.environ).items():
            os.environ.setdefault(name, value)


def _from_slurm(env: Mapping[str, str]) -> dict[str, str]:
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": env["SLURM_STEP_NUM_TASKS"],
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "MASTER_ADDR": env.get("MASTER_ADDR") or _address(first_node(env["SLURM_STEP_NODELIST"])),
        # Jobs that share a node get different ports, below the range that the system hands out.
        "MASTER_PORT": str(20000 + (int(env["SLURM_JOB_ID"]) * 7 + int(env["SLURM_STEP_ID"])) % 9000),
    }


def first_node(nodes: str) -> str:
    """`gpu07` of `gpu[07-09,12],fat1`."""
    return re.sub(r"\[(\w+)[^]]*]", r"\1", nodes).partition(",")[0]


def _address(node: str) -> str:
    """A node's name need not resolve. Inside a container there may be no scontrol to ask."""
    with suppress(OSError, subprocess.SubprocessError):
        shown = subprocess.run(["scontrol", "show", "node", node], capture_output=True, text=True, timeout=60).stdout
        if found := re.search(r"NodeAddr=(\S+)", shown):
            return found[1]
    return node


def launcher_processes() -> list[psutil.Process]:
    """The unbroken line of `deepspeed` or `torchrun` processes above this one."""

    def launches(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            program, *arguments = process.cmdline() or [""]
            script = next((word for word in arguments if not word.startswith("-")), "")
            return "python" in program and bool(_LAUNCHER.fullmatch(script))
        return False

    return list(takewhile(launches, psutil.Process().parents()))


def has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
