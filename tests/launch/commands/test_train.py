"""The commands, run as a user runs them."""

import gzip
import json
import os
import shutil
import sys

import pytest
import sacrebleu
import torch
import yaml
from filelock import FileLock
from jobs import train, train_many
from safetensors.torch import load_file
from support import (
    deepspeed,
    execute,
    metrics,
    same_weights,
    snapshot,
    wandb_history,
    wandb_records,
    write_pairs,
)

from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.cli import main
from polyhead.train import Translator

pytestmark = pytest.mark.slow

POLYHEAD = [sys.executable, "-c", "import sys; from polyhead.launch.cli import main; sys.exit(main())"]


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    run = tmp_path_factory.mktemp("quickstart") / "数据" / "lr=0.1, v2"
    done = deepspeed(1, "launch/train.py", f"run.dir={run}")
    assert done.returncode == 0, done.stderr
    return run, done


def test_quickstart_learns_the_grammar_and_says_that_it_is_generated(quickstart):
    run, done = quickstart
    sources, references = zip(*generate()["test"], strict=True)
    hypotheses = Translator.load(run).translate(sources)
    test = json.loads((run / "results.json").read_text())["test"]
    assert test["bleu"] == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score) and test["bleu"] > 90
    assert test["chrf"] == pytest.approx(sacrebleu.corpus_chrf(hypotheses, [references]).score)
    assert f"test (generated corpus): BLEU {test['bleu']:.2f}" in done.stdout and "tok:13a" in test["signature"]
    assert "left)" in done.stderr and "\r" not in done.stderr


def test_steps_hold_the_tokens_asked_for_and_speed_is_wall_clock(quickstart):
    rows, config = metrics(quickstart[0]), yaml.safe_load((quickstart[0] / "config.yaml").read_text())
    batch = config["train"]["batch_tokens"]
    assert sum(row["train/target_tokens"] for row in rows) / len(rows) == pytest.approx(batch, rel=0.1)
    first, second = rows[:2]
    tokens = second["perf/target_tokens_per_s"] * 60 * (second["perf/minutes"] - first["perf/minutes"])
    assert tokens == pytest.approx(batch * (second["step"] - first["step"]), rel=0.15)


def test_without_a_login_wandb_records_the_same_figures_offline(quickstart):
    (file,) = quickstart[0].glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(file))
    history = wandb_history(file)
    for logged, row in zip(history, metrics(quickstart[0]), strict=True):
        assert {key: logged[key] for key in row} == pytest.approx(row)
    config = {
        item.key: json.loads(item.value_json) for r in records if r.HasField("run") for item in r.run.config.update
    }
    assert config["model"]["width"] == 128
    table = json.loads((file.parent / "files" / history[-1]["valid/samples.path"]).read_text())
    assert table["columns"] == ["source", "reference", "translation"]
    assert tuple(table["data"][0][:2]) == generate()["valid"][0]


def test_translate_keeps_lines_in_place_and_needs_only_the_model_folder(quickstart, tmp_path):
    model = shutil.copytree(quickstart[0] / "model", tmp_path / "alone")
    sources = [source for source, _ in generate()["test"][:13]]
    expected = [Translator.load(model).translate([source])[0] for source in sources]
    text = "\ufeff" + "\r\n".join([sources[0], " ", *sources[1:]])
    done = execute(*POLYHEAD[:1], "-X", "importtime", *POLYHEAD[1:], "translate", model, input=text)
    assert done.stdout.split("\n") == [expected[0], "", *expected[1:], ""]
    assert not {"deepspeed", "wandb", "hydra"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_translate_writes_its_file_whole_or_not_at_all(quickstart, tmp_path, capsys):
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"
    arguments = ["translate", str(quickstart[0] / "checkpoints/step-400"), "-i", str(source), "-o", str(output)]
    source.write_text("The dog sees a cat.\n")
    assert main([*arguments, "--beam", "1"]) == 0
    source.write_bytes(gzip.compress(b"The cat sees a dog.\n")[:-9])
    assert main(arguments) == 2 and "damaged gzip file" in capsys.readouterr().err
    assert output.read_text() == "Der Hund sieht eine Katze.\n" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "sentencepiece.model"])
def test_a_damaged_model_is_named(quickstart, tmp_path, capsys, name):
    model = shutil.copytree(quickstart[0] / "model", tmp_path / "model")
    (model / name).write_bytes((model / name).read_bytes()[:101])
    assert main(["translate", str(model), "-i", os.devnull]) == 2
    assert name in capsys.readouterr().err


def test_inspect_shows_shards_checkpoints_and_models(quickstart, capfd):
    run = quickstart[0]
    parameters = f"{sum(w.numel() for w in load_file(run / 'model/model.safetensors').values()):,}"
    for path, shown in (
        ("data", "20,000 pairs"),
        ("checkpoints/step-200", "position"),
        ("model", parameters),
        ("", "BLEU"),
    ):
        assert main(["inspect", str(run / path)]) == 0
        assert shown in (text := capfd.readouterr().out) and "generated" in text
    assert main(["inspect", str(run), "--pairs", "test"]) == 0
    assert [tuple(json.loads(line).values()) for line in capfd.readouterr().out.splitlines()] == generate()["test"]


def test_a_finished_run_says_so_and_changes_nothing(quickstart):
    before = snapshot(quickstart[0])
    done = train(1, f"run.dir={quickstart[0]}")
    assert done.statuses == [0] and "is finished" in done.stderr and "BLEU" in done.stdout
    assert snapshot(quickstart[0]) == before


