import re

import pytest
from support import ROOT

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.config import groups, keys, load_config


@pytest.mark.parametrize("choice", [f"{group}={name}" for group, names in groups().items() for name in names])
def test_dropout_0_leaves_none_on_in_any_choice(choice):
    model = load_config([choice, "model.dropout=0", "slurm.container=image"]).model
    assert model.dropout == model.attention_dropout == model.activation_dropout == 0


@pytest.mark.parametrize(
    ("name", "shape", "dropout", "vocab", "steps", "averaged", "lang"),
    [
        ("wmt14_en_de_base", (512, 2048, 8), 0.1, 37000, 100_000, 5, "de"),
        ("wmt14_en_de_big", (1024, 4096, 16), 0.3, 37000, 300_000, 20, "de"),
        ("wmt14_en_fr_big", (1024, 4096, 16), 0.1, 32000, 300_000, 20, "fr"),
    ],
)
def test_the_wmt_recipes_are_the_papers(name, shape, dropout, vocab, steps, averaged, lang):
    c = load_config([f"experiment={name}"])
    assert (c.model.width, c.model.ffn_width, c.model.heads) == shape
    assert (c.model.encoder_layers, c.model.decoder_layers, c.model.norm, c.model.dropout) == (6, 6, "post", dropout)
    assert (c.data.vocab_size, c.data.target_lang, c.train.max_steps) == (vocab, lang, steps)
    assert (c.optim.betas, c.optim.eps, c.optim.clip_norm, c.optim.weight_decay) == ((0.9, 0.98), 1e-9, 0, 0)
    assert (c.train.batch_tokens, c.train.label_smoothing, c.decode.beam, c.decode.alpha) == (25000, 0.1, 4, 0.6)
    assert (c.checkpoint.final, c.checkpoint.keep_last) == ("average", averaged)


@pytest.mark.parametrize("experiment", groups()["experiment"])
def test_a_model_on_the_command_line_wins(experiment):
    assert load_config([f"experiment={experiment}", "model=small"]).model.width == 256


@pytest.mark.parametrize("path", ["数据/lr=0.1, v2/", "2024", "it's (new)", "a\\b\\", "true"])
def test_paths_and_language_codes_stay_text(path):
    config = load_config([f"run.dir={path}", f"data.train={path}", "data.target_lang=no"])
    assert (config.run.dir, config.data.dir, config.data.train) == (path, f"{path}/data", path)
    assert config.data.target_lang == "no"


def test_a_users_corpus_is_not_scored_on_the_generated_one():
    data = load_config(["data.train=mine"]).data
    assert data.corpora("valid") == data.corpora("test") == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.dropuot=0", "unknown key model.dropuot. Did you mean model.dropout?"),
        ("+model.dropuot=0", "unknown key model.dropuot. Did you mean model.dropout?"),
        ("modle=big", "unknown key modle. Did you mean model?"),
        ("model=huge", "unknown model huge. The choices are auto, base, big, lean, small, tiny."),
        ("model.dropout=1.5", "model.dropout=1.5 is impossible: it should be less than 1."),
        ("model.heads=3", "model.width=128 is no multiple of model.heads=3"),
        ("zero.stage=4", "zero.stage=4 is impossible: it should be 0, 1, 2 or 3."),
        ("zero.stage=0 precision=fp16", "precision=fp16 needs zero.stage 1 or more"),
        ("train.micro_batch_tokens=0", "it should be greater than 0 or be 'auto'"),
        ("train.max_steps=null", "would never end"),
        ("train.batch_tokens=10", "less than one pack"),
        ("optim.lr=nan", "optim.lr=nan is impossible"),
        ("optim.lr=1,2", "optim.lr=1,2"),
        ("optim.lr=${nowhere}", "nowhere"),
        ("data.target_lang=en", "are both en"),
        ("data.train={source:a}", "data.train"),
        ("~run.seed", "run.seed is not set"),
        ("train.en", "cannot read the override train.en"),
    ],
)
def test_a_wrong_setting_gets_one_line_that_names_it(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_config(overrides.split())
    assert "\n" not in str(raised.value)


def test_the_reference_lists_every_key_and_no_other():
    tables = "".join(page.read_text().partition("## Keys")[2] for page in (ROOT / "docs").rglob("*.md"))
    documented = re.findall(r"^\| `([a-z_.0-9]+)` \|", tables, re.M)
    assert sorted(documented) == sorted(keys())
