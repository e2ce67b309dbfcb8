"""Each fast kernel against plain torch, gradients included."""

import logging
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from polyhead.data_pipeline.batch import IGNORE, Layout
from polyhead.train.kernels import PLAIN, PORTABLE, activation, columns, fused_attention, loss, selection
from polyhead.train.kernels.cpu import library

TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 5e-2}
SHAPES = selection.Shapes(64, 300, 2, 32, 32, 300, 0.3, 0.1)


class Path:
    """One implementation of the kernels, on its device and in its precision."""

    def __init__(self, kind, device, dtype):
        self.kind, self.device, self.dtype = kind, torch.device(device), dtype
        self.tolerance = TOLERANCE[dtype]

    def kernel(self, name):
        modules = {"triton": selection._GPU_MODULES, "c": selection._CPU_MODULES}.get(self.kind, {})
        if name in modules:
            return selection._import(modules[name], name)
        return getattr(PLAIN if self.kind == "plain" else PORTABLE, name)

    def draw(self, *shape, scale=1.0):
        return (scale * torch.randn(shape)).to(self.device, self.dtype).requires_grad_()

    def layout(self, lengths):
        return Layout.of(lengths).map(lambda tensor: tensor.to(self.device))

    def compare(self, fast, plain, inputs, slack=1):
        """`plain` runs in float64."""
        exact = [x.detach().double().requires_grad_() for x in inputs]
        got, want = fast(*inputs), plain(*exact)
        direction = torch.randn_like(got)
        pairs = zip(
            (got, *torch.autograd.grad(got, inputs, direction)),
            (want, *torch.autograd.grad(want, exact, direction.double())),
            strict=True,
        )
        for a, b in pairs:
            assert (a.double() - b).norm() <= slack * self.tolerance * b.norm()


def on_gpu(kind, dtype):
    return pytest.param((kind, "cuda", dtype), id=f"{kind}-{dtype}", marks=pytest.mark.gpu)


@pytest.fixture(
    params=[
        pytest.param(("plain", "cpu", torch.float32), id="plain"),
        pytest.param(("portable", "cpu", torch.float32), id="portable"),
        pytest.param(("portable", "cpu", torch.bfloat16), id="portable-bf16"),
        pytest.param(("c", "cpu", torch.float32), id="c"),
        pytest.param(("c", "cpu", torch.bfloat16), id="c-bf16"),
        on_gpu("portable", torch.float32),
        *(on_gpu("triton", dtype) for dtype in TOLERANCE),
    ]
)
def path(request):
    if request.param[0] == "c" and not library.is_available():
        pytest.skip("the C kernels need gcc and AVX2")
    torch.manual_seed(0)
    return Path(*request.param)


def attention_formula(q, k, v, rows, cols, causal, keep=None):
    outputs = []
    for i, (qs, ks, vs) in enumerate(zip(q.split(rows), k.split(cols), v.split(cols), strict=True)):
        scores = torch.einsum("ihd,jhd->hij", qs, ks) / q.shape[2] ** 0.5
        if causal:
            scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
        weights = scores.softmax(-1) * (1 if keep is None else keep[i])
        outputs.append(torch.einsum("hij,jhd->ihd", weights, vs))
    return torch.cat(outputs)


@pytest.mark.parametrize("widths", [(32, 32), (8, 20)])
@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
def test_attention_is_the_formula(path, kind, widths):
    rows = [5, 1, 32, 33, 150, 7, 7, 64]
    cols = [40, 9, 1, 32, 3, 100, 7, 65] if kind == "cross" else rows
    queries = path.layout(rows)
    keys = path.layout(cols) if kind == "cross" else queries

    def split(q, key_value):  # strided, as the slices of a fused projection are
        return q, *(x.unflatten(1, (2, -1)) for x in columns.split(key_value, [2 * widths[0], 2 * widths[1]]))

    path.compare(
        lambda *x: path.kernel("attend")(*split(*x), queries, keys, causal=kind == "causal", dropout=0.0),
        lambda *x: attention_formula(*split(*x), rows, cols, kind == "causal"),
        [path.draw(sum(rows), 2, widths[0]), path.draw(sum(cols), 2 * sum(widths))],
    )


