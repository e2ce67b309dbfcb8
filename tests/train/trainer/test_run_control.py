"""Early stopping, checkpoints by the clock, fine-tuning, and evaluation as a job of its own."""

import json
import shutil

import pytest
from jobs import started, train, train_many
from support import metrics, same_weights, wait_for_step, write_pairs

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.config import load_config

pytestmark = pytest.mark.slow

# The rate rises until the model is ruined.
PATIENT = [
    *("eval.metric=loss", "eval.patience=3", "eval.every_steps=3", "decode.beam=1"),
    *("train.max_steps=200", "optim.lr=2", "optim.warmup_steps=200"),
]


def saved(run):
    return sorted(int(path.name.removeprefix("step-")) for path in (run / "checkpoints").iterdir())


@pytest.fixture(scope="module")
def patient(toy, tmp_path_factory):
    run = tmp_path_factory.mktemp("patient")
    assert "stopping early" in train(1, *toy, *PATIENT, f"run.dir={run}").stderr
    return run


def test_a_run_stops_after_its_patience_and_keeps_the_best(patient, toy):
    rows = [(row["valid/loss"], row["step"]) for row in metrics(patient) if "valid/loss" in row]
    _, best = min(rows)
    assert rows[-1][1] == best + 3 * 3 < 200
    assert same_weights(patient / "model", patient / f"checkpoints/step-{best}")
    assert "Raise eval.patience" in train(1, *toy, *PATIENT, f"run.dir={patient}").stderr


def test_patience_outlives_a_stop(patient, toy, tmp_path):
    settings = [*toy, *PATIENT, f"run.dir={tmp_path}"]
    train_many(1, [[*settings, f"@stop={saved(patient)[-1] - 2}"], settings])
    assert metrics(tmp_path, "valid/loss") == metrics(patient, "valid/loss")
    assert same_weights(tmp_path / "model", patient / "model")


@pytest.mark.parametrize(("runs_on", "steps"), [("0", [2, 4, 5]), ("1", [5])])
def test_rank_0s_clock_alone_says_when_all_save(toy, tmp_path, runs_on, steps):
    settings = [f"@clock={runs_on}", *toy, f"run.dir={tmp_path}", "checkpoint.every_minutes=2", "train.max_steps=5"]
    assert train(2, *settings).statuses == [0, 0]
    assert saved(tmp_path) == steps


def test_fine_tuning_starts_at_step_0_from_the_models_weights_and_outlives_it(patient, toy, tmp_path):
    origin = shutil.copytree(patient / "model", tmp_path / "origin")
    valid = next(entry for entry in toy if entry.startswith("data.valid="))
    corpus = write_pairs(tmp_path / "new", generate()["train"][400:600])
    settings = ["experiment=plain", f"train.init_from={origin}", f"data.train={corpus}", valid, "wandb.mode=disabled"]
    settings += [f"run.dir={tmp_path / 'run'}", "optim.lr=1e-12", "train.batch_tokens=300", "train.max_steps=4"]
    settings += ["log.every_steps=1", "decode.beam=1"]
    assert train(1, *settings, "@stop=2").statuses == [75]
    with pytest.raises(InputError, match="model.width is 1024, but the model in train.init_from has 32"):
        load_config([*settings, "model.width=1024"])
    shutil.rmtree(origin)
    assert train(1, *settings).statuses == [0]
    assert metrics(tmp_path / "run", "step") == [0, 1, 2, 3, 4]
    best = pytest.approx(min(metrics(patient, "valid/loss")), rel=1e-5)
    assert metrics(tmp_path / "run", "valid/loss") == [best, best]


def test_a_watcher_scores_each_checkpoint_once_as_training_would(toy, tmp_path):
    settings = [*toy, f"run.dir={tmp_path}", "eval.every_steps=2", "checkpoint.every_steps=2"]
    assert train(1, *settings, "@stop=2").statuses == [75]
    with started([["watch", str(tmp_path), "--beam", "1"]]) as watcher:
        wait_for_step(tmp_path, 2, "watch.jsonl")
        assert train(1, *settings).statuses == [0]
        assert watcher.finish().statuses == [0]
    with started([["watch", str(tmp_path)]]) as again:
        assert again.finish().stdout == ""
    watched = [json.loads(line) for line in (tmp_path / "watch.jsonl").read_text().splitlines()]
    expected = [{key: row[key] for key in watched[0]} for row in metrics(tmp_path) if "valid/loss" in row]
    assert len(watched) == 3 and watched == [pytest.approx(row) for row in expected]
