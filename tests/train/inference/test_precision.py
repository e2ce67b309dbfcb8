"""Every task's evaluation and every command in bf16 and fp16, against fp32."""

import logging
import re
from copy import deepcopy
from importlib import import_module
from types import SimpleNamespace

import learner
import numpy as np
import pytest
import torch
from learner import REFERENCES, SOURCES
from texts import run

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.train import Translator
from polyhead.train.inference.precision import placed
from polyhead.train.kernels import PORTABLE
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel, save_model
from polyhead.train.task_config import task_names
from polyhead.train.tasks.evaluation import Trial

ONE_RANK = SimpleNamespace(
    rank=0,
    size=1,
    device=torch.device("cpu"),
    on_all_ranks=lambda work: work(),
    on_rank_zero=lambda work: work(),
    all_gather=lambda values: np.array([values]),
    all_gather_object=lambda value: [value],
)
SIZES = ["model.width=16", "model.ffn_width=16", "model.heads=2", "decode.max_length=5", "variant=none"]


@pytest.fixture(scope="module")
def toy_of(tmp_path_factory):
    """Gives a task's folder, its `Task`, an untrained model whose weights fp16 holds exactly, and a `Trial`."""
    made = {}

    def make(name):
        folder = tmp_path_factory.mktemp(name)
        own = [*SIZES, *import_module(f"contract.{name}").overrides(folder), f"data.dir={folder / 'shards'}"]
        assert main(["prepare", *own]) == 0
        config, data = load_config(own), Dataset(folder / "shards")
        layers = {key: min(1, getattr(config.model, key)) for key in ("encoder_layers", "decoder_layers")}
        metadata = ModelMetadata(
            task=name,
            options=config.task.model_dump(mode="json", exclude={"name"}),
            facts=data.manifest.facts,
            model=config.model.model_copy(update=layers),
            vocab_size=len(data.vocabulary),
            source_lang=data.languages[0],
            target_lang=data.languages[1],
            decode=config.decode,
        )
        torch.manual_seed(0)
        task = metadata.make_task(data.vocabulary)
        model = task.build(PORTABLE, recompute=False).half().float().requires_grad_(False).eval()
        return folder, task, model, Trial(metadata, data, "valid", ONE_RANK, 2, 0.1)

    return lambda name: made.get(name) or made.setdefault(name, make(name))


@pytest.fixture
def warnings(monkeypatch):
    seen = []
    monkeypatch.setattr(logging.getLogger("polyhead.train.inference.precision"), "warning", seen.append)
    return seen


def overflowing(model):
    """A copy with weights that fp16 holds, and with feed-forward activations that it does not."""
    model = deepcopy(model)
    for name, weight in model.named_parameters():
        if name.endswith(".w1"):
            weight.data = weight.sign() * 2.0**15
    return model


def stored(folder, toy, model):
    folder.mkdir()
    save_model(folder, toy[3].metadata, model.state_dict(), toy[3].data.vocabulary)
    return folder


