"""The number of ranks, the ZeRO stage and the micro-batch size change the speed and nothing else."""

import json

import pytest
import torch
from jobs import train_many
from safetensors.torch import load_file
from support import metrics

pytestmark = pytest.mark.slow

STAGES = range(4)
EXACT = ["model.dropout=0", "optim.clip_norm=1.5"]
DROPOUT = ["model.attention_dropout=0.1", "model.activation_dropout=0.1", "eval.every_steps=2"]


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")

    def launch(ranks, cases):
        train_many(ranks, [[*toy, "decode.beam=1", f"run.dir={folder / name}", *more] for name, more in cases])

    two = [(f"fp32-{s}", [*EXACT, f"zero.stage={s}", "train.micro_batch_tokens=55"]) for s in STAGES]
    two += [(f"bf16-{s}", [*EXACT, f"zero.stage={s}", "precision=bf16"]) for s in STAGES]
    two += [(f"fp16-{s}", [*EXACT, f"zero.stage={s}", "precision=fp16"]) for s in STAGES[1:]]
    two += [(f"offload-{s}", [*EXACT, f"zero.stage={s}", "zero.offload=true"]) for s in STAGES[1:]]
    two += [(f"moved-{s}", [*EXACT, f"zero.stage={s}", "@stop=2"]) for s in STAGES]
    spoilt = [*EXACT, "@nan=3-3", "checkpoint.every_steps=1", "train.max_steps=4"]
    two += [(f"nan-{s}", [*spoilt, f"zero.stage={s}"]) for s in STAGES]
    two += [("nan-bf16", [*spoilt, "precision=bf16"])]
    two += [("diverged", ["@nan=3-99", "train.max_steps=40", "checkpoint.every_steps=2", "checkpoint.keep_last=2"])]
    two += [("overflow", ["precision=fp16", "@nan=2-2", "@stop=3"]), ("overflow", ["precision=fp16"])]
    for name, more in RESUMED.items():
        two += [(f"whole-{name}", more), (f"resumed-{name}", [*more, "@stop=3"]), (f"resumed-{name}", more)]
    two += [("recomputed", [*RESUMED["stage3"], "train.activation_checkpointing=true"])]
    launch(2, two)
    moved = [(f"moved-{s}", [*EXACT, f"zero.stage={3 - s}", "@stop=2"]) for s in STAGES]
    launch(3, [*moved, ("starved", [*EXACT, *STARVED, f"data.dir={folder / 'singles'}", "zero.stage=3"])])
    one = [("one", [*EXACT, "zero.stage=0", "train.kernels=plain"]), *((f"moved-{s}", EXACT) for s in STAGES)]
    launch(1, [*one, ("fed", [*EXACT, *STARVED, f"data.dir={folder / 'singles'}"])])
    return folder


RESUMED = {
    "stage1": DROPOUT,
    "stage3": [*DROPOUT, "zero.stage=3"],
    "bf16-stage0": [*DROPOUT, "zero.stage=0", "precision=bf16"],
    "bf16-stage2": [*DROPOUT, "zero.stage=2", "precision=bf16"],
}
# One or two sentences a step. Some gradients are then mere rounding, which Adam's usual epsilon turns into whole steps.
STARVED = ["data.pack_tokens=1", "train.batch_tokens=20", "optim.eps=1e-6"]


def weights(folder):
    return load_file(folder / "model.safetensors")


def same_curve(runs, name, other="one"):
    assert metrics(runs / name, "step") == [1, 2, 3, 4, 5, 6]
    assert metrics(runs / name, "train/target_tokens") == metrics(runs / other, "train/target_tokens")
    for key in ("train/loss", "train/grad_norm", "valid/loss"):
        assert metrics(runs / name, key) == pytest.approx(metrics(runs / other, key), abs=1e-4)


@pytest.mark.parametrize("stage", STAGES)
def test_two_ranks_with_accumulation_follow_one_plain_rank_without(runs, stage):
    same_curve(runs, f"fp32-{stage}")


@pytest.mark.parametrize("stage", STAGES[1:])
def test_offloading_changes_nothing(runs, stage):
    same_curve(runs, f"offload-{stage}")


@pytest.mark.parametrize("stage", STAGES)
def test_a_run_moves_from_two_ranks_to_three_to_one_and_across_stages(runs, stage):
    same_curve(runs, f"moved-{stage}")


def test_ranks_without_a_sentence_neither_hang_nor_count(runs):
    same_curve(runs, "starved", "fed")


def test_validation_counts_each_pair_once_on_any_number_of_ranks(runs):
    one, two = (json.loads((runs / name / "results.json").read_text()) for name in ("one", "fp32-3"))
    for split, sentences in (("valid", 7), ("test", 5)):
        assert two[split]["sentences"] == sentences
        assert two[split]["loss"] == pytest.approx(one[split]["loss"], abs=1e-4)
        assert (runs / "one" / f"{split}.hyp").read_text() == (runs / "fp32-3" / f"{split}.hyp").read_text()


@pytest.mark.parametrize("name", [*(f"bf16-{s}" for s in STAGES), *(f"fp16-{s}" for s in STAGES[1:])])
def test_half_precision_follows_fp32_and_keeps_fp32_weights(runs, name):
    assert metrics(runs / name, "train/loss") == pytest.approx(metrics(runs / "one", "train/loss"), rel=5e-3)
    assert metrics(runs / name, "train/grad_norm") == pytest.approx(metrics(runs / "one", "train/grad_norm"), rel=0.1)
    embedding = weights(runs / name / "model")["embedding"]
    assert embedding.dtype == torch.float32
    assert (embedding != embedding.half().float()).float().mean() > 0.9


@pytest.mark.parametrize("name", RESUMED)
def test_a_resumed_run_is_the_unbroken_one_bit_for_bit(runs, name):
    whole, resumed = runs / f"whole-{name}", runs / f"resumed-{name}"
    for key in ("step", "train/loss", "valid/loss", "valid/bleu"):
        assert metrics(resumed, key) == metrics(whole, key)
    assert (resumed / "model/model.safetensors").read_bytes() == (whole / "model/model.safetensors").read_bytes()


def test_recomputing_activations_draws_the_same_masks(runs):
    same_curve(runs, "recomputed", "whole-stage3")


@pytest.mark.parametrize("stage", [*STAGES, "bf16"])
def test_a_step_that_is_not_finite_on_one_rank_is_skipped_and_counted(runs, stage):
    run = runs / f"nan-{stage}"
    assert metrics(run, "train/skipped_steps") == [0, 0, 1, 1]
    before, skipped, after = (weights(run / f"checkpoints/step-{step}") for step in (2, 3, 4))
    assert all(torch.equal(before[name], skipped[name]) for name in before)
    assert all(after[name].isfinite().all() and not torch.equal(after[name], before[name]) for name in before)
    assert json.loads((run / "checkpoints/step-4/state.json").read_text())["optimizer"]["updates"] == 3


def test_a_series_of_such_steps_ends_the_run_with_sound_checkpoints(runs):
    assert "diverged" in (runs / "diverged/failure.txt").read_text()
    saved = list((runs / "diverged/checkpoints").iterdir())
    assert saved and all(weight.isfinite().all() for folder in saved for weight in weights(folder).values())


def test_fp16_halves_its_loss_scale_on_overflow_and_resumes_with_it(runs):
    assert metrics(runs / "overflow", "train/loss_scale") == [65536, *[32768] * 5]
