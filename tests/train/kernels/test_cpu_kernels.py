"""What is particular to the C kernels: ragged sizes, threads, their masks, compiling them, and doing without."""

import logging
import random

import pytest
import torch
import torch.nn.functional as F

from polyhead.data_pipeline.batch import IGNORE, Layout
from polyhead.train.kernels import PLAIN, PORTABLE, selection
from polyhead.train.kernels.cpu import attention, library, linear, loss, rows

pytestmark = pytest.mark.skipif(not library.is_available(), reason="the C kernels need gcc and AVX2")
SHAPES = selection.Shapes(64, 128, 2, 32, 32, 300, 0.3, 0.1)
CPU = torch.device("cpu")


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def results(function, inputs):
    torch.manual_seed(1)
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(2)).to(out)
    return out, *torch.autograd.grad(out, inputs, direction)


def assert_same(fast, plain, inputs, exact=torch.float64):
    """Also assert that C did the work, since a wrapper passes on what C cannot take."""
    found = results(fast, inputs)
    assert type(found[0].grad_fn)._forward_cls.__module__.startswith("polyhead.train.kernels.cpu.")
    for got, want in zip(found, results(plain, [x.to(exact) for x in inputs]), strict=True):
        assert (got - want).norm() <= 2e-5 * want.norm() + 1e-6


@pytest.mark.parametrize("seed", range(12))
def test_each_kernel_is_its_formula_at_random_sizes(threads, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    tokens, width, other = draw.choice([1, 5, 97, 700]), 16 * draw.randint(1, 19), 16 * draw.randint(1, 21)
    x = torch.randn(tokens, width)
    assert_same(linear.linear, F.linear, [x, torch.randn(other, width), torch.randn(other)])
    assert_same(rows.norm, lambda x, w, b: F.layer_norm(x, (width,), w, b), [x + 3, *torch.randn(2, width)])

    words = draw.choice([3, 17, 1001])
    labels = torch.randint(words, (tokens,))
    labels[1::7] = IGNORE
    assert_same(
        lambda x, w, b: loss.smoothed_loss(x, w, labels, 0.1, b)[0],
        lambda x, w, b: F.cross_entropy(x @ w.T + b, labels, reduction="sum", label_smoothing=0.1),
        [x, torch.randn(words, width) / width**0.5, torch.randn(words)],
    )

    queries, keys = (Layout.of([draw.choice([1, 2, 15, 17, 65, 140]) for _ in range(4)]) for _ in range(2))
    heads, key_width, value_width = draw.randint(1, 3), 16 * draw.randint(1, 5), 16 * draw.randint(1, 5)
    for cols, causal in ((queries, True), (keys, False)):
        sizes = (queries, key_width), (cols, key_width), (cols, value_width)
        assert_same(
            lambda *x, cols=cols, causal=causal: attention.attend(*x, queries, cols, causal=causal, dropout=0.0),
            lambda *x, cols=cols, causal=causal: PLAIN.attend(*x, queries, cols, causal=causal, dropout=0.0),
            [torch.randn(len(layout.positions), heads, size) for layout, size in sizes],
        )


@pytest.mark.parametrize("seed", range(6))
def test_in_bf16_a_kernel_rounds_its_result_in_fp32_as_torch_does(threads, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    tokens, width, heads = draw.choice([1, 5, 97]), 16 * draw.randint(1, 9), draw.randint(1, 3)
    queries, keys = (Layout.of([draw.choice([1, 2, 17, 65, 140]) for _ in range(4)]) for _ in range(2))
    x, (q, k, v) = torch.randn(tokens, width), ((queries, width), (keys, width), (keys, 32))
    qkv = [torch.randn(len(layout.positions), heads, size) for layout, size in (q, k, v)]
    for kernel, inputs in (
        (rows.norm, [x + 3, *torch.randn(2, width)]),
        (lambda *x: rows.dropout_add(*x, 0.3), [x, x + 1]),
        (lambda x: rows.ReluDropout.apply(x.clone(), 0.3), [x]),
        (lambda *x: attention.attend(*x, queries, keys, causal=False, dropout=0.2), qkv),
        (lambda *x: attention.attend(*x, queries, queries, causal=True, dropout=0.0), torch.randn(3, *qkv[0].shape)),
    ):
        narrow = [one.bfloat16() for one in inputs]
        wide = results(lambda *x, f=kernel: f(*(one.float() for one in x)).bfloat16(), narrow)
        assert all(map(torch.equal, results(kernel, narrow), wide))


def test_the_feed_forward_network_in_bf16_is_the_portable_one_and_keeps_a_nan():
    x, (w1, w2), (b1, b2) = torch.randn(333, 48), torch.randn(2, 48, 48), torch.randn(2, 48)
    inputs = [one.bfloat16() for one in (x, w1, b1, w2, b2)]
    found, wanted = (results(lambda *x, f=f: f(*x, 0.3), inputs) for f in (linear.feed_forward, PORTABLE.feed_forward))
    for got, want in zip(found, wanted, strict=True):
        assert (got - want).float().norm() <= 1e-2 * want.float().norm()
    inputs[0][7, 0] = torch.nan
    assert linear.feed_forward(*inputs, 0.3).isnan().any(1).nonzero().tolist() == [[7]]


def test_rotation_is_a_product_of_complex_numbers(threads):
    positions = torch.tensor([0, 1, 2, 300, 7], dtype=torch.int32)
    angles = positions[:, None, None].double() * 10000.0 ** (-torch.arange(0, 32, 2).double() / 32)

    def formula(x):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(2, (-1, 2))) * (1j * angles).exp()).flatten(2)

    assert_same(lambda x: rows.rotate(x, positions, 10000.0), formula, [torch.randn(5, 3, 32)])