@pytest.mark.parametrize("name", task_names())
@pytest.mark.slow
def test_a_tasks_evaluation_follows_fp32_and_survives_an_overflow(toy_of, warnings, name):
    _, task, model, trial = toy_of(name)
    exact = task.evaluate(model, trial).scores
    for dtype, tolerance in ((torch.bfloat16, 1e-2), (torch.float16, 1e-3)):
        scores = task.evaluate(deepcopy(model).to(dtype), trial).scores
        assert scores.keys() == exact.keys() and exact["loss"] != scores["loss"]
        assert scores["loss"] == pytest.approx(exact["loss"], rel=tolerance)
    assert not warnings

    large = overflowing(model)
    expected, found = task.evaluate(large, trial), task.evaluate(large.half(), trial)
    assert (found.scores, found.rows, found.outputs) == (expected.scores, expected.rows, expected.outputs)
    assert "overflows fp16" in warnings[0] and len(warnings) <= 3


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("translation", "translate MODEL --nbest 2"),
        ("translation", "translate MODEL --top-k 3"),
        ("translation", "attention MODEL --text cat --target Katze -o -"),
        ("summarization", "summarize MODEL"),
        ("grammar_correction", "correct MODEL --margin=-99"),
        ("dialogue", "chat MODEL --beam 1"),
        ("gpt", "generate MODEL --prompt The --max-tokens 5 --seed 1"),
        ("transformer_xl", "generate MODEL --prompt The --max-tokens 5 --seed 1"),
        ("gpt", "perplexity MODEL TEXT --json"),
        ("masked_lm", "fill MODEL --text a[MASK]"),
        ("text_classification", "classify MODEL"),
    ],
)
def test_a_command_computes_in_fp16_and_gives_the_result_of_fp32_where_that_overflows(
    toy_of, tmp_path, capsys, warnings, name, command
):
    (tmp_path / "text").write_text(SOURCES[0])
    places = {"MODEL": stored(tmp_path / "m", toy_of(name), overflowing(toy_of(name)[2])), "TEXT": tmp_path / "text"}
    arguments = [places.get(word, word) for word in command.split()]
    expected = run(capsys, *arguments, stdin="A dog runs.\n")
    assert any(expected) and not warnings
    assert run(capsys, *arguments, "--precision", "fp16", stdin="A dog runs.\n") == expected and len(warnings) == 1


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.3), ("fp16", 0.04)])
def test_a_trained_model_translates_and_scores_nearly_as_in_fp32(tmp_path, precision, tolerance):
    exact, rounded = (Translator.load(learner.learnt(tmp_path / p), precision=p) for p in ("fp32", precision))
    for beam in (1, 4):
        expected, found = (translator.translate(SOURCES[:16], beam=beam) for translator in (exact, rounded))
        assert sum(a == b for a, b in zip(expected, found, strict=True)) >= 14
    expected, found = (translator.score(SOURCES[:16], REFERENCES[:16]) for translator in (exact, rounded))
    assert expected != found == pytest.approx(expected, abs=tolerance)


def test_the_score_of_a_long_output_is_summed_in_more_than_16_bits(tmp_path):
    folder, options = learner.untrained(tmp_path), {"prefixes": ["Hund " * 300], "max_length": 300, "beam": 2}
    exact, rounded = (
        Translator.load(folder, precision=p).nbest(["A cat."], 1, **options)[0][0] for p in ("fp32", "bf16")
    )
    assert exact.log_probability < -1000 and rounded.log_probability == pytest.approx(exact.log_probability, rel=0.01)


def test_a_precision_that_cannot_work_is_refused(tmp_path, monkeypatch):
    model = StoredModel.load(folder := learner.untrained(tmp_path / "a")).model
    with pytest.raises(InputError, match="no precision int4. The choices are fp32, bf16, fp16"):
        Translator.load(folder, precision="int4")
    with pytest.raises(InputError, match="Add --engine ctranslate2"):
        Translator.load(folder, precision="int8")
    model.embedding[5, 0] = 70_000
    with pytest.raises(InputError, match="embedding holds numbers too large for fp16"):
        Translator.load(learner.save(tmp_path / "b", model), precision="fp16")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    with pytest.raises(InputError, match="this GPU has no bf16"):
        placed(model, torch.device("cuda"), "bf16")


def test_the_commands_of_other_models_name_what_they_cannot_read(toy_of, tmp_path, capsys, monkeypatch):
    gpt, xl, bert, classifier = (
        str(stored(tmp_path / name, toy_of(name), toy_of(name)[2]))
        for name in ("gpt", "transformer_xl", "masked_lm", "text_classification")
    )
    monkeypatch.setattr("polyhead.launch.commands.perplexity.LONGEST_MEMORY", 50)
    monkeypatch.setattr("polyhead.train.inference.classify.LONGEST_LINE", 50)
    for arguments, status, message in (
        (["generate", gpt, "--prompt", "a cat " * 600, "--max-tokens", "1"], 0, r"reads only its last \d+"),
        (["perplexity", xl, str(toy_of("gpt")[0] / "text.txt"), "--memory", "51"], 2, "--memory can be at most 50"),
        (["fill", bert, "--text", "[MASK]" * 200_000], 2, "over 1,000,000 characters"),
        (["fill", bert, "--text", "[MASK]" * 9000], 2, r"has 9,002 tokens, and the model takes \d+"),
        (["classify", classifier, "--text", " " * 50 + "cat", "--top", "2"], 0, "read only up to their first 50"),
    ):
        assert main(arguments) == status
        assert re.search(message, capsys.readouterr().err)
