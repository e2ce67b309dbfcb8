"""Write a job as an sbatch script. Whatever the user typed is quoted, and no path appears in an `#SBATCH` line."""

import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from polyhead.launch.slurm import container
from polyhead.train.config import SlurmConfig

HEADER = "# Written by `polyhead submit`."  # this tells our scripts from the user's own
_CPUS_FOR_A_GPU = 4  # with Slurm's default of one, the loader's thread would compete with training


@dataclass(frozen=True)
class ArrayTask:
    """Describes one task of a job array: a `polyhead` command and the run folder that it works on."""

    run: Path
    arguments: list[str]  # what follows `polyhead` on the command line


@dataclass(frozen=True)
class Job:
    """Describes one Slurm job or job array, and renders its sbatch script."""

    name: str
    folder: Path  # holds the script and the logs
    slurm: SlurmConfig
    tasks: list[ArrayTask]  # with more than one, the job is an array
    mounts: container.Mounts
    supervised: bool = False  # whether `supervise.sh` has it save and requeue before its time limit
    requeue: bool = True  # whether Slurm may start it again, as after pre-emption

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}.sbatch"

    def log(self, job_id: str, task: object) -> str:
        """Return the name of a task's log file. The arguments may be Slurm's patterns or shell variables."""
        return f"{self.name}-{job_id}_{task}.log" if len(self.tasks) > 1 else f"{self.name}-{job_id}.log"

    def script(self) -> str:
        """Return the text of the sbatch script."""
        slurm = self.slurm
        setup = []
        if self._opens_its_log:
            log = self.log("${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}", "$SLURM_ARRAY_TASK_ID")
            setup.append(f'exec >> {shlex.quote(str(self.folder))}/"{log}" 2>&1')
        if slurm.modules:
            setup.append(shlex.join(["module", "load", *slurm.modules]) + " || exit")
        setup += [*slurm.setup, f"cd -- {shlex.quote(str(Path.cwd()))} || exit"]
        if slurm.container:  # on every node, since a cache may be on a local disk
            setup.append(shlex.join(["srun", "mkdir", "-p", "--", *self.mounts.to_create()]) + " || exit")
        command = f'command=(\n  {shlex.join(self._launcher())} "${{arguments[@]}}"\n)'
        ending = '"${command[@]}"\n'
        if self.supervised:
            command += f"\nmax_requeues={slurm.max_requeues}\nnotice_seconds={self._notice_seconds}"
            ending = files("polyhead.launch.slurm").joinpath("supervise.sh").read_text()
        head = [
            "#!/bin/bash" + " -l" * bool(slurm.modules),  # `module` is a function of login shells
            f"{HEADER} To submit it again, run `sbatch {self.path.name}` in its folder.",
            *(f"#SBATCH {option}" for option in self._options()),
        ]
        return "\n\n".join(["\n".join(head), "\n".join(setup), "\n".join(self._tasks()), command, ending])

    @property
    def _opens_its_log(self) -> bool:
        """Return whether the script must redirect its own output instead of using `--output`.

        Slurm reads a percent sign or a backslash in a log's path as a pattern, even in the folder of a relative name.
        """
        return bool(re.search(r"[%\\]", str(self.folder)))

    @property
    def _notice_seconds(self) -> int:
        """Return how many seconds before the time limit Slurm is to signal the job: at most half of that limit."""
        limit = self.slurm.seconds
        return min(self.slurm.notice_seconds, max(1, limit // 2)) if limit else self.slurm.notice_seconds

    def _options(self) -> Iterator[str]:
        """Yield the options of the `#SBATCH` lines."""
        slurm, array = self.slurm, len(self.tasks) > 1
        gpus = ":".join(filter(None, ["gpu", slurm.gpu_type, str(slurm.gpus_per_node)]))
        values = {
            "job-name": re.sub(r"[^\w.-]+", "_", f"{self.name}-{self.folder.name}", flags=re.ASCII),
            "output": "/dev/null" if self._opens_its_log else self.log("%A" if array else "%j", "%a"),
            "open-mode": "append",
            "array": f"0-{len(self.tasks) - 1}" if array else None,
            "nodes": slurm.nodes,
            "ntasks-per-node": max(1, slurm.gpus_per_node),
            "cpus-per-task": cpus_per_task(slurm),
            "gres": gpus if slurm.gpus_per_node else None,
            "mem": slurm.memory,
            **slurm.model_dump(include={"time", "partition", "account", "qos"}),
            "signal": f"B:USR1@{self._notice_seconds}" if self.supervised else None,
        }
        yield from (f"--{name}={value}" for name, value in values.items() if value is not None)
        yield "--requeue" if self.requeue else "--no-requeue"
        # `--gres` asks for the same GPUs as this option, but does not hide them from each other, which breaks NCCL.
        yield from (option for option in slurm.options if option != "--gpus-per-task=1" or slurm.gpus_per_node < 2)

    def _tasks(self) -> Iterator[str]:
        """Yield the shell lines that set `arguments`, and `run` if supervised, for the current array task."""

        def assign(task: ArrayTask, indent: str) -> Iterator[str]:
            if self.supervised:
                yield f"{indent}run={shlex.quote(str(task.run))}"
            yield f"{indent}arguments=("
            yield from (f"{indent}  {shlex.quote(argument)}" for argument in task.arguments)
            yield f"{indent})"

        if len(self.tasks) == 1:
            yield from assign(self.tasks[0], "")
            return
        yield "case $SLURM_ARRAY_TASK_ID in"
        for number, task in enumerate(self.tasks):
            yield from (f"  {number})", *assign(task, "    "), "    ;;")
        yield "esac"

    def _launcher(self) -> list[str]:
        """Return the `srun` command that starts Polyhead on every rank, without Polyhead's own arguments."""
        slurm = self.slurm
        # When a rank fails, the others get a minute to name it. Not every srun inherits --cpus-per-task.
        words = ["srun", "--kill-on-bad-exit=0", "--wait=60"]
        words += [f"--cpus-per-task={cpus}"] if (cpus := cpus_per_task(slurm)) else []
        if slurm.container:
            words += container.srun_arguments(slurm, self.mounts)
        return [*words, slurm.python or ("python3" if slurm.container else sys.executable), "-m", "polyhead.launch"]


def cpus_per_task(slurm: SlurmConfig) -> int | None:
    return slurm.cpus_per_task or (_CPUS_FOR_A_GPU if slurm.gpus_per_node else None)
