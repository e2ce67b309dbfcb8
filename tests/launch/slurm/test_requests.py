"""GPU requests, the jobs beside training, the doctor and a container, on a real Slurm whose GPUs are only names."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cluster import needs_slurm, running_slurm, slurm
from support import ROOT, execute, needs, snapshot, toy_overrides, wait_for

from polyhead.launch.cli import main

pytestmark = [needs_slurm, pytest.mark.slow]
KEY = "dummy-key-of-the-test"


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm"), gpus=2):
        yield


def submit(capsys, *arguments):
    """Submit, wait for every job to end, and return the id and the log of each by its name."""
    assert main(["submit", "slurm.cpus_per_task=1", *arguments]) == 0
    jobs = re.findall(r"^([\w-]+): job (\d+).*?, (?:log|report) (.*)$", "".join(capsys.readouterr()), re.M)
    wait_for(lambda: not slurm("squeue", "-h"), pause=0.5)
    return {name: (job, Path(log)) for name, job, log in jobs}


def shown(job, field):
    return re.findall(rf"\b{field}=(\S+)", slurm("scontrol", "show", "job", job))


def test_a_run_is_prepared_in_parts_trained_and_watched(toy, tmp_path, capsys, monkeypatch):
    for name in ("WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, KEY)
    settings = [
        f"run.dir={tmp_path}",
        f"data.dir={tmp_path / 'data'}",
        "checkpoint.every_steps=3",
        "wandb.mode=offline",
    ]
    requests = ["slurm=gpu8", "slurm.gpus_per_node=2", "slurm.prepare_parts=2", "slurm.watch=true"]
    jobs = submit(capsys, *toy, *settings, *requests)
    logs = {path.name: path.read_text() for path in tmp_path.glob("*.log")}
    states = {name: shown(job, "JobState") for name, (job, _) in jobs.items()}
    done = ["COMPLETED"]
    assert states == {"prepare-parts": done * 2, "prepare": done, "train": done, "watch": done}, logs

    gpus = {name: [request[-1] for request in shown(job, "TresPerNode")] for name, (job, _) in jobs.items()}
    assert gpus == {"prepare-parts": [], "prepare": [], "train": ["2"], "watch": ["1"]}
    assert shown(jobs["watch"][0], "MinMemoryNode") == shown(jobs["prepare"][0], "MinMemoryNode") == ["16G"]
    written = [int(count) for text in logs.values() for count in re.findall(r"wrote (\d+) of the", text)]
    assert len(written) == 2 and sum(written) == len(list(tmp_path.glob("data/train-*.tar")))
    assert "on 2 x cpu" in logs[jobs["train"][1].name]
    watched = [json.loads(line) for line in (tmp_path / "watch.jsonl").read_text().splitlines()]
    assert [row["step"] for row in watched] == [3, 6]
    assert KEY not in str(snapshot(tmp_path))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the ranks would find this machine's GPU")
def test_a_stored_script_whose_ranks_find_no_gpu_fails_at_its_start(toy, tmp_path, capsys, monkeypatch):
    settings = [f"run.dir={tmp_path}", "slurm.gpus_per_node=2", "slurm.cpus_per_task=1"]
    settings += ["slurm.options=['--gpus-per-task=1']", "slurm.setup=['srun printenv SLURM_STEP_GPUS']"]
    assert main(["submit", "--dry-run", *toy, *settings]) == 0
    (tmp_path / "train.sbatch").write_text(capsys.readouterr().out)
    monkeypatch.delenv("DS_ACCELERATOR")
    job = execute("sbatch", "--parsable", "train.sbatch", cwd=tmp_path, env={}).stdout.strip()
    wait_for(lambda: not slurm("squeue", "-h"), pause=0.5)
    log = (tmp_path / f"train-{job}.log").read_text()
    assert log.startswith("0,1\n0,1\n"), "each rank must see both GPUs of its node"
    assert log.count("error: Slurm gave this job GPUs, but torch") == 1, log
    assert shown(job, "ExitCode") + shown(job, "Restarts") == ["2:0", "0"] and not (tmp_path / "run.json").exists()


def test_the_doctor_reports_on_both_nodes_without_a_corpus(tmp_path, capsys):
    settings = ["experiment=plain", "data.train=nowhere", f"run.dir={tmp_path}", "wandb.mode=disabled", "slurm.nodes=2"]
    ((job, report),) = submit(capsys, "--doctor", *settings).values()
    assert [shown(job, field) for field in ("Requeue", "NumNodes", "TimeLimit")] == [["0"], ["2"], ["00:15:00"]]
    text = report.read_text()
    assert re.search("^ok +all-reduce +between nodes", text, re.M) and re.search("^ok +steps .* 2 ranks", text, re.M), (
        text
    )


def test_a_command_typed_into_the_shell_of_srun_is_one_rank(tmp_path):
    (tmp_path / "size.py").write_text(
        "import os, sys\nfrom polyhead.train.distributed.launchers import adopt_srun\nadopt_srun()\n"
        "open(sys.argv[1], 'a').write(os.environ.get('WORLD_SIZE', '1'))\n"
    )
    size = f"{sys.executable} size.py"
    (tmp_path / "wrapper.sh").write_text(f"{size} wrapped\ntrue\n")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{size} typed 2> warning; srun --overlap {size} nested; exit\n".encode())
    for command in (["bash", "--norc"], ["bash", "wrapper.sh"]):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        env = os.environ | {"HISTFILE": os.devnull}
        subprocess.run(["srun", "-n2", "--pty", *command], cwd=tmp_path, env=env, timeout=120, check=True, **streams)
    os.close(keyboard)
    os.close(terminal)
    assert [(tmp_path / name).read_text() for name in ("typed", "nested", "wrapped")] == ["1", "22", "22"]
    assert "srun --overlap" in (tmp_path / "warning").read_text()


@needs("apptainer")
def test_a_container_that_mounts_nothing_by_itself_trains_through_links(tmp_path, capsys, monkeypatch):
    """The image is an empty folder, into which `slurm.mounts` brings this machine's programs."""
    for name in ("image/etc", "image/tmp", "lustre/text", "home", "work", "temporary"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("passwd", "group"):
        (tmp_path / "image/etc" / name).touch()
    (tmp_path / "scratch").symlink_to("lustre")
    (tmp_path / "home/text").symlink_to(tmp_path / "scratch/text")
    programs = ["/usr", "/bin", "/lib", "/lib64", sys.prefix, sys.base_prefix, ROOT, tmp_path / "temporary"]
    env = {"APPTAINER_NO_MOUNT": "home,tmp,cwd", "APPTAINER_NO_PRIVS": "1", "TMPDIR": tmp_path / "temporary"}
    for name, value in {**env, "HOME": tmp_path / "home"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)  # torch has set it in this process
    monkeypatch.chdir(tmp_path / "work")
    if (
        tried := execute("apptainer", "exec", "--bind", "/usr,/bin,/lib,/lib64", tmp_path / "image", "true")
    ).returncode:
        pytest.skip(f"this machine allows no containers: {tried.stderr.strip()}")

    corpus = [entry.replace(str(tmp_path / "home"), "~") for entry in toy_overrides(tmp_path / "home/text")]
    places = [f"run.dir={tmp_path}/scratch/run", f"data.dir=file://{tmp_path}/scratch/shards"]
    container = ["slurm=apptainer", f"slurm.container={tmp_path / 'image'}", f"slurm.python={sys.executable}"]
    jobs = submit(capsys, *corpus, *places, *container, f"slurm.mounts={json.dumps([*map(str, programs)])}")
    assert [shown(job, "JobState") for job, _ in jobs.values()] == [["COMPLETED"]] * 2, [
        log.read_text() for _, log in jobs.values() if log.exists()
    ]
    assert (tmp_path / "lustre/run/model/model.safetensors").exists()
    assert (tmp_path / "lustre/shards/manifest.json").exists()
