"""An export translates as its model does, by the code of its card, and is tried before it is written."""

import math

import learner
import pytest
import torch
import transformers
from learner import SOURCES
from published import card_code

from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.config import DecodeConfig
from polyhead.train.exchange import seq2seq
from polyhead.train.exchange.usage import length_exponent
from polyhead.train.search import LengthPenalty
from polyhead.train.storage.model_folder import StoredModel


def export(model, kind, folder):
    return main(["export", str(model), f"--format={kind}", "-o", str(folder)])


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_rotary_positions_go_to_transformers_and_back(tmp_path, monkeypatch, norm):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    model = learner.untrained(tmp_path / "model", norm=norm, positions="none", variants={"rotary": {"base": 50.0}})
    assert export(model, "huggingface", tmp_path / norm) == 0
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / norm, trust_remote_code=True)
    source, target = (torch.tensor([ids]) for ids in learner.vocabulary().encode(SOURCES[:2]))
    (expected,) = Translator.load(model).score(SOURCES[:1], SOURCES[1:2])
    assert -theirs(source, labels=target).loss.item() * target.numel() == pytest.approx(expected, abs=1e-3)
    cached, plain = (theirs.generate(source, max_length=12, use_cache=flag) for flag in (True, False))
    assert torch.equal(cached, plain)
    assert main(["import", str(tmp_path / norm), "-o", str(tmp_path / "back")]) == 0
    assert (
        StoredModel.load(tmp_path / "back").metadata.model.variants == StoredModel.load(model).metadata.model.variants
    )
    assert Translator.load(tmp_path / "back").score(SOURCES[:1], SOURCES[1:2]) == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize("kind", ["ctranslate2", "huggingface"])
def test_the_card_takes_lines_as_a_file_gives_them(tmp_path, kind):
    model = learner.learnt(tmp_path / "model")
    assert export(model, kind, tmp_path / "export") == 0
    translate, texts = card_code(tmp_path / "export"), [*SOURCES[:40], ""]
    assert translate([f" {text}\n" for text in texts], 1) == Translator.load(model).translate(texts, beam=1)
    assert translate([]) == []


def test_the_exported_penalty_rises_as_ours_does():
    ours, exponent = LengthPenalty("gnmt", 1.4), length_exponent(DecodeConfig(beam=4, alpha=1.4))
    assert exponent == pytest.approx(math.log(ours(21) / ours(19)) / math.log(21 / 19), abs=0.01)
    assert length_exponent(DecodeConfig(beam=4, alpha=1.4, penalty="fairseq")) == 1.4


def test_an_export_that_translates_otherwise_is_not_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(seq2seq, "_reordered", lambda weight, axis, *_: weight.flip(0) if axis == 0 else weight)
    assert export(learner.learnt(tmp_path / "model"), "huggingface", tmp_path / "export") == 1
    assert "the export translates" in capsys.readouterr().err and not (tmp_path / "export").exists()
