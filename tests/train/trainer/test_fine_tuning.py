"""Runs that start from a published model: new languages, trimming, freezing, LoRA, and the exports of the result."""

import json

import published
import pytest
import torch
from jobs import train_many
from published import KINDS, PAIRS, card_code
from support import metrics, same_weights, write_pairs
from texts import jsonl, run

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.train import Translator
from polyhead.train.auto.resolve import resolve_auto
from polyhead.train.auto.rules import Hardware
from polyhead.train.storage.model_folder import StoredModel, load_tensors

# The new language is German with a letter that no tiny tokenizer has.
NEW = [(source, target.replace("e", "ë")) for source, target in PAIRS if len(target) < 36][:6]
QUIET = ["wandb.mode=disabled", "log.every_steps=1", "eval.every_steps=0", "decode.beam=1", "decode.max_length=30"]
SHORT = ["experiment=plain", "data.pack_tokens=64", "train.batch_tokens=200", "optim.lr=1e-2", "optim.warmup_steps=2"]
SHORT += [*QUIET, "model.dropout=0", "train.max_steps=4", "optim.eps=1e-5"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    for name in KINDS:
        published.save(name, folder / name)
    for name, pairs in {"train": PAIRS[:40], "valid": PAIRS[40:44], "general": PAIRS[44:47]}.items():
        write_pairs(folder / name, pairs)
    write_pairs(folder / "new", NEW, ("en", "bzd"))
    return folder


def settings(root, name, run_name, *more):
    data = [f"data.train={root / 'train'}", f"data.valid={root / 'valid'}", f"data.cache_dir={root / 'cache'}"]
    return [*SHORT, *data, f"train.init_from={root / name}", f"run.dir={root / run_name}", *more]


def changed(folder):
    before, after = (load_tensors(folder / name / "model.safetensors") for name in ("initial", "model"))
    assert before.keys() == after.keys()
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.slow
def test_every_zero_stage_on_two_ranks_takes_the_steps_of_one_rank(root):
    cases = {name: [] for name in ("flan", "nllb", "mbart", "marian")}
    cases["t5"] = ["train.lora_rank=2", "train.activation_checkpointing=true"]
    cases["mt5"] = ["train.freeze=[embeddings,encoder.0]", "train.activation_checkpointing=true"]
    off = ["eval.at_start=false", "decode.max_length=2"]
    train_many(1, [settings(root, name, f"one-{name}", *off, *more[:1]) for name, more in cases.items()])
    staged = [(name, stage) for name in cases for stage in range(4)]
    train_many(2, [settings(root, name, f"{name}-{s}", f"zero.stage={s}", *off, *cases[name]) for name, s in staged])
    for name, stage in staged:
        for key in ("train/loss", "train/grad_norm"):
            expected = metrics(root / f"one-{name}", key)
            assert len(expected) == 4 and metrics(root / f"{name}-{stage}", key) == pytest.approx(expected, rel=2e-3)


@pytest.mark.slow
def test_only_what_is_trained_changes_and_lora_resumes_exactly(root):
    lora, frozen = (
        ["train.lora_rank=2", "model.dropout=0.1"],
        ["train.freeze=[embeddings,encoder,decoder.*.feed_forward]"],
    )
    runs = {"lora": lora, "halves": [*lora, "train.max_steps=2"], "frozen": frozen}
    train_many(1, [settings(root, "t5", name, "data.extend_vocabulary=false", *more) for name, more in runs.items()])
    train_many(1, [settings(root, "t5", "halves", "data.extend_vocabulary=false", *lora)])
    assert same_weights(root / "lora/model", root / "halves/model")

    weights = load_tensors(root / "lora/model/model.safetensors")
    initial = load_tensors(root / "lora/initial/model.safetensors")
    assert changed(root / "lora") == {name for name in weights if "attention." in name}
    assert {int(torch.linalg.matrix_rank(weights[n] - initial[n], atol=1e-5)) for n in changed(root / "lora")} == {2}
    assert changed(root / "frozen") == {n for n in weights if n.startswith("decoder") and "feed_forward" not in n}
    assert metrics(root / "halves", "step").count(0) == 1


@pytest.mark.slow
def test_the_initial_model_is_scored_first_and_a_general_set_throughout(root, capsys):
    train_many(1, [settings(root, "nllb", "watched", f"data.general={root / 'general'}", "eval.every_steps=2")])
    rows, results = metrics(root / "watched"), json.loads((root / "watched/results.json").read_text())
    assert [row["step"] for row in rows if "general/loss" in row] == [0, 2, 4]
    for split, pairs in (("valid", PAIRS[40:44]), ("general", PAIRS[44:47])):
        expected = (-published.log_probabilities("nllb", root / "nllb", pairs).mean()).exp().item()
        assert (
            rows[0][f"{split}/perplexity"]
            == results["initial"][split]["perplexity"]
            == pytest.approx(expected, rel=1e-4)
        )
    assert results["general"]["loss"] == pytest.approx(rows[-1]["general/loss"])
    run(capsys, "report", root / "watched", "-o", root / "watched.html")
    assert "General before: BLEU" in (root / "watched.html").read_text()


@pytest.fixture(scope="module")
def learnt(root):
    """Each kind of model, trimmed, and trained until it knows the six sentences of a new language by heart."""
    new = [f"data.train={root / 'new'}", f"data.valid={root / 'new'}", "data.clean=false", "data.target_lang=bzd"]
    new += ["data.trim_vocabulary=true", "train.max_steps=130", "optim.lr=2e-2", "optim.schedule=linear"]
    new += [
        "train.label_smoothing=0",
        "optim.clip_norm=1",
        "log.every_steps=0",
        "eval.at_start=false",
        "decode.max_length=60",
    ]
    train_many(1, [settings(root, name, f"learnt-{name}", *new) for name in KINDS])
    return root


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_new_language_is_learnt_and_both_exports_translate_it(name, learnt, tmp_path):
    folder, (sources, targets) = learnt / f"learnt-{name}", map(list, zip(*NEW, strict=True))
    before, after = (StoredModel.load(folder / part).vocabulary for part in ("initial", "model"))
    assert len(after) < len(before) and "ë" in set(after.pieces()) - set(before.pieces())
    outputs = Translator.load(folder).translate(sources)
    # Only these are compared with the exports', as each library cuts off an endless output by its own count.
    right = {
        source: target for source, target, output in zip(sources, targets, outputs, strict=True) if output == target
    }
    assert len(right) >= 4
    for kind in ("huggingface", "ctranslate2"):
        assert main(["export", str(folder), "--format", kind, "-o", str(tmp_path / kind)]) == 0
        assert card_code(tmp_path / kind)([*right]) == [*right.values()]


@pytest.mark.slow
def test_a_new_code_starts_as_its_related_language_and_the_other_rows_as_they_were(root):
    new = [f"data.train={root / 'new'}", "data.valid=null", "data.target_lang=bzd", "data.related={bzd:es}"]
    train_many(1, [settings(root, "nllb", "related", *new, "train.freeze=[embeddings]", "data.trim_vocabulary=true")])
    before, after = (StoredModel.load(root / "related" / part) for part in ("initial", "model"))
    old, rows = (dict(zip(one.vocabulary.pieces(), one.model.embedding, strict=True)) for one in (before, after))
    origins = {"bzd_Zzzz": "spa_Latn"}
    assert all(torch.equal(row, old[origins.get(piece, piece)]) for piece, row in rows.items() if piece != "ë")
    assert min((rows["ë"] - row).norm() for row in old.values()) > 0.3 * torch.stack([*old.values()]).std(0).norm()
    assert Translator.load(root / "related").directions == [("eng_Latn", "bzd"), ("bzd", "eng_Latn")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flan", "mbart", "m2m"])
def test_the_other_text_tasks_start_from_them(name, root, capsys):
    common = [f"train.init_from={root / name}", f"data.cache_dir={root / 'cache'}", *QUIET, "train.max_steps=2"]
    common += ["data.pack_tokens=64", "train.batch_tokens=128", "decode.max_length=4"]
    said = [source for source, _ in PAIRS[:60]]
    records = [{"text": text, "summary": text[:12], "turns": [text, said[n - 1]]} for n, text in enumerate(said)]
    common.append(f"data.train={jsonl(root / f'{name}.jsonl', records)}")
    tasks = {"summarization": "summarize", "grammar_correction": "correct", "dialogue": "translate"}
    train_many(1, [[f"experiment={task}", *common, f"run.dir={root / name}-{task}"] for task in tasks])
    for task, command in tasks.items():
        assert len(run(capsys, command, f"{root / name}-{task}", stdin=said[0])) == 1
        stored = StoredModel.load(f"{root / name}-{task}", None)
        (direction,) = stored.metadata.directions.listed
        assert (bool(direction.tag), direction.source) == (name == "flan", "en")


def test_auto_fine_tunes_a_published_model_with_adam_and_its_own_search(root):
    def chosen(name, *more):
        given = ["experiment=auto", f"data.train={root / 'train'}", f"train.init_from={root / name}", *more]
        config = load_config([*given, f"data.cache_dir={root / 'cache'}", f"run.dir={root / 'none'}"])
        return resolve_auto(config, Hardware("", 1e11, 0))

    nllb, t5, lora = chosen("nllb"), chosen("t5"), chosen("nllb", "train.lora_rank=4")
    assert (nllb.optim.kind, nllb.train.augmentation, nllb.decode.penalty) == ("adam", 0, "fairseq")
    assert [c.optim.lr for c in (nllb, t5, lora)] == pytest.approx([8e-4, 3.2e-3, 3.2e-3])  # 1e-4 * (1024 / 16) ** 0.5
    assert chosen("nllb", "decode.alpha=0.3", "optim=muon").optim.kind == "muon"


def test_plan_counts_only_what_is_trained(root, capsys):
    def plan(*more):
        return json.loads(run(capsys, "plan", "--device=t4", "--json", *settings(root, "t5", "none", *more))[0])

    whole, lora = plan("data.extend_vocabulary=false"), plan("data.extend_vocabulary=false", "train.lora_rank=2")
    self_attention, cross_attention = 2 * (16 + 48) + 2 * (16 + 16), 2 * 2 * (16 + 16) + 2 * (16 + 32)
    assert lora["trained_parameters"] == 4 * self_attention + 2 * cross_attention
    assert lora["parameters"] == whole["parameters"] == whole["trained_parameters"]
    assert (
        lora["memory"]["1"] < whole["memory"]["1"]
        and plan("data.trim_vocabulary=true")["parameters"] < whole["parameters"]
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["train.freeze=[encoders]"], "names encoders, which the model lacks. It has embeddings, encoder, decoder"),
        (["train.freeze=[embeddings,encoder,decoder]"], "leaves nothing to train"),
        (["data.related={bzd:tlh}"], "data.related names tlh, for which the model has no code"),
        (["train.init_from=null", "train.lora_rank=2"], "so set train.init_from"),
        (["train.init_from=null", "data.trim_vocabulary=true"], "needs a vocabulary to trim"),
    ],
)
def test_a_mistake_is_refused(more, message, root, capsys):
    assert main(["plan", "--device=t4", *settings(root, "nllb", "none", *more)]) == 2
    assert message in capsys.readouterr().err


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(root, monkeypatch):
    monkeypatch.chdir(root)
    with pytest.raises(InputError, match="there is no folder nllb/mine"):
        load_config(["experiment=plain", "train.init_from=nllb/mine"])