@pytest.mark.parametrize("rows", [[9, 9, 9], [130, 130, 3, 200, 130]], ids=["alike", "long"])
@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
def test_attention_over_long_or_equal_sequences_is_the_formula(path, kind, rows):
    cols = [4 if length == 9 else length + place for place, length in enumerate(rows)] if kind == "cross" else rows
    queries, keys = path.layout(rows), path.layout(cols)
    assert fused_attention.pays(queries, keys)
    path.compare(
        lambda *x: path.kernel("attend")(*x, queries, keys, causal=kind == "causal", dropout=0.0),
        lambda *x: attention_formula(*x, rows, cols, kind == "causal"),
        [path.draw(sum(lengths), 2, 32) for lengths in (rows, cols, cols)],
    )


@pytest.mark.parametrize("name", activation.SMOOTH)
def test_a_recomputed_activation_has_autograds_gradients(path, name):
    path.compare(
        lambda *x: activation.activated_linear(*x, name),
        lambda x, w, b: F.linear(activation.SMOOTH[name][0](x), w, b),
        [path.draw(20, 48), path.draw(16, 48), path.draw(16)],
    )


def test_the_chunked_loss_takes_a_bias(path, monkeypatch):
    monkeypatch.setattr(loss, "chunk_rows", lambda *_: 32)
    labels = torch.randint(301, (75,), device=path.device)
    labels[3] = IGNORE
    path.compare(
        lambda x, w, b: path.kernel("smoothed_loss")(x, w, labels, 0.1, b)[0],
        lambda x, w, b: F.cross_entropy(x @ w.T + b, labels, reduction="sum", label_smoothing=0.1),
        [path.draw(75, 16), path.draw(301, 16, scale=0.5), path.draw(301)],
    )


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_split_joins_gradients_without_a_copy_only_when_they_lie_in_order(order):
    x = torch.randn(5, 12, requires_grad=True)
    parts = [part.unflatten(1, (2, 2)) for part in columns.split(x, [4, 4, 4])]
    room = [place.normal_() for place in columns.empty_side_by_side(*parts)]
    grads = [room[i] for i in order]
    (joined,) = torch.autograd.grad(parts, x, grads)
    assert torch.equal(joined, torch.cat([grad.flatten(1) for grad in grads], 1))
    assert (joined.data_ptr() == room[0].data_ptr()) == (order == (0, 1, 2))


def test_attention_dropout_uses_one_mask_both_ways(path):
    if path.kind == "plain":
        pytest.skip("torch's own")
    lengths, p = [20, 64, 37], 0.25
    layout = path.layout(lengths)

    def attend(*qkv):
        torch.manual_seed(1)
        return path.kernel("attend")(*qkv, layout, layout, causal=False, dropout=p)

    # With equal scores and one-hot values, the output shows which weights were kept.
    zeros = torch.zeros(sum(lengths), 2, 64, device=path.device, dtype=path.dtype)
    one_hot = F.one_hot(layout.positions.long(), 64)[:, None].expand(-1, 2, -1).to(zeros).contiguous()
    shown = attend(zeros, zeros, one_hot).split(lengths)
    keep = [(part[:, :, :n] > 0).transpose(0, 1).double() for part, n in zip(shown, lengths, strict=True)]
    assert torch.cat([k.flatten() for k in keep]).mean().item() == pytest.approx(1 - p, abs=0.02)
    assert not torch.equal(keep[1][0], keep[1][1])
    formula = partial(attention_formula, rows=lengths, cols=lengths, causal=False, keep=[k / (1 - p) for k in keep])
    path.compare(attend, formula, [path.draw(sum(lengths), 2, 64) for _ in range(3)])


@pytest.mark.parametrize("p", [0.0, 0.25])
@pytest.mark.parametrize("width", [64, 200])
def test_dropout_add_norm_is_the_formula(path, width, p):
    def fast(*inputs):
        torch.manual_seed(1)
        return path.kernel("dropout_add_norm")(*inputs, p)

    inputs = [path.draw(1100, width), path.draw(1100, width), path.draw(width), path.draw(width)]
    keep = 1.0
    if p:  # of a branch of ones, what was kept lies above its row's mean
        ones = [torch.ones_like(x) * value for x, value in zip(inputs, (1, 0, 1, 0), strict=True)]
        keep = (fast(*ones) > 0).double()
        assert keep.mean().item() == pytest.approx(1 - p, abs=0.01)
        for shift, axis in ((1, 0), (1, 1), (2, 1), (8, 1)):
            assert (keep * keep.roll(shift, axis)).mean().item() == pytest.approx((1 - p) ** 2, abs=0.01)
    path.compare(fast, lambda h, x, w, b: F.layer_norm(x + h * keep / (1 - p), (width,), w, b), inputs)


