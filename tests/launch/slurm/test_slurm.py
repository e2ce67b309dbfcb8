"""`polyhead submit` on a real Slurm of two nodes."""

import json
import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import chains
import learner
import pytest
from cluster import needs_slurm, running_slurm, slurm
from support import metrics, wait_for, wait_for_step, wandb_history

from polyhead.launch.cli import main

pytestmark = [needs_slurm, pytest.mark.slow]
ODD = "数据 it's $(touch pwned) 100%j, v2"


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")):
        yield


def submit(capsys, *arguments):
    assert main(["submit", "slurm=cpu", *arguments]) == 0
    job, log = re.fullmatch(r"train: job (\d+).*?, log (.*)\n", capsys.readouterr().out).groups()
    return job, Path(log)


def shown(job, field):
    return re.search(rf"\b{field}=(\S+)", slurm("scontrol", "show", "job", job))[1]


def test_a_job_is_preempted_nears_its_limit_requeues_and_finishes(toy, tmp_path, capsys):
    run, steps = tmp_path / ODD, 300
    settings = [f"run.dir={run}", f"data.dir={run / 'data'}", f"train.max_steps={steps}", "wandb.mode=offline"]
    job, log = submit(capsys, *toy, *settings, "slurm.nodes=2", "slurm.time=30")
    for restart, interrupt in enumerate(
        [["sbatch", "-purgent", "-o/dev/null", "--wrap=true"], ["scancel", "--batch", "--signal=USR1", job]], 1
    ):
        wait_for_step(run, max([0, *(int(path.name[5:]) for path in run.glob("checkpoints/step-*"))]) + 2)
        slurm(*interrupt)
        wait_for(lambda count=str(restart): shown(job, "Restarts") == count)
    wait_for(lambda: not slurm("squeue", "-h"))

    text = log.read_text()
    assert shown(job, "JobState") == "COMPLETED" and "BLEU" in text, text
    assert text.count("on 2 x cpu") == 3 and text.count("stopped and saved") == text.count("resuming") == 2
    assert "preparing" not in text and "preparing" in next(run.glob("prepare-*.log")).read_text()
    assert metrics(run, "step") == list(range(1, steps + 1))
    run_id = json.loads((run / "run.json").read_text())["id"]
    files = list(run.glob("wandb/offline-run-*/*.wandb"))  # Pre-emption ends W&B's client, which starts another.
    assert {file.name for file in files} == {f"run-{run_id}.wandb"}
    assert {row["step"] for file in files for row in wandb_history(file)} == set(range(1, steps + 1))


def test_jobs_of_a_sweep_that_are_stopped_or_cancelled_stay_so(toy, tmp_path, capsys):
    job, _ = submit(capsys, "-m", *toy, f"run.dir={tmp_path}", "train.max_steps=100000", "optim.lr=0.001,0.002")
    stopped, cancelled = runs = [tmp_path / f"optim.lr={rate}" for rate in (0.001, 0.002)]
    for run in runs:
        wait_for_step(run, 1)
    (stopped / "STOP").touch()
    slurm("scancel", f"{job}_1")
    wait_for(lambda: not slurm("squeue", "-h"))
    assert [shown(f"{job}_{task}", "Restarts") for task in (0, 1)] == ["0", "0"]
    for run in (stopped, cancelled):
        assert (run / f"checkpoints/step-{metrics(run, 'step')[-1]}").exists()


def test_the_stages_of_a_chain_are_jobs_that_wait_for_each_other(tmp_path, capsys):
    run = tmp_path / ODD
    settings = [*chains.settings(tmp_path), f"run.dir={run}", f"train.teacher={learner.learnt(tmp_path / 'teacher')}"]
    assert main(["submit", "slurm=cpu", "slurm.nodes=2", *settings]) == 0
    printed = capsys.readouterr()
    jobs = dict(sorted(re.findall(r"^([\w-]+): job (\d+)", printed.out + printed.err, re.M), key=lambda j: int(j[1])))
    assert list(jobs) == ["prepare-backward", "backward", "back-translated", "distilled", "prepare", "train", "export"]
    for earlier, later in list(pairwise(jobs.values()))[1:]:
        assert shown(later, "Dependency").startswith(f"afterok:{earlier}")
    wait_for(lambda: not slurm("squeue", "-h"))
    logs = {name: (run / f"{name}-{job}.log").read_text() for name, job in jobs.items()}
    assert "Teacher against student" in logs["export"] and (run / "export/model.bin").exists(), logs
    assert "on 2 x cpu" in logs["backward"] and "on 2 ranks" in logs["distilled"] and "preparing" not in logs["train"]
    assert main(["submit", "--dry-run", "slurm=cpu", *settings]) == 0
    assert not re.search("backward|translated|distilled", capsys.readouterr().err.replace(str(tmp_path), ""))


def test_a_job_array_shares_a_translation(tmp_path):
    model, output = learner.learnt(tmp_path / "model"), tmp_path / "out"
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in learner.SOURCES[:7]) * 700)
    command = [sys.executable, "-m", "polyhead.launch", "translate", model, "--fastest", "-i", tmp_path / "in", "-o"]
    slurm("sbatch", "--array=1-3%2", f"-o{tmp_path}/%a.log", f"--wrap={shlex.join(map(str, [*command, output]))}")
    wait_for(lambda: not slurm("squeue", "-h"))
    lines = output.read_text().splitlines()
    assert len(set(lines)) > 1 and lines == lines[:7] * 700 and not list(tmp_path.glob(".*.chunks"))
    assert all((tmp_path / f"{task}.log").read_text().startswith("translating with") for task in (1, 2, 3))


def test_what_slurm_refuses_is_one_message_and_leaves_no_job(toy, tmp_path, capsys):
    arguments = [f"run.dir={tmp_path}", f"data.dir={tmp_path / 'new'}", "slurm.prepare_partition=main"]
    assert main(["submit", "slurm=cpu", *toy, *arguments, "slurm.partition=none", "slurm.options=[--hold]"]) == 2
    assert "invalid partition" in capsys.readouterr().err
    wait_for(lambda: not slurm("squeue", "-h"))
