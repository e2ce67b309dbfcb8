"""A model is verified when it is loaded, and is written wherever a user may ask for it."""

import json
import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import learner
import pytest
from support import ROOT
from surroundings import read_only

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.prepare.preparation import given_vocabulary
from polyhead.launch.cli import main
from polyhead.launch.config import load_config
from polyhead.train.distributed import stopping
from polyhead.train.storage.model_folder import StoredModel

RELEASED = ROOT / "tests/released/b2dcdea/stored"


@pytest.fixture
def model(tmp_path):
    return learner.untrained(tmp_path / "model")


def flip(path, at=-2):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def edit(model, section, **values):
    config = json.loads((model / "config.json").read_text())
    (config[section] if section else config).update(values)
    (model / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", ["model.safetensors", "sentencepiece.model", "checksums.json", "config.json"])
@pytest.mark.parametrize("damage", [flip, lambda path: os.truncate(path, path.stat().st_size // 2)])
def test_damage_to_any_file_is_named(model, capsys, name, damage):
    damage(model / name)
    for command in (["translate", str(model), "-i", os.devnull], ["inspect", str(model)]):
        assert main(command) == 2 and str(model / name) in capsys.readouterr().err


def test_the_decode_settings_and_the_languages_may_be_edited_but_not_the_architecture(model):
    edit(model, "decode", beam=7)
    edit(model, None, target_lang="nl")
    metadata = StoredModel.load(model).metadata
    assert (metadata.decode.beam, metadata.target_lang) == (7, "nl")
    edit(model, "model", heads=2)  # The weights fit this model too, which would write nonsense.
    with pytest.raises(InputError, match="config.json is damaged.*delete checksums.json"):
        StoredModel.load(model)
    (model / "checksums.json").unlink()
    assert StoredModel.load(model).metadata.model.heads == 2


def test_a_vocabulary_that_is_taken_from_a_model_or_from_shards_is_verified(model, tmp_path):
    for folder in (model, shutil.copytree(RELEASED / "shards", tmp_path / "shards")):
        file = folder / "sentencepiece.model"
        file.write_bytes(file.read_bytes().replace("▁the".encode(), "▁thq".encode()))
        with pytest.raises(InputError, match="sentencepiece.model is missing or damaged"):
            given_vocabulary(load_config([f"data.vocabulary={folder}"]).data)


def test_a_stray_file_in_a_run_does_not_hide_the_damage_of_its_models_vocabulary(model, tmp_path):
    file = shutil.copytree(model, tmp_path / "stray/model") / "sentencepiece.model"
    file.write_bytes(file.read_bytes().replace("▁the".encode(), "▁thq".encode()))
    (tmp_path / "stray/tokenizer.json").write_text("{}")
    with pytest.raises(InputError, match="sentencepiece.model is missing or damaged"):
        given_vocabulary(load_config([f"data.vocabulary={tmp_path / 'stray'}"]).data)


def test_a_released_checkpoint_is_verified_and_its_settings_may_be_edited(tmp_path):
    folder = shutil.copytree(RELEASED / "finished/checkpoints/step-600", tmp_path / "step-600")
    edit(folder, "decode", beam=7)
    assert StoredModel.load(folder).metadata.decode.beam == 7 and main(["inspect", str(folder)]) == 0
    flip(folder / "model.safetensors")
    with pytest.raises(InputError, match="model.safetensors is missing or damaged"):
        StoredModel.load(folder)


def test_inspect_verifies_a_released_runs_model_by_its_checkpoint(tmp_path, capsys):
    run = shutil.copytree(RELEASED / "finished", tmp_path / "run")
    assert main(["inspect", str(run)]) == 0
    flip(run / "model/model.safetensors")
    assert main(["inspect", str(run)]) == 2 and "model/model.safetensors is missing or" in capsys.readouterr().err


@pytest.mark.parametrize("left", [[], ["lost+found"]])
def test_an_export_into_the_working_folder_is_seen_there(model, tmp_path, monkeypatch, left):
    for name in ("", *left):
        (tmp_path / "out" / name).mkdir()
    monkeypatch.chdir(tmp_path / "out")
    assert main(["export", str(model), "--format", "huggingface", "-o", "."]) == 0
    assert {"config.json", "model.safetensors", *left} <= set(os.listdir()) and not [*Path().glob(".*")]


def test_read_only_surroundings_get_one_message(tmp_path, capsys):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    commands = ["watch finished", "average finished --last 1 -o mean", "export finished --format huggingface -o hf"]
    for module in ("watch", "average", "export"):  # Another user may not be able to read the code.
        __import__(f"polyhead.launch.commands.{module}")
    __import__("polyhead.train.trainer.watch")
    with read_only(tmp_path), patch.multiple(stopping, listen=lambda: None, at_once=nullcontext):
        for command in commands:
            assert main(command.split()) == 2
            (line,) = capsys.readouterr().err.splitlines()
            assert line.startswith("error: cannot write") and "read-only" in line
