"""Train through Slurm. The job requeues itself until the run is finished; missing shards get a job without GPUs."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import overrides_parser
from polyhead.launch.multirun import sweep
from polyhead.launch.slurm import queue
from polyhead.launch.slurm.jobs import plan_chains, plan_doctor, plan_jobs
from polyhead.launch.slurm.torch_build import cpu_build_problem
from polyhead.train.auto.resolve import resolve_auto

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = overrides_parser("submit", __doc__)
    parser.add_argument("--dry-run", action="store_true", help="print the script, and write and submit nothing")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep KEY=A,B,... as a job array")
    parser.add_argument("--doctor", action="store_true", help="in place of training, check its nodes in a short job")
    options = parser.parse_intermixed_args(arguments)
    if options.multirun:
        members, folder = sweep.expand(options.overrides)
    else:
        members = [sweep.single(options.overrides)]
        folder = members[0].config.run.path
    slurm = members[0].config.slurm
    if problem := cpu_build_problem(slurm):
        if not options.dry_run:
            raise InputError(f"{problem} Nothing was submitted.")
        log.warning("%s", problem)

    if options.doctor:
        jobs = plan_doctor(members, folder)
    elif any(member.config.has_stages for member in members):
        jobs = plan_chains(members, folder, download=not options.dry_run)
    else:
        # What `auto` chooses for the data is checked here. The rest is chosen on the job's own hardware.
        members = [replace(m, config=resolve_auto(m.config, None, download=not options.dry_run)) for m in members]
        jobs = plan_jobs(members, folder, download=not options.dry_run)
        # A batch size that is `auto` is chosen in the job, for its GPUs.
        fixed = (member.config for member in members if "train.batch_tokens" not in member.config.chosen)
        for warning in dict.fromkeys(config.small_batch_warning(slurm.nodes * slurm.gpus_per_node) for config in fixed):
            if warning:
                log.warning("%s", warning)

    if options.dry_run:
        for job in [*jobs.preparing, *filter(None, [jobs.watching]), *jobs.closing]:
            print(f"This would be submitted too, as {job.path}:\n\n{job.script()}", file=sys.stderr)
        print(jobs.training.script(), end="")
        return 0
    for job, job_id in queue.submit(jobs):
        many = f" of {len(job.tasks)} tasks" if len(job.tasks) > 1 else ""
        stream = sys.stdout if job is jobs.training else sys.stderr
        output = "report" if options.doctor else "log"
        print(f"{job.name}: job {job_id}{many}, {output} {job.folder / job.log(job_id, '*')}", file=stream)
    return 0