def test_dropout_add_keeps_the_mean_and_draws_anew(path):
    def fast(*inputs):
        torch.manual_seed(1)
        return path.kernel("dropout_add")(*inputs, 0.25)

    ones = torch.ones(301, 333, device=path.device, dtype=path.dtype)
    dropped = fast(ones, None)
    assert dropped.double().mean().item() == pytest.approx(1, abs=0.01)
    assert not torch.equal(dropped, path.kernel("dropout_add")(ones, None, 0.25))
    path.compare(fast, lambda h, x: x + h * (dropped > 0) / 0.75, [path.draw(301, 333), path.draw(301, 333)])


@pytest.mark.parametrize("p", [0.0, 0.25])
def test_feed_forward_is_the_formula(path, p):
    def fast(*inputs):
        torch.manual_seed(1)
        return path.kernel("feed_forward")(*inputs, p)

    x, w1, b1 = path.draw(500, 48), path.draw(48, 48, scale=0.2), path.draw(48)
    keep = fast(x, w1 * 0, b1 * 0 + 1, torch.eye(48).to(x), b1 * 0) > 0  # every unit on, and shown as it is
    assert keep.double().mean().item() == pytest.approx(1 - p, abs=0.01)
    path.compare(
        fast,
        lambda x, w1, b1, w2, b2: ((x @ w1.T + b1).relu() * keep / (1 - p)) @ w2.T + b2,
        [x, w1, b1, path.draw(48, 48, scale=0.2), path.draw(48)],
        slack=1 if path.dtype == torch.float32 else 5,  # rounding switches a few units
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("vocab", [301, 9000])
def test_the_chunked_loss_is_torchs_cross_entropy(path, vocab, smoothing, monkeypatch):
    monkeypatch.setattr(loss, "chunk_rows", lambda *_: 32)
    labels = torch.randint(vocab, (75,), device=path.device)
    labels[[3, 70]] = IGNORE
    inputs = [path.draw(75, 16), path.draw(vocab, 16, scale=0.5)]
    path.compare(
        lambda x, w: path.kernel("smoothed_loss")(x, w, labels, smoothing)[0],
        lambda x, w: F.cross_entropy(x @ w.T, labels, reduction="sum", label_smoothing=smoothing),
        inputs,
    )
    plain = F.cross_entropy(inputs[0].double() @ inputs[1].double().T, labels, reduction="sum")
    with torch.no_grad():
        assert path.kernel("smoothed_loss")(*inputs, labels, smoothing)[1].item() == pytest.approx(
            plain.item(), rel=path.tolerance
        )


def test_the_fp16_loss_survives_a_label_that_repeats():
    """The summed gradient of its row is far beyond fp16's range; the step's mean is not."""
    x = torch.full((20_000, 4), 8.0, dtype=torch.float16)
    weight = torch.zeros(10, 4, dtype=torch.float16, requires_grad=True)
    (PORTABLE.smoothed_loss(x, weight, torch.zeros(20_000, dtype=torch.long), 0.0)[0] / 20_000).backward()
    assert weight.grad[0].tolist() == pytest.approx([8 * (0.1 - 1)] * 4, rel=0.02)


def crashes(*_, **__):
    raise RuntimeError("no such instruction")


def sees_the_future(*arguments, causal, dropout):
    return PORTABLE.attend(*arguments, causal=False, dropout=dropout)


def never_drops(*arguments, causal, dropout):
    return PORTABLE.attend(*arguments, causal=causal, dropout=0.0)


def drops_too_much(*arguments, causal, dropout):
    return PORTABLE.attend(*arguments, causal=causal, dropout=5 * dropout)


def loses_a_gradient(q, *arguments, **options):
    return PORTABLE.attend(q.detach() + 0 * q, *arguments, **options)


@pytest.mark.parametrize("broken", [crashes, sees_the_future, never_drops, drops_too_much, loses_a_gradient])
def test_a_kernel_that_fails_its_check_is_replaced_and_named(broken, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("polyhead"), "propagate", True)
    candidates = {name: partial(getattr, PORTABLE, name) for name in selection._GPU_MODULES}
    kernels, failed = selection.checked(
        {**candidates, "attend": lambda: broken}, torch.device("cpu"), torch.float32, SHAPES
    )
    assert failed == ["attend"]
    assert kernels.attend is PLAIN.attend and kernels.smoothed_loss is PORTABLE.smoothed_loss
    assert "attend failed its check" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_the_gpu_kernels_pass_their_own_check(dtype):
    kernels, failed = selection.select(torch.device("cuda"), dtype, SHAPES)
    assert not failed and "triton" in kernels.attend.__module__
