"""`polyhead prune`: the gates, the cut, the heads' roles, and the command."""

import json

import learner
import numpy as np
import pytest
import torch
from jobs import started, train_many

from polyhead.data_pipeline.examples import Examples
from polyhead.launch.cli import main
from polyhead.launch.multirun.pruning import PruningRuns
from polyhead.train import Translator
from polyhead.train.kernels import PORTABLE
from polyhead.train.models.cost import Cost
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn.config import ModelConfig
from polyhead.train.pruning import gates, surgery
from polyhead.train.pruning.roles import roles
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.tasks.pruning import Pruning
from polyhead.train.tasks.pruning_config import Config

SIZES = {"encoder_layers": 2, "decoder_layers": 2, "width": 16, "ffn_width": 16, "heads": 4, "value_width": 3}
PAIR = [[5, 6, 7, 8, 2], [9, 2]], [[7, 7, 2], [4, 5, 6, 2]]


def gated(variants=(), **options):
    torch.manual_seed(0)
    config = ModelConfig(**SIZES, variants=dict(variants))
    task = Pruning(config, 20, Config(name="pruning", gate_speed=1, **options))
    model = task.build(PORTABLE, recompute=False).double()
    for name, parameter in model.named_parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * (name != "gate_shifts")
    return task, model


def test_a_gate_is_open_as_often_as_the_penalty_says():
    log_alpha, uniform = torch.tensor([-3.0, -0.5, 0.0, 2.0]), (torch.arange(10_000)[:, None] + 0.5) / 10_000
    drawn = gates.gate(log_alpha, uniform)
    assert (drawn > 0).float().mean(0).tolist() == pytest.approx(gates.chance_open(log_alpha).tolist(), abs=1e-3)
    assert drawn.amin(0).tolist() == [0] * 4 and drawn.amax(0).tolist() == [1] * 4


def test_new_gates_change_nothing_and_training_charges_for_the_excess():
    task, model = gated(penalty=0.5)
    plain = Seq2Seq(model.config, 20).double()
    plain.load_state_dict(model.state_dict(), strict=False)
    batch = task.collate(Examples.of(source=PAIR[0], target=PAIR[1]))
    expected, excess = plain(batch, 0.1)[0].item(), 8 * gates.chance_open(torch.tensor(3.0)).item() - 4
    assert model(batch, 0.1)[0].item() == pytest.approx(expected + 0.5 * 7 * (excess - 0.5))
    assert model.eval()(batch, 0.1)[0].item() == expected


def test_the_gates_part_and_those_of_useless_heads_close(tmp_path):
    stored = StoredModel.load(learner.learnt(tmp_path))
    task = Pruning(stored.metadata.model, len(stored.vocabulary), Config(name="pruning", attention=["cross"]))
    model, encode = task.build(PORTABLE, recompute=False).requires_grad_(False), stored.vocabulary.encode
    model.load_state_dict(stored.model.state_dict(), strict=False)
    model.decoder[0].cross_attention.output.weight[:, 12:36] = 0
    pairs = Examples.of(source=encode(learner.SOURCES[:16]), target=encode(learner.REFERENCES[:16]))
    optimizer = torch.optim.Adam([model.gate_shifts.requires_grad_()], 3e-3, (0.9, 0.98))
    for step in range(60):
        batch = task.collate(task.draw(pairs, np.random.default_rng(step)))
        optimizer.zero_grad()
        (model(batch, 0.1)[0] / batch.count).backward()
        optimizer.step()
    assert gates.gate(model.log_alpha).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "variants",
    [{}, {"additive": {}}, {"relative_positions": {}}, {"universal": {}}, {"average_attention": {}}]
    + [{"pruned": {"encoder": [0, 4], "cross": [2, 2]}}],
    ids=lambda variants: "".join(variants) or "plain",
)
def test_the_cut_model_is_the_gated_one_with_its_heads_closed(variants):
    kinds = ["encoder", "cross"] + ["decoder"] * ("average_attention" not in variants)
    model = gated(variants, attention=kinds)[1].eval().requires_grad_(False)
    for kind, (own, count) in model.wanted().items():
        chosen = own[:count] if kind == "cross" else own[1::2]  # which leaves a layer with no head
        model.gate_shifts[own] = -20
        model.gate_shifts[chosen] = -4 * torch.rand(count, dtype=torch.float64)  # some only half open
    config, weights = surgery.cut(model)
    smaller = Seq2Seq(config, 20).double().eval()
    smaller.load_state_dict(weights)
    torch.testing.assert_close(smaller.forced(*PAIR), model.forced(*PAIR), atol=1e-12, rtol=0)
    if not variants:
        assert dict(config.variants["pruned"]) == {"encoder": (2, 2), "decoder": (2, 2), "cross": (4, 0)}
        of_a_head = (16 + 1) * (4 + 4 + 3) + 16 * 3
        assert Cost(model.config, 20).parameters - Cost(config, 20).parameters == 12 * of_a_head