@pytest.mark.parametrize("turned", ["neither", "left", "right"])
def test_products_are_baddbmm(threads, turned):
    a = torch.randn(3, 80, 48).mT if turned == "left" else torch.randn(3, 48, 80)
    b = torch.randn(3, 112, 80).mT if turned == "right" else torch.randn(3, 80, 112)
    plus = torch.randn(3, 48, 112)
    expected = 3 * plus.double() + 0.5 * a.double() @ b.double()
    torch.testing.assert_close(linear.products(a, b, plus, alpha=0.5, beta=3.0), expected.float(), atol=1e-4, rtol=0)


def test_dropout_draws_the_masks_of_the_portable_kernels(threads):
    """So a run has the same losses on a host without a compiler."""
    x, (w1, w2), (b1, b2) = torch.randn(333, 48), torch.randn(2, 48, 48), torch.randn(2, 48)
    for fast, plain, inputs in (
        (rows.dropout_add, PORTABLE.dropout_add, [x, x + 1]),
        (linear.feed_forward, PORTABLE.feed_forward, [x, w1, b1, w2, b2]),
    ):
        assert_same(lambda *x, f=fast: f(*x, 0.3), lambda *x, f=plain: f(*x, 0.3), inputs, torch.float32)


def test_tensors_that_disagree_get_torchs_error_and_never_reach_c():
    x = torch.randn(4, 32)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        linear.linear(x, torch.randn(16, 48), torch.randn(16))
    with pytest.raises((RuntimeError, IndexError), match="out of"):
        loss.smoothed_loss(x, torch.randn(10, 32), torch.tensor([1, 2, 3, 10]), 0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_run_takes_them_once_they_pass_their_check(dtype):
    kernels, failed = selection.select(CPU, dtype, SHAPES)
    assert not failed and (kernels.attend, kernels.linear) == (attention.attend, linear.linear)


@pytest.mark.parametrize("width", [8, 16, 24, 32])
def test_chance_does_not_decide_a_narrow_models_kernels(width):
    """Other kernels draw other masks, so a run that took them at one start would not resume exactly."""
    shapes = selection.Shapes(width, 32, 2, width // 2, width // 2, 360, 0.1, 0.1)
    for seed in range(15):
        state = torch.manual_seed(seed).get_state()
        assert selection.select(CPU, torch.float32, shapes)[1] == []
        assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("script", "reason"), [(None, "gcc is not installed"), ("echo 'error: no omp.h' >&2; exit 1", "no omp.h")]
)
def test_without_a_working_compiler_a_run_takes_the_portable_kernels(tmp_path, monkeypatch, caplog, script, reason):
    if script:
        (tmp_path / "gcc").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "gcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(logging.getLogger("polyhead"), "propagate", True)
    for name in ("load", "is_available"):
        monkeypatch.setattr(library, name, getattr(library, name).__wrapped__)
    with caplog.at_level(logging.INFO, "polyhead"):
        assert selection.select(CPU, torch.float32, SHAPES) == (PORTABLE, [])
    assert reason in caplog.text
