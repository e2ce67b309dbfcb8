"""The scripts that `polyhead submit` writes, run by bash with stand-ins for Slurm's commands."""

import json
import os
import sys

import pytest
from support import execute

from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.launch.multirun.sweep import expand

ODD = "数据 'a' \"b\" $(touch pwned) `touch pwned` \\ %j; lr=0.1, v2\n#SBATCH --hold"


def script(capsys, *arguments):
    assert main(["submit", "--dry-run", *arguments]) == 0
    return capsys.readouterr().out


def run(text, folder, status=0, state="RUNNING", **env):
    """Returns the job's exit status, srun's arguments, and whether it requeued."""
    (tools := folder / "bin").mkdir()
    stand_ins = {
        "srun": f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n"
        f"sys.exit(0 if sys.argv[1] == 'mkdir' else {status})",
        "squeue": f"#!/bin/sh\necho {state}",
        "scontrol": '#!/bin/sh\necho "$@" >&2',
        "sleep": "#!/bin/sh",
    }
    for name, code in stand_ins.items():
        (tools / name).write_text(code)
        (tools / name).chmod(0o755)
    done = execute("bash", "-c", text, env={"PATH": f"{tools}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", **env})
    return done.returncode, json.loads(["null", *done.stdout.splitlines()][-1]), "requeue 7" in done.stderr


def directives(text):
    head = text.partition("\n\n")[0]
    return [line.removeprefix("#SBATCH ") for line in head.splitlines() if line.startswith("#SBATCH")]


def test_overrides_and_paths_stay_text_and_a_dry_run_writes_nothing(toy, tmp_path, capsys, monkeypatch):
    (here := tmp_path / ODD).mkdir()
    monkeypatch.chdir(here)
    overrides = [*toy, f"run.dir={ODD}", f"wandb.name={ODD}"]
    text = script(capsys, *overrides)
    assert not list(here.iterdir())
    (here / ODD).mkdir()
    status, _, _ = run(text, tmp_path)
    arguments = json.loads((here / ODD / "train-7.log").read_text())
    assert status == 0 and arguments[-len(overrides) - 1 :] == ["train", *overrides]
    assert [path.name for path in here.iterdir()] == [ODD]
    assert not any(line.startswith(("--hold", "--partition", "--account", "--mem")) for line in directives(text))


@pytest.mark.parametrize(
    ("status", "state", "restarts", "stopped", "requeues"),
    [
        (75, "RUNNING", 1, False, True),
        (75, "SIGNALING", 0, False, True),
        (143, "RUNNING", 0, False, True),
        (75, "RUNNING", 2, False, False),
        (75, "RUNNING", 0, True, False),
        (75, "COMPLETING", 0, False, False),
        (2, "RUNNING", 0, False, False),
        (1, "RUNNING", 0, False, False),
    ],
)
def test_when_a_job_requeues(toy, tmp_path, capsys, status, state, restarts, stopped, requeues):
    text = script(capsys, *toy, f"run.dir={tmp_path}", "slurm.max_requeues=2")
    if stopped:
        (tmp_path / "STOPPED").touch()
    found, _, requeued = run(text, tmp_path, status, state, SLURM_RESTART_COUNT=str(restarts))
    assert (found, requeued) == (75 if status > 128 else status, requeues)


def test_gpus_are_asked_for_training_and_not_for_preparing(toy, tmp_path, capsys):
    settings = ["slurm=gpu8", "slurm.nodes=2", "slurm.account=1234", "slurm.modules=[cuda/12.8]"]
    assert main(["submit", "--dry-run", *toy, *settings, f"data.dir={tmp_path}/new", f"run.dir={tmp_path}"]) == 0
    training, preparing = capsys.readouterr()
    wanted = {"--nodes=2", "--ntasks-per-node=8", "--gres=gpu:8", "--time=24:00:00", "--account=1234"}
    assert wanted < set(directives(training)) and "module load cuda/12.8" in training
    assert "--gres" not in preparing and "--nodes=1" in preparing
    assert "warning: train.batch_tokens=300 gives each of 16 GPUs" in preparing


@pytest.mark.parametrize(("node", "share"), [("0", "16384M"), ("1T", "131072M"), ("64G", "16384M"), ("9000", "9000M")])
def test_the_jobs_beside_training_ask_for_one_ranks_share(toy, tmp_path, capsys, node, share):
    settings = ["slurm=gpu8", f"slurm.memory={node}", "slurm.watch=true", f"data.dir={tmp_path}/new"]
    settings.append("slurm.options=[--exclusive,'--gpus-per-node=8','--constraint=ib']")
    assert main(["submit", "--dry-run", *toy, *settings, f"run.dir={tmp_path}"]) == 0
    training, others = capsys.readouterr()
    preparing, watching = (set(directives(f"#!{text}")) for text in others.split("\n#!")[1:])
    assert {f"--mem={node}", "--exclusive", "--gpus-per-node=8"} < set(directives(training))
    for job in (preparing, watching):
        assert {f"--mem={share}", "--cpus-per-task=8", "--ntasks-per-node=1", "--constraint=ib"} < job
        assert not {"--exclusive", "--gpus-per-node=8"} & job
    assert "--gres=gpu:1" in watching


