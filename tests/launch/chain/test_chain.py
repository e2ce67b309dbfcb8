"""Back-translation and distillation as one command."""

import json
import re

import chains
import learner
import pytest
import torch
from jobs import train
from support import metrics, same_weights, snapshot, wandb_records
from texts import run

from polyhead.data_pipeline.prepare.size import CorpusSize
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.chain.stages import Chain
from polyhead.launch.chain.synthetic import judged
from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.launch.multirun.sweep import SweepRun
from polyhead.train import Translator
from polyhead.train.auto.rules import Choices
from polyhead.train.config import flatten
from polyhead.train.inference.lines import Answer, Line, Translation
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig

ENGLISH = "".join(source + "\n" for source, _ in generate()["train"][:60])


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return learner.learnt(tmp_path_factory.mktemp("teacher"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "data.monolingual.target: "),
        (b"\n \n", "holds no text"),
        (ENGLISH.encode(), "does not read as de"),
        (b'{"text": "Der Hund bellt."}\n' * 9, "is not plain text"),
        (b"The dog barks.\tDer Hund bellt.\n" * 9, "is not plain text"),
        (b"\x1f\x8b\x08\x00damaged", "mono.de"),
    ],
)
def test_bad_monolingual_text_is_refused_before_anything_is_written(tmp_path, capsys, content, message):
    settings = [*chains.settings(tmp_path), f"run.dir={tmp_path / 'run'}"]
    (tmp_path / "mono.de").unlink() if content is None else (tmp_path / "mono.de").write_bytes(content)
    for command in (["plan"], ["submit", "--dry-run", "slurm=cpu"]):
        assert main([*command, *settings]) == 2 and message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_settings_that_make_no_chain_are_refused(tmp_path, capsys, teacher):
    settings = [*chains.settings(tmp_path), f"run.dir={tmp_path / 'run'}"]
    for extra, message in {
        "data.monolingual.source=x": "is for a teacher",
        "data.directions=[en-de,de-en]": "in one direction",
        f"data.monolingual.backward_model={teacher}": "en-de",
        "data.mixture=[{weights:[1,1,1]}]": "3 weights for 2",
        "data.mixture=[{weights:[0,0]}]": "no weight above 0",
        "data.mixture=[{until:0.5}]": "needs an `until`",
    }.items():
        assert main(["plan", *settings, extra]) == 2
        assert message in capsys.readouterr().err


def test_the_backward_run_is_reversed_and_takes_its_share_of_the_minutes(tmp_path):
    backward, final = Chain.of(SweepRun.of([*chains.settings(tmp_path), "train.max_minutes=8"])).runs.values()
    assert list(backward.data.opened("train")[0]) == [(de, en) for en, de in generate()["train"][:400]]
    assert (backward.train.max_minutes, final.train.max_minutes) == (2, 6)
    assert [final.data.in_phase(phase, [5, 7]) for phase in final.data.mixture] == [[5, 7], [5, 0]]


@pytest.mark.parametrize(
    ("source", "text", "warning", "failure"),
    [
        ("A dog runs.", "Ein Hund rennt.", "", None),
        ("A dog runs.", "Ein Hund und Hund und Hund und Hund und Hund.", "", "repetitive"),
        ("No, no, no, no, no!", "Nein, nein, nein, nein, nein, nein!", "", None),
        ("A million, in digits.", "1000000000", "", None),
        ("A dog runs.", "Ein", "has a translation that was cut off at the length bound", "cut off"),
        ("A dog runs.", "", "", "empty"),
    ],
)
def test_failures_are_told_from_translations(source, text, warning, failure):
    assert judged(Answer(Line(1, source), [Translation(text, 0, 0)], [warning])) == (text, failure)


@pytest.mark.parametrize("weights", [1_700_000, 3_400_000, 60_000_000, 213_000_000])
def test_a_student_has_a_shallow_decoder_and_at_most_a_third_of_the_weights(weights):
    config = load_config(["experiment=student"])
    corpus = CorpusSize(pairs=4_000_000, source_tokens=10**8, target_tokens=10**8, alphabet=100)
    values = Choices(flatten(config.model_dump()), frozenset(config.chosen), corpus, None, weights).values
    shape = {key[6:]: value for key, value in values.items() if key.startswith("model.")}
    with torch.device("meta"):
        model = Seq2Seq(ModelConfig(**config.model.model_dump() | shape), values["data.vocab_size"])
    assert weights / 6 < sum(weight.numel() for weight in model.parameters()) <= weights / 3
    assert shape["decoder_layers"] <= 2 < shape["encoder_layers"]


