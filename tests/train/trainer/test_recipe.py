"""The parts of our recipe that a run puts together: its variant, the output's prior and subword dropout."""

import math
from collections import Counter

import pytest
import torch
from jobs import train_many
from safetensors.torch import load_file
from support import metrics

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch.config import load_config

PARTS = ["variant=rotary", "model.output_bias=true", "train.subword_dropout=0.5", "model.dropout=0", "decode.beam=1"]


@pytest.mark.parametrize("experiment", ["auto", "multi30k"])
@pytest.mark.parametrize(
    ("typed", "positions", "variants"),
    [
        ([], "none", ["rotary"]),
        (["variant=none"], "sinusoidal", []),
        (["variant=additive"], "sinusoidal", ["additive"]),
        (["variant=[swiglu,rotary]"], "none", ["rotary", "swiglu"]),
    ],
)
def test_a_variant_on_the_command_line_replaces_the_recipes(experiment, typed, positions, variants):
    model = load_config([f"experiment={experiment}", *typed]).model
    assert (model.positions, list(model.variants)) == (positions, variants)


def test_subword_dropout_is_refused_for_other_data_than_pairs():
    with pytest.raises(InputError, match="is for sentence pairs"):
        load_config(["experiment=gpt", "train.subword_dropout=0.1"])


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")

    def launch(ranks, **cases):
        train_many(ranks, [[*toy, *PARTS, f"run.dir={folder / name}", *more] for name, more in cases.items()])

    launch(2, moved=["@stop=3", "zero.stage=3"])
    launch(1, moved=[], whole=[], still=["optim.lr=1e-12", "train.subword_dropout=0"])
    return folder


@pytest.mark.slow
def test_subword_dropout_adds_tokens_and_the_same_ones_on_any_ranks_and_after_a_resume(runs):
    moved, whole, still = (metrics(runs / name, "train/target_tokens") for name in ("moved", "whole", "still"))
    assert moved == whole
    assert all(more > fewer for more, fewer in zip(whole, still, strict=True))
    assert metrics(runs / "moved", "train/loss") == pytest.approx(metrics(runs / "whole", "train/loss"), abs=1e-3)


@pytest.mark.slow
def test_the_output_bias_starts_at_the_frequencies_of_the_target_pieces(runs, toy):
    data = Dataset.open(load_config(toy).data)
    packs = data.splits["train"]
    counts = Counter(token for n in range(len(packs)) for token in packs[n]["target"].tokens.tolist())
    total = counts.total() + 0.1 * len(data.vocabulary)
    expected = torch.tensor([math.log((counts[piece] + 0.1) / total) for piece in range(len(data.vocabulary))])
    bias = load_file(runs / "still/model/model.safetensors")["output_bias"]
    torch.testing.assert_close(bias.log_softmax(0), expected, atol=1e-4, rtol=0)
