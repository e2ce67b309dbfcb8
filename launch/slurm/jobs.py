"""Plan the Slurm jobs of a submission: data preparation without GPUs, then training, with evaluation beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.launch.multirun.sweep import SweepRun, by_data
from polyhead.launch.slurm.container import Mounts
from polyhead.launch.slurm.script import ArrayTask, Job, cpus_per_task
from polyhead.train.config import SlurmConfig
from polyhead.train.storage.run_folder import RunFolder
from polyhead.train.storage.stages import EXPORT

_DOCTOR_MINUTES = 15
_DOCTOR_PATIENCE = 180  # seconds; nodes that must first fetch a container image start far apart
_SIDE_JOB_MEGABYTES = 16 << 10  # preparing 4.5 million pairs takes 1 GB, and Transformer-big's weights are as large
_MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1 << 10, "T": 1 << 20}
# These sbatch options size the training job, so the jobs beside it do without them.
_SIZING = re.compile(r"--(exclusive|nodes|ntasks|gpu|gres=gpu|tres-per-task=gres|\w+-per-gpu)")


@dataclass(frozen=True)
class Jobs:
    """Holds the jobs of one submission, in the order in which they are submitted."""

    preparing: list[Job]  # each waits for the one before it, and training waits for the last
    training: Job  # with `--doctor`, the job that stands in for it
    watching: Job | None  # runs `polyhead watch` beside training, if `slurm.watch` is set
    closing: Sequence[Job] = ()  # each waits for training


def plan_jobs(members: Sequence[SweepRun], folder: Path, *, download: bool) -> Jobs:
    """Return the jobs that prepare, train and evaluate these runs, with their scripts and logs in `folder`.

    Input that the jobs would refuse is refused here, before they wait in a queue. No run folder or script is written.
    Without `download`, data that is not yet downloaded goes unchecked and gets a preparation job.
    """
    slurm, unprepared = _shared_settings(members), []
    for sharing in by_data(members).values():
        if not download and sharing[0].config.data.not_downloaded():
            unprepared.append(sharing[0])
            continue
        preparation = Preparation(RunFolder(sharing[0].config.run.path).data_config(sharing[0].config))
        for member in sharing:
            run = RunFolder(member.config.run.path)
            run.check(member.config, preparation.origin)
            run.check_idle()
        if not preparation.is_done():
            unprepared.append(sharing[0])

    def tasks(command: list[str], runs: Sequence[SweepRun]) -> list[ArrayTask]:
        return [ArrayTask(member.config.run.path.resolve(), [*command, *member.overrides]) for member in runs]

    mounts = _mounts(members, folder)
    stages = {
        name: [t for c in commands for t in tasks(c, unprepared)] for name, commands in _preparation(slurm).items()
    }
    return Jobs(
        [Job(name, folder.resolve(), _on_cpus(slurm), work, mounts) for name, work in stages.items() if work],
        Job("train", folder.resolve(), slurm, tasks(["train"], members), mounts, supervised=True),
        _watching(members, folder, mounts),
    )


def plan_chains(members: Sequence[SweepRun], folder: Path, *, download: bool) -> Jobs:
    """Return a job for each unfinished stage of back-translation or distillation, and jobs for their shards."""
    from polyhead.launch.chain import checks, stages

    slurm, chains = _shared_settings(members), [stages.Chain.of(member) for member in members]
    if any(chain.names != chains[0].names for chain in chains):
        raise InputError("the runs of a sweep are one job array, so they cannot differ in their stages.")
    for chain in chains:
        checks.check(chain.given, chain.synthetic, starting=False, download=download)
        for config in chain.runs.values():
            RunFolder(config.run.path).check_idle()
    mounts, share, jobs = _mounts(members, folder), _share_of_one_rank(slurm), []

    def add(name: str, request: SlurmConfig, commands: list[list[str]], stage: str) -> None:
        tasks = [
            ArrayTask(member.config.run.path.resolve(), [*command, "--stage", stage, *member.overrides])
            for command in commands
            for member in members
        ]
        if tasks:
            jobs.append(Job(name, folder.resolve(), request, tasks, mounts, supervised=commands == [["train"]]))

    for name in chains[0].names:
        if all(stages.is_finished(chain, name) for chain in chains):
            continue
        for job, commands in _preparation(slurm).items() if name in chains[0].runs else ():
            add(job + f"-{name}" * (name != stages.TRAIN), _on_cpus(slurm), commands, name)
        add(name, share if name == EXPORT else slurm, [["train"]], name)
    last = [job.name for job in jobs].index(stages.TRAIN)
    return Jobs(jobs[:last], jobs[last], _watching(members, folder, mounts), jobs[last + 1 :])


def _preparation(slurm: SlurmConfig) -> dict[str, list[list[str]]]:
    """Return the commands of each job that prepares shards."""
    parts = range(slurm.prepare_parts if slurm.prepare_parts > 1 else 0)
    return {"prepare-parts": [["prepare", "--part", f"{n}/{len(parts)}"] for n in parts], "prepare": [["prepare"]]}


def _on_cpus(slurm: SlurmConfig) -> SlurmConfig:
    changes = {"gpus_per_node": 0, "partition": slurm.prepare_partition or slurm.partition}
    return _share_of_one_rank(slurm).model_copy(update=changes)


def _watching(members: Sequence[SweepRun], folder: Path, mounts: Mounts) -> Job | None:
    slurm, runs = members[0].config.slurm, [member.config.run.path.resolve() for member in members]
    tasks = [ArrayTask(run, ["watch", str(run)]) for run in runs]
    return Job("watch", folder.resolve(), _share_of_one_rank(slurm), tasks, mounts, True) if slurm.watch else None


def plan_doctor(members: Sequence[SweepRun], folder: Path) -> Jobs:
    """Return one short job that runs `polyhead doctor` with the training job's resources, container and mounts.

    It reads no corpus. Of a sweep, it takes the first run's overrides.
    """
    slurm = _shared_settings(members)
    time = slurm.time if slurm.seconds and slurm.seconds < 60 * _DOCTOR_MINUTES else str(_DOCTOR_MINUTES)
    options = [option for option in slurm.options if not re.match("--(time|requeue|signal)", option)]
    short = slurm.model_copy(update={"time": time, "options": options})
    task = ArrayTask(folder.resolve(), ["doctor", f"--timeout={_DOCTOR_PATIENCE}", *members[0].overrides])
    return Jobs([], Job("doctor", folder.resolve(), short, [task], _mounts(members, folder), requeue=False), None)


def _shared_settings(members: Sequence[SweepRun]) -> SlurmConfig:
    slurm = members[0].config.slurm
    if any(member.config.slurm != slurm for member in members):
        raise InputError("the runs of a sweep are one job array, so they cannot differ in slurm settings.")
    return slurm


def _mounts(members: Sequence[SweepRun], folder: Path) -> Mounts:
    return Mounts.of(members, folder) if members[0].config.slurm.container else Mounts()


def _share_of_one_rank(slurm: SlurmConfig) -> SlurmConfig:
    """Return the request of a job beside training: one rank's GPU and CPUs, and its share of the node's memory."""
    memory = slurm.memory
    if slurm.gpus_per_node > 1 and (size := re.fullmatch(r"(\d+)([KMGT]?)B?", (memory or "").upper())):
        megabytes = int(int(size[1]) * _MEGABYTES[size[2]])  # 0 is all of a node's, and we do not know how much that is
        share = max(megabytes // slurm.gpus_per_node, min(megabytes or _SIDE_JOB_MEGABYTES, _SIDE_JOB_MEGABYTES))
        memory = f"{share}M"
    changes = {
        "nodes": 1,
        "gpus_per_node": min(1, slurm.gpus_per_node),
        "cpus_per_task": cpus_per_task(slurm),
        "memory": memory,
        "options": [option for option in slurm.options if not _SIZING.match(option)],
    }
    return slurm.model_copy(update=changes)
