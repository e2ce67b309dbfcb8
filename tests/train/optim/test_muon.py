"""Muon follows its equations, on any number of ranks and any ZeRO stage."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jobs import train_many
from safetensors.torch import load_file
from support import metrics

from polyhead.launch.config import load_config
from polyhead.train.engine.gradient_guard import GradientGuard
from polyhead.train.kernels import PLAIN
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.optim.fragments import Fragment, choose_owners
from polyhead.train.optim.muon import Muon, is_matrix
from polyhead.train.optim.orthogonal import _COEFFICIENTS, orthogonalize

CPU = torch.device("cpu")
STAGES = range(4)
MUON = ["optim=muon", "model.dropout=0", "optim.clip_norm=1.5", "optim.embedding_decay=0.2", "decode.beam=1"]


def by_svd(matrix):
    u, s, v = torch.linalg.svd(matrix.double(), full_matrices=False)
    s = s / (s**4).sum() ** 0.25
    for a, b, c in _COEFFICIENTS:
        s = a * s + b * s**3 + c * s**5
    return (u * s @ v * 0.2 * max(matrix.shape) ** 0.5).float()


@pytest.mark.parametrize("shape", [(16, 16), (48, 16), (16, 40)])
@pytest.mark.parametrize("size", [1e-6, 1, 1e4])
def test_singular_values_go_to_one_and_the_vectors_stay(shape, size):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix, zero = u * torch.logspace(0, -1.6, 16) @ v * size, torch.zeros(shape)
    orthogonalize([matrix, zero], CPU, PLAIN.products)
    in_their_basis = u.T @ matrix @ v.T / (0.2 * max(shape) ** 0.5)
    torch.testing.assert_close(in_their_basis, torch.eye(16), atol=0.1, rtol=0)
    assert not zero.any()


def test_steps_follow_the_equations_and_the_rest_follows_torchs_adamw():
    torch.manual_seed(0)
    shapes = {"feed_forward.w1": (12, 8), "feed_forward.b1": (12,), "embedding": (20, 8)}
    ours = {name: torch.randn(shape) for name, shape in shapes.items()}
    matrix, *rest = (weight.clone() for weight in ours.values())
    groups = [{"params": [weight], "weight_decay": decay} for weight, decay in zip(rest, (0.0, 0.3), strict=True)]
    adam, momentum = torch.optim.AdamW(groups, 0.01, (0.9, 0.98), 1e-9), torch.zeros_like(matrix)
    muon = Muon(ours.values(), 0.01, (0.9, 0.98), 1e-9, 0.1, fused=True)
    muon.products = PLAIN.products
    for weight in ours.values():
        muon.state[weight] = {"step": torch.zeros(()), "exp_avg": 0 * weight, "exp_avg_sq": 0 * weight}
    muon.embedding_decay = 0.3
    guard = GradientGuard(muon, 2.0, CPU, False)
    muon.attach([{name: Fragment(shapes[name], w, 0, w.numel()) for name, w in ours.items()}], 0.9, CPU, False)
    for size in (0.01, 1, 0.1, 5):
        for mine, plain in zip(ours.values(), (matrix, *rest), strict=True):
            plain.grad = size * torch.randn_like(mine)
            mine.grad = plain.grad.clone()
        guard.begin()
        muon.step()
        torch.nn.utils.clip_grad_norm_([matrix, *rest], 2.0)
        adam.step()
        momentum = 0.9 * momentum + matrix.grad
        matrix -= 0.01 * (by_svd(matrix.grad + 0.9 * momentum) + 0.1 * matrix)
        torch.testing.assert_close(list(ours.values()), [matrix, *rest], atol=1e-5, rtol=0)


def test_muon_takes_every_matrix_but_the_embedding():
    shapes = {name: w.shape for name, w in Seq2Seq(load_config([]).model, 50).named_parameters()}
    assert [name for name, shape in shapes.items() if len(shape) == 2 and not is_matrix(name, shape)] == ["embedding"]
    assert not any(is_matrix(name, shape) for name, shape in shapes.items() if len(shape) == 1)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=40), st.integers(1, 8))
def test_ranks_that_hold_equal_fragments_share_the_work(sizes, ranks):
    owners = choose_owners([[size] * ranks for size in sizes])
    loads = [sum(size for size, owner in zip(sizes, owners, strict=True) if owner == rank) for rank in range(ranks)]
    assert max(loads) - min(loads) <= max(sizes)


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("muon")

    def launch(ranks, cases):
        train_many(ranks, [[*toy, *MUON, f"run.dir={folder / name}", *more] for name, more in cases])

    half = ["precision=bf16", "model.dropout=0.1"]
    three = [(f"moved-{s}", [f"zero.stage={s}", "@stop=3"]) for s in STAGES]
    launch(3, [*three, ("nan", ["@nan=2-2", "checkpoint.every_steps=1", "train.max_steps=3", "zero.stage=3"])])
    two = [(f"moved-{s}", [f"zero.stage={3 - s}"]) for s in STAGES]
    two += [("offload", ["zero.stage=3", "zero.offload=true"]), ("fp16", ["precision=fp16", "zero.stage=2"])]
    launch(2, [*two, ("whole", half), ("resumed", [*half, "@stop=3"]), ("resumed", half)])
    launch(1, [("one", ["zero.stage=0"]), ("adam", ["optim.kind=adam"]), ("bf16", ["zero.stage=0", "precision=bf16"])])
    return folder


def matrices(folder, file="model.safetensors"):
    return {name: value for name, value in load_file(folder / file).items() if value.dim() == 2}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(f"moved-{s}" for s in STAGES), "offload"])
def test_any_ranks_and_stages_and_a_move_between_them_reach_one_ranks_weights(runs, name):
    assert metrics(runs / name, "train/loss") == pytest.approx(metrics(runs / "one", "train/loss"), abs=1e-4)
    torch.testing.assert_close(matrices(runs / name / "model"), matrices(runs / "one/model"), atol=2e-5, rtol=0)


@pytest.mark.slow
def test_those_weights_are_not_adams(runs):
    muon, adam = (matrices(runs / name / "model") for name in ("one", "adam"))
    assert all((muon[name] - adam[name]).abs().max() > 2e-4 for name in muon if name != "embedding")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bf16", "fp16"])
def test_half_precision_follows_fp32(runs, name):
    assert metrics(runs / name, "train/loss") == pytest.approx(metrics(runs / "one", "train/loss"), rel=5e-3)


@pytest.mark.slow
def test_a_resumed_run_is_the_unbroken_one_bit_for_bit(runs):
    whole, resumed = ((runs / name / "model/model.safetensors").read_bytes() for name in ("whole", "resumed"))
    assert whole == resumed


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.safetensors", "optimizer.safetensors"])
def test_a_step_that_is_not_finite_changes_neither_weights_nor_momentum(runs, file):
    before, skipped, after = (matrices(runs / f"nan/checkpoints/step-{step}", file) for step in (1, 2, 3))
    torch.testing.assert_close(skipped, before, atol=0, rtol=0)
    assert all(after[k].isfinite().all() and (after[k] != before[k]).any() for k in before if not k.endswith("_sq"))
    assert json.loads((runs / "nan/checkpoints/step-3/state.json").read_text())["optimizer"]["updates"] == 2
