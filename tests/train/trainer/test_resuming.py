"""What a start does with each thing that it may find in its folder."""

import json
import os
import shutil

import learner
import pytest
import torch
from safetensors.torch import load_file
from starts import starter
from support import ROOT, metrics, same_weights, snapshot

from polyhead.launch.cli import main
from polyhead.train.storage.model_folder import StoredModel, find_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def serve():
    with starter() as start:
        yield start


@pytest.fixture(scope="module")
def start(serve, toy):
    settings = [*toy, "checkpoint.every_steps=2", "train.micro_batch_tokens=400", "decode.max_length=4"]
    return lambda run, *entries: serve(*settings, f"run.dir={run}", *entries)


@pytest.fixture(scope="module")
def original(start, tmp_path_factory):
    assert start(run := tmp_path_factory.mktemp("finished")).status == 0
    return run


@pytest.fixture
def run(original, tmp_path):
    """A run that has finished at step 6, with checkpoints of the steps 2, 4 and 6."""
    return shutil.copytree(original, tmp_path / "run")


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def refused(start, run, *entries):
    before, done = snapshot(run), start(run, *entries)
    assert done.status == 2 and snapshot(run) == before
    return done.log


def test_without_its_checkpoints_a_run_stays_finished_and_can_be_scored_again(start, run, original):
    shutil.rmtree(run / "checkpoints")
    before = snapshot(run)
    assert "is finished, at step 6" in start(run).log and snapshot(run) == before
    assert f"train.init_from={run}/model" in refused(start, run, "train.max_steps=8")
    assert "is missing or damaged" in refused(start, run, "checkpoint.final=average")
    assert start(run, "decode.beam=3").results["test"]["beam"] == 3
    assert same_weights(run / "model", original / "model") and metrics(run) == metrics(original)
    shutil.rmtree(run / "model")
    assert "no checkpoint to go on from" in refused(start, run)


def test_only_a_run_that_never_had_a_checkpoint_begins_anew(start, tmp_path):
    assert start(tmp_path, "@crash=2").status == "crashed"
    first = (tmp_path / "metrics.jsonl").read_text()
    assert start(tmp_path, "@crash=4").status == "crashed"
    assert (tmp_path / "metrics.superseded.jsonl").read_text() == first
    shutil.rmtree(tmp_path / "checkpoints")
    assert "has trained for 3 steps, and its checkpoints are gone" in refused(start, tmp_path)


def test_a_run_that_has_trained_on_means_its_newest_whole_checkpoint(start, run, tmp_path, capsys):
    assert start(run, "train.max_steps=20", "@stop=3").status == 75
    assert find_model(run) == run / "checkpoints/step-9"
    assert main(["export", str(run), "--format", "huggingface", "-o", str(tmp_path / "hf")]) == 0
    assert "tok:13a" not in (tmp_path / "hf/README.md").read_text()  # The scores are those of step 6.
    for step, then in ((9, "checkpoints/step-8"), (8, "model")):
        cut(run / f"checkpoints/step-{step}/model.safetensors")
        capsys.readouterr()
        assert main(["translate", str(run), "-i", os.devnull]) == 0
        assert f"step-{step}/model.safetensors is missing or damaged. Using {run / then}" in capsys.readouterr().err


def test_a_changed_rule_or_beam_makes_the_model_and_scores_anew_and_keeps_edits(start, run, original):
    config = json.loads((run / "model/config.json").read_text())
    config["decode"] |= {"alpha": 2.5, "beam": 9}
    (run / "model/config.json").write_text(json.dumps(config))
    assert "is finished" in start(run).log
    changed = ["decode.beam=4", "checkpoint.final=average"]
    results, stored = start(run, *changed).results, StoredModel.load(run)
    assert (results["valid"]["beam"], results["model_from_steps"]) == (4, [2, 4, 6])
    assert (stored.metadata.decode.beam, stored.metadata.decode.alpha) == (4, 2.5)
    parts = [load_file(run / f"checkpoints/step-{step}/model.safetensors") for step in (2, 4, 6)]
    torch.testing.assert_close(dict(stored.model.state_dict()), {n: sum(p[n] for p in parts) / 3 for n in parts[0]})
    assert "is finished" in start(run, *changed).log and metrics(run) == metrics(original)

    shutil.rmtree(run / "checkpoints/step-2")  # The average can no longer be made again, so it must stay.
    assert start(run, *changed, "decode.beam=1").results["model_from_steps"] == [2, 4, 6]
    assert "step 2 is missing" in refused(start, run, "checkpoint.final=last")