def test_roles_are_read_from_where_the_largest_weights_lie(monkeypatch):
    model, source = Seq2Seq(ModelConfig(**SIZES | {"encoder_layers": 1, "heads": 2}), 20), [*range(4, 14), 2]
    before, rare, idle = torch.eye(11).roll(-1, 1), torch.zeros(11, 11), torch.zeros(3, 11)
    rare[:, 3], rare[:, 10], idle[:, 0], idle[:, 10] = 0.3, 0.7, 0.1, 0.9
    weights = {"encoder": [torch.stack([before, rare])], "cross": [torch.stack([idle, idle])] * 2}
    monkeypatch.setattr(model, "attention", lambda *_: weights)
    counts = torch.arange(20, 0, -1).index_fill(0, torch.tensor([source[3], 2]), 0)
    found = roles(model, [(source, [5, 6, 2])], counts, 1)
    first, second = found["encoder.0.self_attention"]
    assert (first.name, first.confidence, first.at_offset) == ("positional (-1)", pytest.approx(0.9), 1)
    assert (second.name, second.confidence, second.at_rare) == ("rare words", pytest.approx(0.3), 1)
    assert [(role.name, role.offset, role.at_rare) for role in found["decoder.1.cross_attention"]] == [
        ("", None, 0)
    ] * 2


@pytest.fixture(scope="module")
def run(toy, tmp_path_factory):
    """Its shards lie in it, and it has been moved since."""
    folder = tmp_path_factory.mktemp("prune")
    own = [entry for entry in toy if not entry.startswith("data.dir=")]
    train_many(1, [[*own, f"run.dir={folder / 'old'}", "model.encoder_layers=2", "train.max_steps=2", "optim=muon"]])
    return (folder / "old").rename(folder / "it's, moved")


@pytest.mark.slow
def test_the_pruned_model_is_smaller_translates_and_trains_on(run, toy, tmp_path):
    out = tmp_path / "pruned"
    with started([["prune", str(run), "-o", str(out), "train.max_steps=3", "zero.stage=3"]] * 2) as job:
        done = job.finish()
    assert done.statuses == [0, 0], done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["pruned"] and "heads: 12 to 10" in done.stdout
    report, model = json.loads((out / "heads.json").read_text()), StoredModel.load(out).model
    kept = [sum(h["kept"] for h in report["heads"] if (h["attention"], h["layer"]) == ("encoder", n)) for n in (1, 2)]
    assert tuple(kept) == model.config.variants["pruned"].encoder and sum(kept) == 2
    assert all(0 < head["confidence"] <= 1 for head in report["heads"])
    assert all(h["chance_open"] < 0.9 for h in report["heads"] if not h["kept"])  # the penalty has begun to close them
    assert report["before"]["valid_bleu"] == json.loads((run / "results.json").read_text())["valid"]["bleu"]
    sizes = [(folder / "model.safetensors").stat().st_size for folder in (run / "model", out)]
    assert sizes[0] - sizes[1] > 0.95 * 4 * (report["before"]["parameters"] - report["after"]["parameters"]) > 0
    assert len(Translator.load(out).translate(["A dog.", "A cat."], max_length=3)) == 2
    own = [entry for entry in toy if not entry.startswith("model.")]
    train_many(1, [[*own, f"train.init_from={out}", f"run.dir={tmp_path / 'on'}", "train.max_steps=1"]])
    assert StoredModel.load(tmp_path / "on").metadata.model.variants == model.config.variants


@pytest.mark.slow
def test_the_phases_follow_the_models_own_recipe(run, toy, tmp_path):
    config = PruningRuns.of(run / "checkpoints" / "step-2", tmp_path, {}, ["task.penalty=2", "run.seed=7"]).gating
    assert (config.optim.kind, config.optim.lr, config.train.batch_tokens) == ("muon", pytest.approx(6e-4), 300)
    assert (config.data.dir, config.task.penalty, config.run.seed) == (str(run / "data"), 2, 7)
    alone = PruningRuns.of(
        learner.untrained(tmp_path / "m"), tmp_path, {}, [e for e in toy if "data.train" in e]
    ).gating
    assert (alone.optim.kind, alone.model.width, alone.data.dir) == ("adam", 48, str(tmp_path / "data"))


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, [], "lies in no run that names its data. Add data.train="),
        ({}, ["--keep", "1"], "--keep 1.0 is impossible"),
        ({}, ["--attention", "all"], "--attention all is impossible"),
        ({}, ["run.dir=x"], "sets run.dir itself"),
        ({}, ["--work", "."], "holds other files"),
        ({"variants": {"grouped_query": {}}}, ["data.train=generated"], "with the variant grouped_query"),
        ({"variants": {"weighted": {}}}, ["data.train=generated"], "with the variant weighted"),
    ],
)
def test_what_cannot_be_pruned_is_refused_before_training(tmp_path, capsys, monkeypatch, changes, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["prune", str(learner.untrained(tmp_path / "model", **changes)), "-o", "out", *arguments]) == 2
    assert message in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("variants", "remedy"),
    [
        ({"pruned": {"encoder": [1], "decoder": [2], "cross": [2]}}, "as it was before pruning"),
        ({"grouped_query": {}}, "trained with variant=none"),
    ],
)
def test_an_export_that_is_refused_names_the_remedy_that_fits(tmp_path, capsys, variants, remedy):
    model = learner.untrained(tmp_path / "model", encoder_layers=1, decoder_layers=1, variants=variants)
    assert main(["export", str(model), "--format", "ctranslate2", "-o", str(tmp_path / "out")]) == 2
    assert remedy in capsys.readouterr().err
