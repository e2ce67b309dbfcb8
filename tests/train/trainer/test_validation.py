"""Validations that decode a part of the set."""

import json

import pytest
from jobs import train
from sacrebleu import corpus_chrf
from support import metrics, write_pairs

from polyhead.data_pipeline.readers.generated import generate
from polyhead.train import Translator


@pytest.mark.slow
def test_a_periodic_validation_decodes_evenly_spaced_sentences_and_the_final_one_all(tmp_path):
    pairs, run = generate()["train"][:2000], tmp_path / "run"
    valid = list(dict(pairs).items())[:30]
    command = ["experiment=auto", f"run.dir={run}", "wandb.mode=disabled", "train.augmentation=0", "model.width=32"]
    command += [f"data.train={write_pairs(tmp_path / 'train', pairs)}"]
    command += [f"data.valid={write_pairs(tmp_path / 'valid', valid)}"]
    done = train(2, *command, "train.max_steps=30", "eval.max_sentences=4", "decode.max_length=20")
    assert done.statuses == [0, 0], done.stderr
    sources, references = zip(*(valid[index] for index in (0, 7, 15, 22)), strict=True)
    expected = corpus_chrf(Translator.load(run).translate(list(sources), beam=1), [references]).score
    assert metrics(run, "valid/chrf") == [pytest.approx(expected)]
    final = json.loads((run / "results.json").read_text())["valid"]
    assert final["sentences"] == 30 and metrics(run, "valid/loss") == [pytest.approx(final["loss"], rel=1e-4)]
