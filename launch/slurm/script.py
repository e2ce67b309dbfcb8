"""A job as an sbatch script. Whatever the user typed is quoted, and no path stands in an `#SBATCH` line."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.train.slurm_config import SlurmConfig

_CPUS_FOR_A_GPU = 4  # Slurm's default of one would make the loader's thread fight the rank


@dataclass(frozen=True)
class Task:
    run: Path
    arguments: list[str]  # of the `polyhead` command


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # holds the script and the logs
    slurm: SlurmConfig
    tasks: list[Task]  # more than one make an array
    folders: Sequence[Path]  # that a container must see
    supervised: bool = False  # it saves and requeues before its time limit

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}.sbatch"

    def log(self, job_id: str, task: object) -> str:
        return f"{self.name}-{job_id}_{task}.log" if len(self.tasks) > 1 else f"{self.name}-{job_id}.log"

    def script(self) -> str:
        slurm = self.slurm
        setup = []
        if self._opens_its_log:
            log = self.log("${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}", "$SLURM_ARRAY_TASK_ID")
            setup.append(f'exec >> {shlex.quote(str(self.folder))}/"{log}" 2>&1')
        if slurm.modules:
            setup.append(shlex.join(["module", "load", *slurm.modules]) + " || exit")
        setup += [*slurm.setup, f"cd -- {shlex.quote(str(Path.cwd()))} || exit"]
        command = f'command=(\n  {shlex.join(self._launcher())} "${{arguments[@]}}"\n)'
        ending = '"${command[@]}"\n'
        if self.supervised:
            command += f"\nmax_requeues={slurm.max_requeues}\nnotice_seconds={self._notice}"
            ending = files("polyhead.launch.slurm").joinpath("supervise.sh").read_text()
        head = [
            "#!/bin/bash" + " -l" * bool(slurm.modules),  # `module` is a function of login shells
            f"# Written by `polyhead submit`. To submit it again, run `sbatch {self.path.name}` in its folder.",
            *(f"#SBATCH {option}" for option in self._options()),
        ]
        return "\n\n".join(["\n".join(head), "\n".join(setup), "\n".join(self._tasks()), command, ending])

    @property
    def _opens_its_log(self) -> bool:
        """Slurm would take these characters as patterns, also in the folder of a relative name."""
        return bool(re.search(r"[%\\]", str(self.folder)))

    @property
    def _notice(self) -> int:
        limit = self.slurm.seconds
        return min(self.slurm.notice_seconds, max(1, limit // 2)) if limit else self.slurm.notice_seconds

    def _options(self) -> Iterator[str]:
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
            "signal": f"B:USR1@{self._notice}" if self.supervised else None,
        }
        yield from (f"--{name}={value}" for name, value in values.items() if value is not None)
        yield "--requeue"
        yield from slurm.options

    def _tasks(self) -> Iterator[str]:
        def assign(task: Task, indent: str) -> Iterator[str]:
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
        slurm = self.slurm
        # When a rank fails, the others get a minute to name it. srun does not inherit the CPUs in every release.
        words = ["srun", "--kill-on-bad-exit=0", "--wait=60"]
        words += [f"--cpus-per-task={cpus}"] if (cpus := cpus_per_task(slurm)) else []
        if slurm.container:
            words += _in_container(slurm, [Path.cwd(), *self.folders])
        return [*words, slurm.python or ("python3" if slurm.container else sys.executable), "-m", "polyhead.launch"]


def cpus_per_task(slurm: SlurmConfig) -> int | None:
    return slurm.cpus_per_task or (_CPUS_FOR_A_GPU if slurm.gpus_per_node else None)


def _in_container(slurm: SlurmConfig, folders: list[Path]) -> list[str]:
    needed = [folder for folder in dict.fromkeys(folders) if not set(folder.parents) & set(folders)]
    for folder in needed:
        if re.search("[,:]", str(folder)):
            raise InputError(f"a container cannot mount {folder}, because its path holds a comma or a colon.")
    mounts = ",".join([*(f"{folder}:{folder}" for folder in needed), *slurm.mounts])
    image = str(slurm.container)
    if slurm.container_runtime == "pyxis":
        return [f"--container-image={image}", f"--container-mounts={mounts}", f"--container-workdir={Path.cwd()}"]
    return ["apptainer", "exec", *["--nv"] * bool(slurm.gpus_per_node), "--bind", mounts, image]
