"""`polyhead submit` on a real Slurm of two nodes."""

import json
import re
from pathlib import Path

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


def test_what_slurm_refuses_is_one_message_and_leaves_no_job(toy, tmp_path, capsys):
    arguments = [f"run.dir={tmp_path}", f"data.dir={tmp_path / 'new'}", "slurm.prepare_partition=main"]
    assert main(["submit", "slurm=cpu", *toy, *arguments, "slurm.partition=none", "slurm.options=[--hold]"]) == 2
    assert "invalid partition" in capsys.readouterr().err
    wait_for(lambda: not slurm("squeue", "-h"))
