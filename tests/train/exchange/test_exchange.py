"""Exports run in the libraries that they are for, and imports give the logits of `transformers`."""

import io
import json
import re
from pathlib import Path

import ctranslate2
import learner
import pytest
import sacrebleu
import sentencepiece
import torch
import transformers
import yaml
from jobs import train
from learner import REFERENCES, SOURCES
from safetensors.torch import load_file, save_file

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.nn import expressible
from polyhead.train.nn.config import ModelConfig
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.tasks.translation import TranslationTask

DEEP = {"encoder_layers": 2, "decoder_layers": 3}
SHAPES = {
    "post": {**DEEP, "norm": "post"},
    "pre": {**DEEP, "activation": "gelu"},
    "like OPUS-MT": {"norm": "post", "activation": "swish", "output_bias": True},
}
PAIRS = [*SOURCES[:5], "Ein 猫 😀?"], [*REFERENCES[:5], "½ Kätzchen"]


def export(model, target, format, *flags):
    assert main(["export", str(model), "--format", format, "-o", str(target), *flags]) == 0
    return target


def from_the_card(folder, monkeypatch):
    """Runs the card's example, and returns its `translate`."""
    monkeypatch.chdir(folder)
    scope = {}
    exec(re.search("```python\n(.*?)```", Path("README.md").read_text(), re.S)[1], scope)
    return scope["translate"]


def transformers_scores(folder, sources, targets):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).float().eval()
    with torch.no_grad():
        batches = [tokenizer([s], text_target=[t], return_tensors="pt") for s, t in zip(sources, targets, strict=True)]
        return [-float(model(**batch).loss) * batch["labels"].numel() for batch in batches]


@pytest.mark.parametrize("shape", SHAPES)
def test_both_exports_give_our_log_probabilities_and_one_comes_back(tmp_path, shape):
    model = learner.untrained(tmp_path / "model", **SHAPES[shape])
    ours = Translator.load(model).score(*PAIRS)

    folder = export(model, tmp_path / "ct2", "ctranslate2")
    encode = sentencepiece.SentencePieceProcessor(str(folder / "source.spm")).encode
    results = ctranslate2.Translator(str(folder)).score_batch(*(encode(side, out_type=str) for side in PAIRS))
    assert [sum(result.log_probs) for result in results] == pytest.approx(ours, rel=1e-5)

    folder = export(model, tmp_path / "hf", "huggingface")
    assert transformers_scores(folder, *PAIRS) == pytest.approx(ours, rel=1e-5)
    assert not any(transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)[1].values())
    assert main(["import", str(folder), "-o", str(tmp_path / "back")]) == 0
    weights = (load_file(path / "model.safetensors") for path in (model, tmp_path / "back"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("format", "precision", "size"),
    [
        ("ctranslate2", "fp32", 4),
        ("ctranslate2", "fp16", 2),
        ("ctranslate2", "int8", 1),
        ("huggingface", "fp32", 4),
        ("huggingface", "fp16", 2),
    ],
)
def test_the_cards_example_translates_as_we_do(tmp_path, monkeypatch, format, precision, size):
    model = learner.learnt(tmp_path / "model")
    folder = export(model, tmp_path / "out", format, "--precision", precision)
    ours, theirs = Translator.load(model).translate(SOURCES, beam=1), from_the_card(folder, monkeypatch)(SOURCES, 1)
    assert theirs == ours if precision == "fp32" else sacrebleu.corpus_bleu(theirs, [ours]).score > 85
    parameters = sum(weight.numel() for weight in load_file(model / "model.safetensors").values())
    positions = 2 * 1024 * learner.SHAPE["width"] * (2 if precision == "fp16" else 4)
    assert size * parameters < next(folder.glob("model.*")).stat().st_size < (size + 0.5) * parameters + positions
    _, metadata, text = (folder / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(metadata)["language"] == ["en", "de"] and "generated corpus" in text


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"key_width": 5}, "ctranslate2", "keys of width 5"),
        ({"value_width": 7}, "huggingface", "values of width 7"),
        ({}, "huggingface --precision int8", "no int8 weights"),
    ],
)
def test_what_a_format_cannot_express_is_refused(tmp_path, capsys, changes, flags, message):
    model = learner.untrained(tmp_path / "model", **changes)
    assert main(["export", str(model), "-o", str(tmp_path / "out"), "--format", *flags.split()]) == 2
    assert message in capsys.readouterr().err and list(tmp_path.iterdir()) == [model]


