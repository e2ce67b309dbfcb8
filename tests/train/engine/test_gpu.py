"""Training on a GPU, against the plain path."""

import json

import pytest
import torch
from jobs import train_many
from safetensors.torch import load_file
from support import deepspeed, metrics

from polyhead.data_pipeline.readers.generated import generate
from polyhead.train import Translator

pytestmark = pytest.mark.gpu

EXACT = ["model.dropout=0", "precision=fp32"]
CASES = {
    "plain": [*EXACT, "train.kernels=plain", "zero.stage=0"],
    "eager": [*EXACT, "train.cuda_graphs=false"],
    "accumulated": [*EXACT, "train.micro_batch_tokens=100"],
    "recomputed": [*EXACT, "train.activation_checkpointing=true"],
    **{f"fp32-{stage}": [*EXACT, f"zero.stage={stage}"] for stage in range(4)},
    **{f"offload-{stage}": [*EXACT, f"zero.stage={stage}", "zero.offload=true"] for stage in (1, 2, 3)},
    **{f"bf16-{stage}": ["model.dropout=0", "precision=bf16", f"zero.stage={stage}"] for stage in range(4)},
    **{f"fp16-{stage}": ["model.dropout=0", "precision=fp16", f"zero.stage={stage}"] for stage in (1, 2, 3)},
}
DROPOUT = ["model.dropout=0.2", "model.attention_dropout=0.1", "model.activation_dropout=0.1"]


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    cases = [*CASES.items(), ("whole", DROPOUT), ("resumed", [*DROPOUT, "@stop=3"]), ("resumed", DROPOUT)]
    quick = ["decode.beam=1", "eval.beam=1"]
    done = train_many(1, [[*toy, *quick, f"run.dir={folder / name}", *more] for name, more in cases], env={})
    assert "failed its check" not in done.stderr
    return folder


@pytest.mark.parametrize("case", list(CASES)[1:])
def test_every_path_follows_the_plain_loss_curve(runs, case):
    half = case.startswith(("bf16", "fp16"))
    assert metrics(runs / case, "train/skipped_steps")[-1] == 0
    for key, tolerance in (("train/loss", 2e-2 if half else 1e-4), ("train/grad_norm", 1e-1 if half else 1e-3)):
        assert metrics(runs / case, key) == pytest.approx(metrics(runs / "plain", key), rel=tolerance)


def test_a_resumed_run_ends_in_the_same_bits(runs):
    whole, resumed = (load_file(runs / name / "model" / "model.safetensors") for name in ("whole", "resumed"))
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_a_gpu_translates_as_a_cpu_does(runs):
    texts = [source for source, _ in generate()["test"][:8]]
    on_cpu, on_gpu = (Translator.load(runs / "plain", device=name).translate(texts) for name in ("cpu", "cuda"))
    assert on_cpu == on_gpu


def test_quickstart_learns_on_a_gpu(tmp_path):
    done = deepspeed(1, "launch/train.py", f"run.dir={tmp_path}", "model.dropout=0.1", env={})
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "results.json").read_text())["test"]["bleu"] > 90


@pytest.mark.parametrize("graphs", ["true", "false"])
def test_a_step_never_waits_for_the_device(toy, graphs):
    from pathlib import Path

    from polyhead.data_pipeline.loading.dataset import Dataset
    from polyhead.launch.config import load_config
    from polyhead.train.distributed.ranks import Ranks
    from polyhead.train.storage.checkpoint import TrainerState
    from polyhead.train.trainer.trainer import Trainer

    config = load_config([*toy, f"train.cuda_graphs={graphs}", "optim.clip_norm=1", "train.batch_tokens=5000"])
    trainer = Trainer(config, Dataset(Path(config.data.dir)), TrainerState(), Ranks())
    work = trainer.next_step(trainer.batches())
    losses = [trainer.engine.step(work.batches, work.tokens, 0.0)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses.append(trainer.engine.step(work.batches, work.tokens, 0.0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[0] != losses[1]  # with the rate at 0, only new dropout masks make them differ