@pytest.mark.parametrize("name", ["model", "results.json", "test.hyp", "model/sentencepiece.model"])
def test_what_a_finished_run_has_lost_is_made_again_without_the_optimizer(start, run, original, name):
    shutil.rmtree(run / name) if name == "model" else (run / name).unlink()
    for moments in run.glob("checkpoints/*/optimizer.safetensors"):
        moments.unlink()
    assert start(run).status == 0 and metrics(run) == metrics(original)
    for made in ("results.json", "test.hyp", "model/model.safetensors", "model/sentencepiece.model"):
        assert (run / made).read_bytes() == (original / made).read_bytes()


def test_a_damaged_model_is_set_aside_and_a_damaged_checkpoint_is_not_averaged(start, run):
    cut(run / "model/model.safetensors")
    cut(run / "checkpoints/step-4/model.safetensors")
    damaged, done = (run / "model/model.safetensors").read_bytes(), start(run, "checkpoint.final=average")
    assert done.results["model_from_steps"] == [2, 6] and "step 4 is missing or damaged" in done.log
    assert (run / "model.replaced-1/model.safetensors").read_bytes() == damaged


@pytest.mark.parametrize("name", ["valid.ref", "test.hyp", "initial/config.json", "profile.json", "STOPPED"])
def test_a_new_run_refuses_to_write_over_the_users_file(start, original, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    more = [f"train.init_from={original}", "train.profile_steps=1"]
    assert f"holds {name.partition('/')[0]} but is no Polyhead run" in refused(start, tmp_path, *more)


def test_what_the_user_puts_in_a_run_later_stays(start, tmp_path):
    assert start(tmp_path, "@stop=2").status == 75
    (tmp_path / "test.hyp").write_text("mine")
    learner.untrained(tmp_path / "model")
    assert "holds a model that this run did not make" in refused(start, tmp_path)
    shutil.rmtree(tmp_path / "model")
    assert "test.hyp is not what this run wrote" in start(tmp_path).log and "is finished" in start(tmp_path).log
    assert (tmp_path / "test.hyp").read_text() == "mine"


def test_fine_tuning_outlives_a_kill_before_its_first_record_and_the_loss_of_its_copy(start, original, tmp_path):
    source = f"train.init_from={original}"
    assert start(tmp_path, source, "@crash_writing=run.json").status == "crashed"
    assert start(tmp_path, source, "@stop=2").status == 75
    shutil.rmtree(tmp_path / "initial")
    assert start(tmp_path, source).status == 0 and same_weights(tmp_path / "initial", original / "model")


def test_inspect_names_every_damaged_part_of_a_run(run, toy, tmp_path, capsys):
    (shards,) = [entry.partition("=")[2] for entry in toy if entry.startswith("data.dir=")]
    shutil.copytree(shards, tmp_path / "shards")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace(shards, str(tmp_path / "shards")))
    assert main(["inspect", str(run)]) == 0
    names = ["checkpoints/step-2/optimizer.safetensors", "model/model.safetensors", "valid.hyp"]
    damaged = [tmp_path / "shards/train-00000.tar", *(run / name for name in names)]
    for path in damaged:
        cut(path)
    state = run / "checkpoints/step-4/state.json"
    state.write_text(state.read_text().replace('"position": ', '"position": 1'))
    assert main(["inspect", str(run)]) == 2
    error = capsys.readouterr().err.partition("error: ")[2]
    assert [path for path in [*damaged, state] if str(path) not in error] == []


def test_a_released_run_is_finished_without_checkpoints_and_is_scored_again_in_place(serve, tmp_path):
    released = ROOT / "tests/released/b2dcdea"
    shutil.copytree(released / "stored", tmp_path, dirs_exist_ok=True)
    command = json.loads((released / "expected.json").read_text())["runs"]["finished"]["command"]
    places = {"data.train": "train", "data.valid": "valid", "data.dir": "shards", "run.dir": "finished"}
    command += [f"{key}={tmp_path / name}" for key, name in places.items()]
    shutil.rmtree((run := tmp_path / "finished") / "checkpoints")
    assert "is finished" in serve(*command).log
    command += ["decode.beam=1", "decode.max_length=2"]
    assert serve(*command, "@crash_writing=results.json").status == "crashed"
    done = serve(*command)
    assert done.results["valid"]["beam"] == 1 and same_weights(run / "model", released / "stored/finished/model")
    assert all(len(line.split()) <= 2 for line in (run / "valid.hyp").read_text().splitlines())
