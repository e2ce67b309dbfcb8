"""Submit jobs to Slurm with `sbatch`, each with a dependency on the one before it."""

import shutil
import subprocess

from polyhead.data_pipeline.atomic import explained, make_folder, write_text
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.launch.slurm.jobs import Jobs
from polyhead.launch.slurm.script import HEADER, Job


def submit(jobs: Jobs) -> list[tuple[Job, str]]:
    """Submit the jobs, and return each with its Slurm id. If Slurm refuses one, those before it are cancelled."""
    if not shutil.which("sbatch"):
        raise InputError("there is no sbatch here. Run this on a Slurm cluster, or print the script with --dry-run.")
    for job in filter(None, [*jobs.preparing, jobs.training, jobs.watching, *jobs.closing]):
        with explained(f"read {job.path}"):
            if job.path.exists() and HEADER.encode() not in job.path.read_bytes():
                raise InputError(
                    f"{job.path} is not Polyhead's. Move it, or choose another run.dir. Nothing was submitted."
                )
    submitted: list[tuple[Job, str]] = []

    def add(job: Job, condition: str, on: int = -1) -> None:
        waiting = [f"--dependency={condition}:{submitted[on][1]}", "--kill-on-invalid-dep=yes"] if submitted else []
        submitted.append((job, _sbatch(job, waiting)))

    try:
        for job in [*jobs.preparing, jobs.training]:
            add(job, "afterok")
        if jobs.watching:
            add(jobs.watching, "after")
        for job in jobs.closing:
            add(job, "afterok", len(jobs.preparing))
    except Failure:
        if submitted:
            subprocess.run(["scancel", *(job_id for _, job_id in submitted)], check=False)
        raise
    return submitted


def _sbatch(job: Job, options: list[str]) -> str:
    """Write a job's script, submit it with these extra options, and return its Slurm id."""
    for folder in (job.folder, *(task.run for task in job.tasks)):
        make_folder(folder)
    try:
        write_text(job.path, job.script())
    except OSError as error:
        raise InputError(f"cannot write {job.path}: {error.strerror}.") from None
    command = ["sbatch", "--parsable", *options, job.path.name]
    done = subprocess.run(command, cwd=job.folder, capture_output=True, text=True, check=False)
    if done.returncode:
        reasons = [line.removeprefix("sbatch: ").removeprefix("error: ") for line in done.stderr.splitlines()]
        raise InputError(f"Slurm refused {job.path}: {'; '.join(reasons)}. The slurm.* keys set what it asks for.")
    return done.stdout.split()[-1].partition(";")[0]
