"""`decode.alpha=auto`, and validations of a part of the set."""

import json

import pytest
from jobs import train
from sacrebleu import corpus_bleu, corpus_chrf
from support import metrics, write_pairs

from polyhead.data_pipeline.readers.generated import generate
from polyhead.train import Translator
from polyhead.train.trainer.length_penalty import climb


@pytest.mark.parametrize(("peak", "expected"), [(-5, 0.2), (0.7, 0.6), (1.5, 1.4), (2.3, 2.2), (9, 3.0)])
def test_the_search_ends_at_the_step_nearest_to_the_peak(peak, expected):
    assert climb(lambda alpha: -4 * abs(alpha - peak), 1.4) == expected


def test_the_search_stays_where_little_is_gained():
    assert climb(lambda alpha: alpha / 2, 1.4) == 1.4


@pytest.mark.slow
def test_the_model_gets_the_fitted_penalty_unless_one_is_given_or_edited_in(tmp_path):
    pairs, run = generate()["train"], tmp_path / "run"
    valid = list(dict(pairs).items())[:300]
    command = ["experiment=auto", f"run.dir={run}", "wandb.mode=disabled", "train.augmentation=0", "model.width=32"]
    command += [
        f"data.{name}={write_pairs(tmp_path / name, some)}" for name, some in (("train", pairs), ("valid", valid))
    ]
    command += ["train.max_steps=30", "eval.max_sentences=7", "decode.max_length=20"]
    sources, references = map(list, zip(*valid, strict=True))

    def stored(*more):
        assert (done := train(2, *command, *more)).statuses == [0, 0], done.stderr
        return json.loads((run / "model/config.json").read_text())["decode"]["alpha"]

    def scores(alpha):
        outputs = translator.translate(sources, alpha=alpha)
        return corpus_bleu(outputs, [references]).score, corpus_chrf(outputs, [references]).score

    alpha, translator = stored(), Translator.load(run)
    results = json.loads((run / "results.json").read_text())
    assert results["alpha"] == alpha != 1.4
    assert (results["valid"]["bleu"], results["valid"]["chrf"]) == pytest.approx(scores(alpha))
    assert sum(scores(alpha)) > sum(scores(1.4))

    part = [int(number * 300 / 7) for number in range(7)]
    greedy = translator.translate([sources[index] for index in part], beam=1)
    assert metrics(run, "valid/chrf") == pytest.approx([corpus_chrf(greedy, [[references[i] for i in part]]).score])

    record = json.loads((run / "model/config.json").read_text())
    record["decode"]["alpha"] = 0.123
    (run / "model/config.json").write_text(json.dumps(record))
    assert stored("decode.beam=2") == 0.123
    assert stored("decode.alpha=1.4") == 1.4
