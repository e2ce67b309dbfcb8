"""`train` from Python: in a notebook, under a launcher, and when its caller is interrupted or dies."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jobs
import psutil
import pytest
from jupyter_client.manager import KernelManager
from support import ON_CPU, execute, free_port, metrics, same_weights, wait_for, wait_for_step

from polyhead.launch.api import InputError, Stopped, train

pytestmark = pytest.mark.slow

ENDLESS = ["train.max_steps=100000", "log.every_steps=5"]


@pytest.fixture(autouse=True)
def on_cpu(monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
        monkeypatch.delenv(name, raising=False)


def saved_step(run):
    return max((int(path.name.removeprefix("step-")) for path in run.glob("checkpoints/step-*")), default=0)


def test_it_trains_the_model_of_the_command_and_leaves_its_caller_as_it_was(toy, tmp_path, capsys):
    before = dict(os.environ), signal.getsignal(signal.SIGTERM)
    results = train(toy, f"run.dir={tmp_path / 'called'}", ranks=2)
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
    assert "on 2 x cpu" in capsys.readouterr().err

    assert jobs.train(2, *toy, f"run.dir={tmp_path / 'typed'}").statuses == [0, 0]
    typed = json.loads((tmp_path / "typed/results.json").read_text())
    assert same_weights(results.model, tmp_path / "typed/model")
    assert (results.step, results.valid, results.test.chrf) == (6, typed["valid"], typed["test"]["chrf"])
    assert results.samples[0]["source"] == typed["samples"][0][0]


def test_wrong_input_is_an_exception_with_the_message_of_the_command(capsys):
    with pytest.raises(InputError, match=r"^unknown key model.dropuot. Did you mean model.dropout\?$"):
        train("model.dropuot=0")
    assert not capsys.readouterr().err
    with pytest.raises(TypeError, match="an override is a text"):
        train({"train.max_steps": 1})


def test_a_run_that_is_asked_to_stop_raises_stopped(toy, tmp_path):
    (tmp_path / "STOP").touch()
    with pytest.raises(Stopped):
        train(*toy, f"run.dir={tmp_path}")


def test_a_notebook_can_interrupt_training_and_train_again(toy, tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.client()
    client.start_channels()

    def cell(code):
        shown = []
        reply = client.execute_interactive(code, output_hook=lambda message: shown.append(message["content"]))
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(part.get("text", "") for part in shown)

    try:
        client.wait_for_ready(120)
        cell(f"from polyhead.launch.api import *\ntoy = {toy!r}")
        client.execute(f"train(toy, 'run.dir=run', {ENDLESS!r})", stop_on_error=False)
        wait_for_step(tmp_path / "run", 5)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=120)["content"]["ename"] == "KeyboardInterrupt"
        step = saved_step(tmp_path / "run")
        assert step >= metrics(tmp_path / "run", "step")[-1]

        shown = cell(f"results = train(toy, 'run.dir=run', 'train.max_steps={step + 2}')\nprint('got', results.step)")
        assert f"resuming run from step {step}" in shown and f"got {step + 2}" in shown
        test = next(override for override in toy if override.startswith("data.test=")).partition("=")[2]
        cell(f"scores = evaluate(results.model, source='{test}.en', reference='{test}.de')")
        cell("assert abs(scores.chrf - results.test.chrf) < 1e-9")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_run_saves_and_ends_when_its_caller_is_killed(toy, tmp_path):
    program = f"from polyhead.launch.api import train; train({[*toy, *ENDLESS, 'run.dir=run']!r})"
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stderr=subprocess.DEVNULL) as caller:
        try:
            wait_for_step(tmp_path / "run", 5)
            (child,) = psutil.Process(caller.pid).children()
        finally:
            caller.kill()
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 60)
    assert saved_step(tmp_path / "run") >= metrics(tmp_path / "run", "step")[-1]


def test_under_a_launcher_every_rank_gets_the_results_of_each_call(toy, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, pathlib\nfrom polyhead.launch.api import train\n"
        f"steps = [train({toy!r}, 'run.dir=run', f'train.max_steps={{n}}').step for n in (2, 3)]\n"
        "pathlib.Path(os.environ['RANK']).write_text(str(steps))\n"
    )
    launcher = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", f"--master-port={free_port()}"]
    done = execute(*launcher, "script.py", env=ON_CPU, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("on 2 x cpu") == 2
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["[2, 3]"] * 2
