"""What holds for every task. Its case is the file of its name in `contract/`, with `overrides` and `predict`."""

import json
import math
import os
import signal
from importlib import import_module

import pytest
import torch
from jobs import train, train_many
from safetensors.torch import load_file
from support import ROOT, metrics, same_weights, snapshot

from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.task_config import task_names

pytestmark = pytest.mark.slow

CASES = sorted(path.stem for path in (ROOT / "tests/contract").glob("*.py"))
CHOSEN = os.environ["CONTRACT"].split(",") if "CONTRACT" in os.environ else CASES  # while working on one task
SHARED = [
    *("optim=adam", "optim.lr=3e-3", "optim.warmup_steps=1", "optim.eps=1e-4", "model.dropout=0"),
    *("train.max_steps=4", "log.every_steps=1", "eval.every_steps=0", "checkpoint.every_steps=2"),
    *("decode.beam=1", "wandb.mode=disabled"),
]
every_task = pytest.mark.parametrize("task", CHOSEN)


def small(own):
    """A case's own overrides win."""
    model = load_config(own).model
    sizes = ["model.width=16", "model.ffn_width=23", "model.heads=2"]
    sizes += [f"model.{stack}=1" for stack in ("encoder_layers", "decoder_layers") if getattr(model, stack)]
    return [*SHARED, *([] if any(entry.startswith("train.init_from=") for entry in own) else sizes), *own]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By task: its folder and each run's overrides; and the checkpoint that its kill left."""
    found = {}
    for task in CHOSEN:
        folder = tmp_path_factory.mktemp(task)
        common = [*small(import_module(f"contract.{task}").overrides(folder)), f"data.dir={folder / 'shards'}"]
        found[task] = folder, {name: [*common, f"run.dir={folder / name}"] for name in ("one", "two", "killed")}
    train_many(2, [[*own["two"], "zero.stage=3"] for _, own in found.values()])
    saved = {}
    for task, (folder, own) in found.items():
        assert train(1, *own["killed"], "@die_saving=4").statuses == [-signal.SIGKILL]
        saved[task] = snapshot(folder / "killed/checkpoints/step-2")
    train_many(1, [own[name] for _, own in found.values() for name in ("one", "killed")])
    for folder, _ in found.values():
        assert not [path.read_text() for path in folder.glob("*/failure.txt")]
    return found, saved


def results(run):
    return json.loads((run / "results.json").read_text())


def test_every_task_has_a_case():
    assert task_names() == CASES


@every_task
def test_two_ranks_take_the_steps_of_one(runs, task):
    one, two = (runs[0][task][0] / name for name in ("one", "two"))
    assert len(metrics(one, "train/loss")) == 4 and min(metrics(one, "train/grad_norm")) > 0
    for key in ("train/loss", "train/grad_norm", "train/target_tokens", "valid/loss"):
        assert metrics(two, key) == pytest.approx(metrics(one, key), rel=1e-4)
    torch.testing.assert_close(*(load_file(run / "model/model.safetensors") for run in (one, two)), rtol=0, atol=5e-5)


@every_task
def test_a_killed_run_resumes_to_the_same_weights(runs, task):
    folder = runs[0][task][0]
    assert same_weights(folder / "one/model", folder / "killed/model")
    assert metrics(folder / "killed", "train/loss") == metrics(folder / "one", "train/loss")
    assert runs[1][task] and runs[1][task] == snapshot(folder / "killed/checkpoints/step-2")  # it did not start anew


@every_task
def test_the_saved_model_loads_and_predicts(runs, task, capsys):
    run = runs[0][task][0] / "one"
    config = StoredModel.load(run, tasks=[task]).metadata.task_config()
    for name in {"loss", *config.metrics} - {"off_target"}:  # Only a multilingual model has that one.
        assert math.isfinite(results(run)["valid"][name]) and len(metrics(run, f"valid/{name}")) == 1
    import_module(f"contract.{task}").predict(run / "model", capsys)


@every_task
def test_the_commands_for_runs_take_it(runs, task, tmp_path, capsys):
    folder, own = runs[0][task]
    run, weights = folder / "one", load_file(folder / "one/checkpoints/step-4/model.safetensors")
    assert main(["plan", "--json", "--device", "h100", *own["one"]]) == 0
    assert json.loads(capsys.readouterr().out)["parameters"] == sum(weight.numel() for weight in weights.values())
    assert main(["inspect", str(run)]) == 0 and f"task        {task}" in capsys.readouterr().out
    assert main(["inspect", str(folder / "shards")]) == 0 and "packs in 1 shard" in capsys.readouterr().out
    assert main(["inspect", str(run), "--pairs", "valid"]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert main(["average", str(run), "--last", "2", "-o", str(tmp_path / "mean")]) == 0
    assert StoredModel.load(tmp_path / "mean", tasks=[task])
    assert main(["report", str(run), "-o", str(tmp_path / "page.html")]) == 0