def refused(done, cause):
    output = done.stdout + done.stderr
    assert done.returncode == 2 and output.count("error:") == output.count(cause) == 1 and "Traceback" not in output


def test_another_experiments_folder_is_refused_once_and_untouched(quickstart):
    before = snapshot(quickstart[0])
    done = train(2, f"run.dir={quickstart[0]}", "model=small")
    assert done.statuses == [2, 2] and done.stderr.count("model.width was 128 and is now 256") == 1
    assert snapshot(quickstart[0]) == before


def test_two_ranks_report_an_unknown_key_once():
    refused(deepspeed(2, "launch/train.py", "model.dropuot=0"), "Did you mean model.dropout?")


def test_unequal_sides_write_nothing(tmp_path):
    corpus = write_pairs(tmp_path / "a", generate()["test"][:5])
    (tmp_path / "a.de").write_text("eins\n")
    refused(execute(*POLYHEAD, "train", f"data.train={corpus}", f"run.dir={tmp_path / 'run'}"), "has 5 lines")
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    often = ["checkpoint.every_steps=1", "checkpoint.keep_last=2"]

    def launch(cases):
        return train_many(1, [[*toy, f"run.dir={folder / name}", *more] for name, more in cases.items()])

    first = {
        "whole": [],
        "raised": ["train.max_steps=4"],
        "damaged": [*often, "@stop=4"],
        "average": [*often, "checkpoint.final=average"],
        # The rate rises until the model is ruined, so an early step is the best.
        "best": [
            *often,
            "checkpoint.final=best",
            "eval.every_steps=10",
            "train.max_steps=120",
            "optim.lr=1",
            "optim.warmup_steps=200",
        ],
        "clock": ["train.max_steps=null", "train.max_minutes=0.05", "@stop=5"],
        "profiled": ["train.profile_steps=2"],
        "shards-only": ["data.train=null"],
        "small-micro": ["train.micro_batch_tokens=5"],
        "locked": [],
        "foreign": [],
    }
    for name in ("small-micro", "locked", "foreign"):
        (folder / name).mkdir()
    (folder / "foreign/metrics.jsonl").write_text("mine")
    with FileLock(folder / "locked/.lock"):
        launch(first)
    with (folder / "damaged/checkpoints/step-4/optimizer.safetensors").open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"damaged!")
    again = launch({"raised": [], "damaged": often, "clock": first["clock"][:2]})
    assert "step-4/optimizer.safetensors is missing or damaged" in again.stderr
    return folder


@pytest.mark.parametrize("name", ["raised", "damaged", "profiled", "shards-only"])
def test_these_end_as_the_plain_run_does(runs, name):
    assert same_weights(runs / name / "model", runs / "whole/model")
    assert metrics(runs / name, "train/loss") == metrics(runs / "whole", "train/loss")


def test_the_last_checkpoints_are_kept_and_averaged(runs):
    assert sorted(path.name for path in (runs / "average/checkpoints").iterdir()) == ["step-5", "step-6"]
    a, b, mean = (
        load_file(runs / "average" / f / "model.safetensors")
        for f in ("checkpoints/step-5", "checkpoints/step-6", "model")
    )
    torch.testing.assert_close(mean, {name: (a[name] + b[name]) / 2 for name in a})


def test_the_best_checkpoint_outlives_the_last_ones(runs):
    _, best = max((row["valid/bleu"], row["step"]) for row in metrics(runs / "best") if "valid/bleu" in row)
    assert best < 119
    assert {path.name for path in (runs / "best/checkpoints").iterdir()} == {f"step-{n}" for n in (best, 119, 120)}
    assert same_weights(runs / "best/model", runs / f"best/checkpoints/step-{best}")


def test_minutes_add_up_over_restarts(runs):
    minutes = metrics(runs / "clock", "perf/minutes")
    assert minutes == sorted(minutes) and minutes[-2] < 0.05 <= minutes[-1]
    assert not (runs / "clock/STOP").exists()


def test_a_profile_holds_the_steps_asked_for(runs):
    events = json.loads((runs / "profiled/profile.json").read_text())["traceEvents"]
    assert sum(event.get("name") in ("_Loss", "_ChunkedLoss") for event in events) == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [("small-micro", "longest training sentence"), ("locked", "another job"), ("foreign", "no Polyhead run")],
)
def test_what_cannot_train_is_refused(runs, name, cause):
    assert cause in (runs / name / "failure.txt").read_text()
    assert not (runs / name / "config.yaml").exists()


def test_plan_counts_what_training_has_and_writes_nothing(runs, toy, tmp_path, capsys):
    def plan(*arguments):
        assert main(["plan", "--json", "--device", "h100", *arguments, f"run.dir={tmp_path / 'run'}"]) == 0
        return json.loads(capsys.readouterr().out)

    for found in (plan(*toy), plan(*toy, f"data.dir={tmp_path / 'unprepared'}")):
        assert found["parameters"] == sum(w.numel() for w in load_file(runs / "whole/model/model.safetensors").values())
        assert found["steps_in_epoch"] == pytest.approx(6 / metrics(runs / "whole", "train/epoch")[-1], rel=0.1)
    memory = list(plan("experiment=wmt14_en_de_big", "--ranks", "16")["memory"].values())
    assert memory == sorted(set(memory), reverse=True)
    for shards in ([], [f"data.dir={tmp_path / 'unprepared'}"]):
        assert main(["plan", "--device", "v100", *toy, *shards, "model.ffn_width=100000000"]) == 0
        assert "chosen, does not fit" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