def test_the_doctors_job_has_the_trainings_resources_and_needs_no_corpus(toy, tmp_path, capsys):
    settings = [*toy, f"run.dir={tmp_path}", "slurm=gpu8", "slurm.nodes=2", "slurm.container=x.sif", "slurm.watch=true"]
    training, doctor = script(capsys, *settings), script(capsys, "--doctor", *settings)
    differences = {line.partition("=")[0] for line in set(directives(training)) ^ set(directives(doctor))}
    assert differences == {"--job-name", "--output", "--time", "--signal", "--requeue", "--no-requeue"}
    assert "--time=15" in directives(doctor)
    (tmp_path / "other").mkdir()
    _, trains, _ = run(training, tmp_path / "other")
    status, checks, requeued = run(doctor, tmp_path, status=75)
    checks.remove("--timeout=180")
    assert (status, requeued) == (75, False) and checks == ["doctor" if word == "train" else word for word in trains]
    assert "--time=5" in directives(script(capsys, "--doctor", *settings, "data.train=nowhere", "slurm.time=5"))


@pytest.mark.parametrize(("runtime", "word"), [("apptainer", "/i m.sif"), ("pyxis", "--container-image=/i m.sif")])
def test_a_container_sees_the_run_and_has_the_same_home(toy, tmp_path, capsys, monkeypatch, runtime, word):
    monkeypatch.setenv("HOME", "/home/of the user")
    text = script(capsys, *toy, f"run.dir={tmp_path}", f"slurm={runtime}", "slurm.container=/i m.sif")
    _, arguments, _ = run(text, tmp_path)
    assert arguments.index(word) < arguments.index("HOME=/home/of the user") < arguments.index("python3")
    assert f"{tmp_path}:{tmp_path}" in " ".join(arguments)


def test_a_sweep_has_a_folder_a_run_one_group_and_shared_shards(toy, tmp_path, capsys):
    own_shards = [entry for entry in toy if not entry.startswith(("data.dir", "data.pack"))]
    overrides = [*own_shards, f"run.dir={tmp_path}/a, b", "run.seed=range(1,3)", "data.pack_tokens=50,60"]
    configs = [member.config for member in expand(overrides)[0]]
    assert [(c.run.seed, c.data.pack_tokens) for c in configs] == [(1, 50), (1, 60), (2, 50), (2, 60)]
    assert configs[1].run.path == tmp_path / "a, b/run.seed=1,data.pack_tokens=60"
    assert {c.wandb.group for c in configs} == {"a, b"}
    assert configs[0].data.dir == configs[2].data.dir != configs[1].data.dir
    text = script(capsys, "-m", *overrides)
    _, arguments, _ = run(text, tmp_path, SLURM_ARRAY_TASK_ID="2")
    assert "--array=0-3" in directives(text) and load_config(arguments[arguments.index("train") + 1 :]) == configs[2]


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("5", 300), ("5:07", 307), ("1:02:03", 3723), ("2-3", 183600), ("2-3:04", 183840), ("1-0:0:5", 86405)],
)
def test_slurms_forms_of_time(time, seconds):
    assert load_config([f"slurm.time={time}"]).slurm.seconds == seconds


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["data.train=nowhere"], "nowhere"),
        (["slurm.time=1h"], "slurm.time=1h is no time limit"),
        (["slurm.partition=a b"], "slurm.partition"),
        (["slurm=pyxis"], "container"),
        (["optim.lr=1,2"], "optim.lr=1,2"),
        (["-m", "optim.lr=1,1"], "twice"),
        (["-m", "optim.lr=interval(0,1)"], "no list of values"),
        (["-m", "slurm.nodes=1,2"], "one job array"),
        (["-m", "data.vocab_size=400,410"], "cannot share"),
    ],
)
def test_what_a_job_would_refuse_is_refused_before_it_queues(toy, tmp_path, capsys, arguments, cause):
    assert main(["submit", "--dry-run", *toy, f"run.dir={tmp_path / 'run'}", *arguments]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_script_of_the_users_own_is_not_overwritten(toy, tmp_path, capsys, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho 7")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    command = ["submit", *toy, "slurm=cpu", f"run.dir={tmp_path / 'run'}"]
    assert main(command) == main(command) == 0
    (own := tmp_path / "run/train.sbatch").write_text("#!/bin/bash\nsrun polyhead train\n")
    assert main(command) == 2 and "is not Polyhead's" in capsys.readouterr().err
    assert own.read_text() == "#!/bin/bash\nsrun polyhead train\n"
