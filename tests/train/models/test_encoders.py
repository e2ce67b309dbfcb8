"""BERT and ViT against `transformers`: imported, trained on, used and exported again."""

import csv
import json
from types import SimpleNamespace

import hf_tokenizers
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from jobs import train_many
from pictures import class_folders, noise
from PIL import Image

from polyhead.data_pipeline.batch import IGNORE
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.kinds.labelled import encode
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.train.exchange.architectures import bert
from polyhead.train.inference.classify import StoredClassifier
from polyhead.train.inference.fill_mask import MaskFiller
from polyhead.train.kernels import PORTABLE
from polyhead.train.models.vit import resized_positions
from polyhead.train.nn.recording import recorded_weights
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.tasks.classification import class_scores
from polyhead.train.tasks.masked_lm import MaskedLm
from polyhead.train.trainer.setup import Setup

CPU = torch.device("cpu")
SENTENCES = [english for english, _ in generate()["valid"]]
PAIR = "The [MASK] sees a small [MASK].", "A goat[MASK]s the dog, [MASK]"
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
SHAPE |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def run(*arguments):
    return main([*map(str, arguments)])


def scrambled(model):
    """A new model's biases are 0 and its norms 1, which would hide a mix-up."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model.eval()


def tiny_bert(folder, kind="BertForPreTraining", **settings):
    (tokenizer := hf_tokenizers.bert()).save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=48, **SHAPE | settings)
    scrambled(getattr(transformers, kind)(config)).save_pretrained(folder)
    return folder


def tiny_vit(folder, kind="ViTForImageClassification", reading=None, **settings):
    reading = reading or {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25], "resample": 3}
    transformers.ViTImageProcessorPil(size={"height": 12, "width": 16}, **reading).save_pretrained(folder)
    config = transformers.ViTConfig(image_size=[12, 16], patch_size=4, num_labels=5, **SHAPE | settings)
    scrambled(getattr(transformers, kind)(config)).save_pretrained(folder)
    return folder


def imported(name, folder):
    assert run("import", name, "-o", folder) == 0
    return folder


def exported(model, folder):
    assert run("export", model, "--format", "huggingface", "-o", folder) == 0
    return folder


def loaded(kind, name):
    model, report = getattr(transformers, kind).from_pretrained(name, output_loading_info=True)
    assert not any(report.values())
    return model.requires_grad_(False)


def check_bert(ours, theirs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(theirs)
    inputs = tokenizer(*PAIR, return_tensors="pt")
    expected = loaded("BertForPreTraining", theirs)(**inputs)
    masks, follows = MaskFiller(ours, CPU).logits(*PAIR)
    wanted = expected.prediction_logits[inputs.input_ids == tokenizer.mask_token_id]
    torch.testing.assert_close(masks, wanted, atol=1e-4, rtol=0)
    torch.testing.assert_close(follows, expected.seq_relationship_logits[0], atol=1e-4, rtol=0)


def check_texts(ours, theirs, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(theirs)
    inputs = tokenizer(*map(list, zip(*rows, strict=True)), padding=True, return_tensors="pt")
    expected = loaded("AutoModelForSequenceClassification", theirs)(**inputs).logits
    torch.testing.assert_close(torch.stack([*StoredClassifier(ours, CPU).texts(rows)]), expected, atol=1e-4, rtol=0)


def check_vit(ours, theirs, folder, mode="RGB"):
    paths = [folder / "a.png", folder / "b.jpg"]
    noise(0).save(paths[0])
    noise(1, 9, 7).resize((350, 260)).save(paths[1])
    processor = transformers.ViTImageProcessorPil.from_pretrained(theirs)
    inputs = processor([Image.open(path).convert(mode) for path in paths], return_tensors="pt")
    expected = loaded("AutoModelForImageClassification", theirs)(**inputs).logits
    logits = torch.stack([*StoredClassifier(ours, CPU).images(paths)])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    theirs = {"hf_bert": tiny_bert(folder / "hf_bert"), "hf_vit": tiny_vit(folder / "hf_vit")}
    ours = {name: imported(folder / f"hf_{name}", folder / name) for name in ("bert", "vit")}
    return SimpleNamespace(**theirs, **ours)


def test_an_imported_bert_gives_the_logits_of_both_heads(tiny):
    check_bert(tiny.bert, tiny.hf_bert)


def test_an_imported_vit_reads_images_as_its_processor_and_gives_its_logits(tiny, tmp_path):
    check_vit(tiny.vit, tiny.hf_vit, tmp_path)
    theirs = tiny_vit(tmp_path / "theirs", reading={"do_normalize": False, "rescale_factor": 0.01}, num_channels=1)
    check_vit(imported(theirs, tmp_path / "ours"), theirs, tmp_path, "L")


@pytest.mark.large
def test_bert_base_gives_the_logits_of_both_heads(tmp_path, capsys):
    check_bert(imported(name := "google-bert/bert-base-uncased", tmp_path / "ours"), name)
    check_bert(tmp_path / "ours", exported(tmp_path / "ours", tmp_path / "back"))
    assert run("fill", tmp_path / "ours", "--text", "Paris is the [MASK] of France.", "--top", 1) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("1\tcapital\t0.99")


@pytest.mark.large
def test_vit_base_gives_its_logits(tmp_path):
    check_vit(imported(name := "google/vit-base-patch16-224", tmp_path / "ours"), name, tmp_path)
    check_vit(tmp_path / "ours", exported(tmp_path / "ours", tmp_path / "back"), tmp_path)


@pytest.mark.parametrize("recompute", [False, True])
def test_berts_loss_and_gradients_are_those_of_transformers(tiny, recompute):
    stored = StoredModel.load(tiny.bert, None)
    task = stored.metadata.make_task(stored.vocabulary)
    tokens = np.random.default_rng(0).integers(5, 50, (4, 20)).tolist()
    drawn = task.draw(Examples.of(tokens=tokens, sentences=[[10, 10]] * 4), np.random.default_rng(1))
    assert set(drawn["follows"].tokens) == {0, 1}
    model, batch = task.build(PORTABLE, recompute=recompute), task.collate(drawn)
    model.load_state_dict(stored.model.state_dict())
    (loss := model(batch, 0.0)[0] / batch.count).backward()

    names = {"input_ids": "tokens", "token_type_ids": "segments", "labels": "labels", "next_sentence_label": "follows"}
    theirs = loaded("BertForPreTraining", tiny.hf_bert).requires_grad_()
    (expected := theirs(**{key: torch.tensor(drawn[name].tolist()) for key, name in names.items()}).loss).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    model.load_state_dict({name: weight.grad for name, weight in model.named_parameters()})
    gradients = bert.write(StoredModel(stored.metadata, model, stored.vocabulary)).weights
    wanted = {name: weight.grad for name, weight in theirs.named_parameters()}
    torch.testing.assert_close(gradients, wanted, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (tiny_bert, "BertForMaskedLM"),
        (tiny_bert, "BertForSequenceClassification"),
        (tiny_bert, "BertModel"),
        (tiny_vit, "ViTModel"),
    ],
)
def test_other_forms_come_back_as_they_went_in(tmp_path, make, kind):
    ours = imported(theirs := make(tmp_path / "theirs", kind), tmp_path / "ours")
    options = {"add_pooling_layer": False} if kind == "ViTModel" else {}
    back = getattr(transformers, kind).from_pretrained(exported(ours, tmp_path / "back"), **options)
    expected = getattr(transformers, kind).from_pretrained(theirs, **options)
    assert back.config.architectures == [kind]
    torch.testing.assert_close(back.state_dict(), expected.state_dict(), atol=0, rtol=0)
    if kind == "BertForSequenceClassification":
        check_texts(ours, theirs, [SENTENCES[:2], SENTENCES[2:4]])
    elif kind.endswith("Model"):
        with pytest.raises(InputError, match="no classes yet"):
            StoredClassifier(ours, CPU)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (tiny_bert, {"kind": "BertForTokenClassification"}, "it is a BertForTokenClassification"),
        (tiny_bert, {"kind": "BertForSequenceClassification", "num_labels": 1}, "its head gives one number"),
        (tiny_bert, {"tie_word_embeddings": False}, "its output layer is not its embedding"),
        (tiny_bert, {"hidden_act": "mish"}, "its hidden_act is mish"),
        (tiny_vit, {"qkv_bias": False}, "its qkv_bias is False"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, capsys, make, settings, message):
    assert run("import", make(tmp_path / "theirs", **settings), "-o", tmp_path / "ours") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "ours").exists()


def test_long_texts_are_cut_as_by_the_tokenizer(tiny):
    tokenizer, vocabulary = hf_tokenizers.bert(), StoredModel.load(tiny.bert, None).vocabulary
    for length in (8, 9):
        for row in [("a " * i, *(["the " * j] if j else [])) for i in range(1, 9) for j in range(9)]:
            inputs, cut = encode([row], vocabulary, length)
            expected = tokenizer(*row, truncation=True, max_length=length)
            assert inputs["tokens"].tolist() == [expected.input_ids] and cut == (
                len(tokenizer(*row).input_ids) > length
            )
            assert inputs["segments"].tolist() == [expected.token_type_ids]


def test_positions_are_interpolated_as_in_transformers(tiny):
    embeddings = scrambled(
        transformers.ViTModel(transformers.ViTConfig(image_size=12, patch_size=4, **SHAPE))
    ).embeddings
    expected = embeddings.interpolate_pos_encoding(torch.zeros(1, 11, 32), 8, 20)
    torch.testing.assert_close(resized_positions(embeddings.position_embeddings[0], (3, 3), (2, 5)), expected[0])


@pytest.mark.parametrize("variant", ["none", "modern", "universal", "weighted"])
@pytest.mark.parametrize("experiment", ["bert", "vit"])
def test_in_bf16_and_with_a_variant_every_weight_gets_a_gradient(experiment, variant):
    sizes = ["model.width=16", "model.ffn_width=32", "model.heads=2", "model.encoder_layers=2"]
    facts = {"classes": ["a", "b"], "images": {"height": 14, "width": 14, "channels": 3}}
    setup = Setup(load_config([f"experiment={experiment}", f"variant={variant}", *sizes]), 50, CPU, facts=facts)
    model = setup.build().bfloat16()
    loss, _ = model(setup.task.synthetic(3, 9), 0.1)
    loss.backward()
    assert loss.dtype == torch.float32 and all(weight.grad.isfinite().all() for weight in model.parameters())


def test_macro_f1_is_the_mean_over_classes():
    scores = class_scores(np.array([0, 0, 0, 1, 1, 4]), np.array([0, 0, 1, 1, 3, 4]))
    assert scores["accuracy"] == 4 / 6 and scores["macro_f1"] == pytest.approx((4 / 5 + 1 / 2 + 0 + 1) / 4)


@pytest.fixture(scope="module")
def tuned(tiny, tmp_path_factory):
    """Both imports, trained on."""
    folder = tmp_path_factory.mktemp("tuned")
    rows = [(text, "dog" if "dog" in text else "none, really") for text in SENTENCES]
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Text", "Label"), *rows])
    (folder / "text.txt").write_text("\n".join(SENTENCES))
    class_folders(folder / "images", 24)
    runs = {
        "bert": (tiny.bert, "text.txt"),
        "bert_classifier": (tiny.bert, "rows.csv"),
        "vit": (tiny.vit, "images", "data.image_size=16", "train.batch_tokens=16"),
    }
    shared = ["train.max_steps=8", "optim.warmup_steps=1", "optim.lr=3e-3", "eval.every_steps=1", "wandb.mode=disabled"]
    train_many(
        1,
        [
            [f"experiment={name}", f"run.dir={folder / name}", f"train.init_from={origin}", *shared, *more]
            + [f"data.{split}={folder / data}" for split in ("train", "valid")]
            for name, (origin, data, *more) in runs.items()
        ],
    )
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "bert_classifier", "vit"])
def test_an_import_is_fine_tuned_and_exported(tiny, tuned, tmp_path, name):
    rows = [json.loads(line) for line in (tuned / name / "metrics.jsonl").read_text().splitlines()]
    assert rows[-1]["valid/loss"] < rows[0]["valid/loss"]
    before, after = (
        StoredModel.load(path, None).model.state_dict() for path in (tuned / name / "initial", tuned / name)
    )
    (first,), (last,) = (
        [w for n, w in weights.items() if n.endswith("0.feed_forward.w1")] for weights in (before, after)
    )
    assert 0 < (last - first).norm() < 0.2 * first.norm()

    back = exported(tuned / name, tmp_path / "back")
    if name == "vit":
        check_vit(tuned / name, back, tmp_path)
    elif name == "bert":
        check_bert(tuned / name, back)
    else:
        check_texts(tuned / name, back, [[text] for text in SENTENCES[:3]])


@pytest.mark.slow
def test_berts_scores_are_those_of_transformers_on_the_same_masks(tuned, tmp_path):
    stored, packs = StoredModel.load(tuned / "bert", None), Dataset(tuned / "bert" / "data").splits["valid"]
    task = stored.metadata.make_task(stored.vocabulary)
    drawn = Examples.join([task.draw(pack, np.random.default_rng(number)) for number, pack in enumerate(packs)])

    def padded(name, value):
        return torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, drawn[name].tolist())], True, value)

    tokens, labels, follows = padded("tokens", 0), padded("labels", IGNORE), padded("follows", 0)[:, 0]
    model = loaded("BertForPreTraining", exported(tuned / "bert", tmp_path / "back"))
    logits, pairs = model(tokens, tokens > 0, padded("segments", 0))[:2]
    hidden, counts = tokens == stored.vocabulary.specials.mask, np.bincount(Examples.join([*packs])["tokens"].tokens)
    expected = {
        "loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten()),
        "hidden_loss": F.cross_entropy(logits[hidden], labels[hidden]),
        "accuracy": (logits.argmax(2) == labels)[labels != IGNORE].float().mean(),
        "next_sentence_loss": F.cross_entropy(pairs, follows),
        "next_sentence_accuracy": (pairs.argmax(1) == follows)[follows != IGNORE].float().mean(),
        "unigram_entropy": torch.distributions.Categorical(torch.tensor(counts)).entropy(),
    }
    scores = json.loads((tuned / "bert" / "results.json").read_text())["valid"]
    assert {name: scores[name] for name in expected} == pytest.approx({n: v.item() for n, v in expected.items()}, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "data"), [("vit", "images"), ("bert_classifier", "rows.csv")])
def test_classify_agrees_with_the_runs_accuracy(tuned, capsys, name, data):
    assert run("classify", tuned / name, tuned / data, "--json") == 0
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    guesses = [answer["top"][0]["label"] for answer in answers]
    assert guesses == (tuned / name / "valid.hyp").read_text().splitlines()
    if name == "vit":
        labels = [answer["file"].split("/")[-2] for answer in answers]
    else:
        labels = [row["Label"] for row in csv.DictReader((tuned / data).read_text().splitlines())]
    accuracy = json.loads((tuned / name / "results.json").read_text())["valid"]["accuracy"]
    assert accuracy == np.mean(np.array(guesses) == labels)


def test_fine_tuning_takes_the_models_settings_and_a_low_rate(tiny):
    config = load_config(["experiment=vit", f"train.init_from={tiny.vit}"])
    assert (config.data.sides, config.data.resample, config.task.patch_size) == ((12, 16), "bicubic", 4)
    assert config.task.std == [0.2, 0.3, 0.25] and config.optim.lr == config.task.fine_tuning_lr
    assert load_config(["experiment=bert_classifier", f"train.init_from={tiny.bert}"]).data.max_length == 48
    for overrides, message in (
        (["experiment=vit", f"train.init_from={tiny.vit}", "task.patch_size=2"], "has task.patch_size=4"),
        (["experiment=vit", f"train.init_from={tiny.vit}", "data.image_size=14"], "no multiple of task.patch_size=4"),
        (["experiment=bert", f"train.init_from={tiny.bert}", "data.max_length=60"], "the model's 48 positions"),
        (["experiment=vit", f"train.init_from={tiny.bert}"], "a model for the task masked_lm"),
    ):
        with pytest.raises(InputError, match=message):
            load_config(overrides)


@pytest.mark.slow
def test_the_commands_name_what_is_wrong(tiny, tuned, tmp_path, capsys):
    (tmp_path / "a.png").write_text("no image")
    (tmp_path / "a.csv").write_text("one,two\na,b\n")
    for arguments, message in (
        (["fill", tiny.vit, "--text", "[MASK]"], "a model for the task image_classification"),
        (["fill", tiny.bert, "--text", "no mask"], "has no [MASK]"),
        (["fill", tiny.bert, "--text", "[MASK] " * 47], "has 49 tokens, and the model takes 48"),
        (["classify", tiny.bert, "--text", "a"], "a model for the task masked_lm"),
        (["classify", tiny.vit, "--text", "a"], "classifies images"),
        (["classify", tiny.vit, tmp_path / "a.png", "-o", tmp_path / "out"], "a.png is no image"),
        (["classify", tiny.vit, tmp_path / "b.png"], "b.png: No such file"),
        (["classify", tuned / "bert_classifier", tmp_path / "a.png"], "classifies texts"),
        (["classify", tuned / "bert_classifier", tmp_path / "a.csv"], "--columns"),
    ):
        assert run(*arguments) == 2 and message in capsys.readouterr().err, arguments
    assert not (tmp_path / "out").exists()


def test_matching_heads_start_on_the_same_subword_in_the_other_segment_and_on_neighbours():
    torch.manual_seed(0)
    config = load_config(["experiment=bert_nsp"])
    task = MaskedLm(config.model, 500, config.task)
    model, tokens = task.build(PORTABLE, recompute=False).eval(), [*range(10, 30), *range(29, 9, -1)]
    fields = {"tokens": tokens, "segments": [0] * 20 + [1] * 20, "labels": tokens, "follows": [0]}
    with recorded_weights(model) as found:
        model.logits(task.collate(Examples.of(**{name: [row] for name, row in fields.items()})))
    chosen, places = next(iter(found.values()))[0].argmax(2), torch.arange(40)
    for head, expected in enumerate([39 - places, 39 - places, places - 1, places + 1]):
        assert (chosen[head] == expected).float().mean() > 0.8