def test_a_setting_that_the_exporters_do_not_know_is_refused():
    class Later(ModelConfig):
        novelty: int = 0

    expressible.check(Later(**learner.SHAPE), "X")
    with pytest.raises(InputError, match="model.novelty=3"):
        expressible.check(Later(**learner.SHAPE, novelty=3), "X")


def test_an_export_overwrites_nothing(tmp_path, capsys):
    model = learner.untrained(tmp_path)
    assert main(["export", str(model), "--format", "huggingface", "-o", str(model)]) == 2
    assert "no empty folder" in capsys.readouterr().err and Translator.load(model)


def marian(folder, **changes):
    """As OPUS-MT has it: two SentencePiece models, one table from `</s>` to `<pad>`, which starts outputs."""
    folder.mkdir()
    table = ["</s>", "<unk>", ">>deu<<"]
    for name, texts in (("source.spm", SOURCES), ("target.spm", REFERENCES)):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=model, vocab_size=90, hard_vocab_limit=False, minloglevel=2
        )
        (folder / name).write_bytes(model.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        table += processor.id_to_piece(list(range(3, len(processor))))
    ids = {piece: number for number, piece in enumerate([*dict.fromkeys(table), "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    transformers.MarianTokenizer(*files, source_lang="en", target_lang="de").save_pretrained(folder)

    settings = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "activation_function": "swish"}
    settings |= {
        f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("ffn_dim", 24), ("attention_heads", 2))
    }
    settings |= {"vocab_size": len(ids), "pad_token_id": ids["<pad>"], "decoder_start_token_id": ids["<pad>"]}
    torch.manual_seed(0)
    model = transformers.MarianMTModel(
        transformers.MarianConfig(**settings | {"scale_embedding": True} | changes)
    ).eval()
    for weight in [*(p for p in model.parameters() if p.requires_grad), model.final_logits_bias]:
        weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("changes", [{}, {"scale_embedding": False, "activation_function": "gelu"}])
def test_an_imported_marian_model_is_the_same_function(tmp_path, changes):
    theirs = marian(tmp_path / "hf", **changes)
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 0
    translator, sources = Translator.load(tmp_path / "model"), [*PAIRS[0], ">>deu<< The dog."]
    targets = [*PAIRS[1], "Der Hund."]
    assert translator.score(sources, targets) == pytest.approx(
        transformers_scores(tmp_path / "hf", sources, targets), rel=1e-5
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    banned = [[tokenizer.pad_token_id], [tokenizer.unk_token_id]]
    outputs = theirs.generate(
        **tokenizer(sources, return_tensors="pt", padding=True), max_new_tokens=9, min_length=2, bad_words_ids=banned
    )
    expected = tokenizer.batch_decode(outputs, skip_special_tokens=True)
    ours = translator.translate(sources, beam=1, max_length=8, protect=False)
    assert [t.split() for t in ours] == [t.split() for t in expected]
    tagged = translator.translate([f">>deu<< {text}" for text in (*SOURCES[:2], " ".join(SOURCES[:2]))], max_length=8)
    assert tagged[2] == " ".join(tagged[:2])

    again = export(tmp_path / "model", tmp_path / "again", "huggingface")
    assert transformers_scores(again, sources, targets) == pytest.approx(translator.score(sources, targets), rel=1e-5)


def test_a_language_tag_needs_no_space_after_it(tmp_path):
    marian(tmp_path / "hf")
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 0
    sources, targets = [">>deu<<The dog.", ">>deu<<  A cat << a dog.", ">>deu<<"], ["Der Hund."] * 3
    expected = transformers_scores(tmp_path / "hf", sources, targets)
    assert Translator.load(tmp_path / "model").score(sources, targets) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("is_trained", [False, True])
def test_an_output_layer_is_dropped_only_if_it_was_never_trained(tmp_path, capsys, is_trained):
    embedding = marian(tmp_path / "hf").model.shared.weight.data
    expected, file = transformers_scores(tmp_path / "hf", *PAIRS), tmp_path / "hf/model.safetensors"
    save_file(load_file(file) | {"lm_head.weight": 0.02 * torch.randn_like(embedding) + is_trained * embedding}, file)
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 2 * is_trained
    assert ("output layer is not its embedding" if is_trained else "random matrix") in capsys.readouterr().err
    assert is_trained or Translator.load(tmp_path / "model").score(*PAIRS) == pytest.approx(expected, rel=1e-5)


def test_an_imported_model_trains_with_the_gradients_of_transformers(tmp_path):
    theirs = marian(tmp_path / "hf")
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 0
    stored, bias = StoredModel.load(tmp_path / "model"), theirs.final_logits_bias.requires_grad_()
    encode, model = stored.vocabulary.encode, stored.model.requires_grad_()
    examples = Examples.of(source=encode(SOURCES[:4], "source"), target=encode(REFERENCES[:4], "target"))
    batch = TranslationTask(model.config, len(stored.vocabulary)).collate(examples)
    (model(batch, 0.0)[0] / batch.count).backward()

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    padded = tokenizer(SOURCES[:4], text_target=REFERENCES[:4], return_tensors="pt", padding=True)
    padded["labels"][padded["labels"] == tokenizer.pad_token_id] = -100
    theirs(**padded).loss.backward()
    torch.testing.assert_close(model.output_bias.grad[4:], bias.grad[0, 2:-1])
    torch.testing.assert_close(model.encoder[0].feed_forward.b1.grad, theirs.model.encoder.layers[0].fc1.bias.grad)


@pytest.mark.slow
def test_an_imported_model_is_fine_tuned_like_any_other(toy, tmp_path):
    marian(tmp_path / "hf")
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 0
    places = [f"train.init_from={tmp_path / 'model'}", f"run.dir={tmp_path / 'run'}", f"data.dir={tmp_path / 'shards'}"]
    done = train(1, *(entry for entry in toy if not entry.startswith("model.")), *places, "zero.stage=3")
    assert done.statuses == [0], done.stderr
    before, after = (StoredModel.load(tmp_path / name).model.output_bias for name in ("model", "run"))
    assert 0 < (after - before).abs().max() < 0.1
    before, after = (sum(Translator.load(tmp_path / name).score(SOURCES, REFERENCES)) for name in ("model", "run"))
    assert after > before


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_gives_its_weights_and_runs_no_code(tmp_path, capsys):
    weights = marian(tmp_path / "hf").state_dict()
    expected = transformers_scores(tmp_path / "hf", *PAIRS)
    (tmp_path / "hf/model.safetensors").unlink()
    torch.save({**weights, "trap": Trap(tmp_path / "sprung")}, tmp_path / "hf/pytorch_model.bin")
    command = ["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]
    assert main(command) == 2 and "unsafe" in capsys.readouterr().err and not (tmp_path / "sprung").exists()
    torch.save(weights, tmp_path / "hf/pytorch_model.bin")
    assert main(command) == 0 and Translator.load(tmp_path / "model").score(*PAIRS) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("built", "edited", "message"),
    [
        ({"decoder_ffn_dim": 8}, {}, "encoder_ffn_dim and decoder_ffn_dim differ"),
        ({}, {"share_encoder_decoder_embeddings": False}, "it lacks model.decoder.embed_tokens"),
        ({"activation_function": "tanh"}, {}, "activation"),
        ({}, {"model_type": "fsmt"}, "its architecture is fsmt"),
        ({}, {"decoder_layers": 2}, "it lacks model.decoder.layers.1"),
        ({}, {"encoder_layers": 1}, "model.encoder.layers.1"),
        ({}, {"d_model": 32}, "do not belong together"),
    ],
)
def test_a_model_that_we_cannot_express_is_refused(tmp_path, capsys, built, edited, message):
    marian(tmp_path / "hf", **built)
    config = tmp_path / "hf/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edited))
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "model").exists()