def test_plan_times_each_stage(tmp_path, capsys, teacher):
    settings = [*chains.settings(tmp_path), f"run.dir={tmp_path / 'run'}", f"train.teacher={teacher}"]
    plan = json.loads(run(capsys, "plan", "--json", "--device=h100", *settings)[0])
    assert list(plan["stage_seconds"]) == ["backward", "back-translated", "distilled", "train", "export"]
    assert plan["stage_seconds"]["train"] == plan["steps"] * plan["step_seconds"]
    assert min(plan["stage_seconds"].values()) > 0 and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_chain_that_is_stopped_at_each_stage_ends_as_an_unbroken_one(tmp_path, capsys):
    settings, whole, broken = chains.settings(tmp_path), tmp_path / "whole", tmp_path / "broken"
    assert (done := train(1, *settings, f"run.dir={whole}", "wandb.mode=offline")).statuses == [0]
    weak = json.loads((whole / "backward/results.json").read_text())["valid"]["bleu"]
    assert f"the backward model scores only {weak:.1f} BLEU" in done.stderr
    pairs = [(whole / f"back-translated/pairs.{side}").read_text().splitlines() for side in ("en", "de")]
    sampled = Translator.load(whole / "backward").translate(chains.GERMAN, top_k=10, temperature=0.7)
    assert pairs[0] and set(zip(*pairs, strict=True)) <= set(zip(sampled, chains.GERMAN, strict=True))
    sources = [json.loads(line)["source"] for line in run(capsys, "inspect", whole, "--pairs=train")]
    assert any(source.startswith("<bt> ") for source in sources)
    records = (record for file in whole.glob("**/*.wandb") for record in wandb_records(file))
    found = {(r.run.display_name, r.run.run_group) for r in records if r.HasField("run")}
    assert found == {("whole", "whole"), ("whole/backward", "whole")}

    broken.mkdir()
    for stage in ("backward", "back-translated", "train"):
        (broken / "STOP").touch()
        stopped = train(1, *settings, f"run.dir={broken}")
        assert stopped.statuses == [75] and re.findall(r"stage . of 3: (.*)", stopped.stderr)[-1] == stage, (
            stopped.stderr
        )
        if stage != "train":
            assert train(1, *settings, f"run.dir={broken}", f"--stage={stage}").statuses == [0]
    first = train(1, *settings, f"run.dir={broken}", "checkpoint.every_steps=13")
    assert "from step 40 the corpora have the shares 100%, 0%" in first.stderr
    assert same_weights(whole / "model", broken / "model")
    for path in [broken / "results.json", *(broken / "model").iterdir(), *broken.glob("checkpoints/step-40/*")]:
        path.unlink()
    assert "from step 39" in train(1, *settings, f"run.dir={broken}").stderr  # where the last phase begins
    assert same_weights(whole / "model", broken / "model")

    before = {name: snapshot(whole / name) for name in ("backward", "back-translated", "data")}
    assert train(2, *settings, f"run.dir={whole}", "train.max_steps=44").statuses == [0, 0]
    assert before == {name: snapshot(whole / name) for name in before} and metrics(whole, "step")[-1] == 44
    (tmp_path / "mono.de").write_text("Ein anderer Satz.\n")
    refused = train(1, *settings, f"run.dir={whole}")
    assert refused.statuses == [2] and "was translated with other text" in refused.stderr


@pytest.mark.slow
def test_an_ensemble_is_distilled_on_two_ranks(tmp_path, capsys, teacher):
    (tmp_path / "mono.en").write_text(ENGLISH)
    settings = [one for one in chains.settings(tmp_path) if "monolingual" not in one]
    settings += [f"train.teacher=[{teacher},{teacher}]", f"data.monolingual.source={tmp_path / 'mono.en'}"]
    done = train(2, *settings, f"run.dir={(folder := tmp_path / 'run')}")
    assert done.statuses == [0, 0] and done.stdout.count("Teacher against student") == 1, done.stderr
    sources, targets = ((folder / f"distilled/pairs.{side}").read_text().splitlines() for side in ("en", "de"))
    assert targets[:50] == Translator.load(teacher).translate(sources[:50])
    record = json.loads((folder / "distillation.json").read_text())
    assert [row["engine"] for row in record["rows"]] == ["torch fp32", "torch fp32", "ctranslate2 int8"]
    assert record["rows"][1]["chrf"] == pytest.approx(json.loads((folder / "results.json").read_text())["test"]["chrf"])
    assert "460" in "".join(run(capsys, "inspect", folder / "distilled"))
    before = snapshot(folder)
    assert train(1, *settings, f"run.dir={folder}").stdout == done.stdout and snapshot(folder) == before
