"""This module chooses a run's kernels. A compiled kernel is used only once it has matched its reference there."""

import importlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE, Layout
from polyhead.train.kernels import PLAIN, PORTABLE, Kernels, compile_cache
from polyhead.train.kernels.cpu import library

log = logging.getLogger(__name__)

# These are imported only on a GPU, because a CPU build of torch comes without Triton.
_GPU_MODULES = {
    "attend": "triton_attention",
    "dropout_add_norm": "triton_norm",
    "feed_forward": "triton_feed_forward",
    "smoothed_loss": "triton_loss",
}
_CPU_MODULES = {
    "attend": "cpu.attention",
    "smoothed_loss": "cpu.loss",
    **dict.fromkeys(("linear", "feed_forward", "products"), "cpu.linear"),
    **dict.fromkeys(("dropout_add", "dropout_add_norm", "norm", "rotate"), "cpu.rows"),
}
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 3e-2, torch.bfloat16: 1e-1}
_MOST_MASKS = 16


@dataclass(frozen=True)
class Shapes:
    """This class holds a model's sizes and dropout probabilities.

    Kernels are compiled for these values, so the check runs the same code as training will.
    """

    width: int
    ffn_width: int
    heads: int
    key_width: int
    value_width: int
    vocab_size: int
    dropout: float
    attention_dropout: float

    @classmethod
    def of(cls, model: Any, vocab_size: int) -> "Shapes":
        """Return the shapes of a `ModelConfig`, a class that this lower layer may not import."""
        key_width, value_width = model.head_widths
        sizes = (model.width, model.ffn_width, model.heads, key_width, value_width, vocab_size)
        return cls(*sizes, model.dropout, model.attention_dropout)


def select(device: torch.device, dtype: torch.dtype, shapes: Shapes) -> tuple[Kernels, list[str]]:
    """Return the device's fast kernels that are correct, and the names of those that fell back to their reference."""
    if device.type != "cpu":
        compile_cache.keep_local()
    elif not library.is_available():
        return PORTABLE, []
    modules = _CPU_MODULES if device.type == "cpu" else _GPU_MODULES
    return checked({name: partial(_import, module, name) for name, module in modules.items()}, device, dtype, shapes)


def checked(
    candidates: Mapping[str, Callable[[], Any]], device: torch.device, dtype: torch.dtype, shapes: Shapes
) -> tuple[Kernels, list[str]]:
    """Load and check each candidate. Return the kernels to use, and the names of the candidates that failed."""
    chosen = {}
    for name, load in candidates.items():
        try:
            kernel = load()
            check(name, kernel, device, dtype, shapes)
        except Exception as error:  # compilers and drivers fail in many ways, and none should cost the run
            reason = str(error).strip().rpartition("\n")[2] or type(error).__name__
            log.warning("the fast kernel %s failed its check (%s); using the slower reference", name, reason)
        else:
            chosen[name] = kernel
    return replace(PLAIN, **chosen), [name for name in candidates if name not in chosen]


def _import(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"polyhead.train.kernels.{module}"), name)


def check(name: str, kernel: Any, device: torch.device, dtype: torch.dtype, shapes: Shapes) -> None:
    """Raise an ArithmeticError if the kernel's outputs or gradients differ too much from the reference's."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    def results(function: Any, inputs: list[Tensor], call: Callable[..., Tensor]) -> list[Tensor]:
        inputs = [x.detach().requires_grad_() for x in inputs]
        out = call(function, *inputs)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
        return [out.detach(), *torch.autograd.grad(out, inputs, direction)]

    for inputs, call, probability in _cases(name, draw, shapes, device):
        expected = results(getattr(PLAIN, name), [x.float() for x in inputs], partial(call, p=0.0))
        for got, want in zip(results(kernel, inputs, partial(call, p=0.0)), expected, strict=True):
            error = float((got.float() - want).norm() / want.norm())
            if not error < _TOLERANCES[dtype]:
                raise ArithmeticError(f"it is off by a relative {error:.1e}")
        if probability > 0:
            dropping = partial(call, p=probability)
            fast = partial(results, kernel, inputs, dropping)
            plain = partial(results, getattr(PLAIN, name), [x.float() for x in inputs], dropping)
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                torch.manual_seed(0)  # Every rank and every start of a run must come to the same kernels.
                _check_dropout(fast, plain, expected, _TOLERANCES[dtype])


def _check_dropout(
    fast: Callable[[], list[Tensor]], plain: Callable[[], list[Tensor]], undropped: list[Tensor], tolerance: float
) -> None:
    """Raise an ArithmeticError unless dropout moves a kernel's results about as far as it moves the reference's.

    Their masks differ, and one mask's effect on a narrow model varies widely. So it is averaged over more masks for as
    long as the two disagree.
    """

    def squared_distances(results: list[Tensor]) -> Tensor:
        pairs = zip(results, undropped, strict=True)
        return torch.stack([(x.float() - still).norm() / still.norm() for x, still in pairs]).square()

    squares = []
    for _ in range(_MOST_MASKS):
        squares.append(torch.stack([squared_distances(fast()), squared_distances(plain())]))
        moved, should = torch.stack(squares).mean(0).sqrt()
        agrees = (moved - should).abs() < 0.5 * should + tolerance
        if agrees.all():
            return
    raise ArithmeticError(f"its dropout moves results by {moved[~agrees][0]:.2f} instead of {should[~agrees][0]:.2f}")


def _cases(
    name: str, draw: Callable[..., Tensor], s: Shapes, device: torch.device
) -> Iterator[tuple[list[Tensor], Callable[..., Tensor], float]]:
    """Yield test cases: the inputs, a function that calls a kernel on them with dropout `p`, and the `p` to test."""
    tokens = 128
    x = draw(tokens, s.width)
    if name == "attend":
        rows, cols = (Layout.of(n).map(lambda t: t.to(device)) for n in ([1, 70, 24, 33], [40, 3, 19, 66]))
        for keys, causal in ((rows, True), (cols, False)):
            qkv = [draw(tokens, s.heads, width) for width in (s.key_width, s.key_width, s.value_width)]
            yield qkv, partial(_call_attend, rows=rows, cols=keys, causal=causal), s.attention_dropout
    elif name == "dropout_add_norm":
        yield [x, draw(tokens, s.width), draw(s.width), draw(s.width)], lambda f, *t, p: f(*t, p), s.dropout
    elif name == "dropout_add":
        yield [x, draw(tokens, s.width)], lambda f, *t, p: f(*t, p), s.dropout
    elif name == "norm":
        yield [x, draw(s.width), draw(s.width)], lambda f, *t, p: f(*t), 0.0
    elif name == "rotate":
        positions = torch.arange(tokens, dtype=torch.int32, device=device)
        yield [draw(tokens, s.heads, s.key_width + s.key_width % 2)], lambda f, x, p: f(x, positions, 10000.0), 0.0
    elif name == "products":  # It has no gradient of its own.
        a, plus = draw(2, s.width, tokens), draw(2, s.width, s.width)
        yield [draw()], lambda f, one, p: one * f(a.to(one), a.to(one).mT, plus.to(one), alpha=0.5, beta=3.0), 0.0
    elif name == "linear":
        yield [x, draw(s.ffn_width, s.width), draw(s.ffn_width)], lambda f, *t, p: f(*t), 0.0
    elif name == "feed_forward":
        w1, w2 = draw(s.ffn_width, s.width) / s.width**0.5, draw(s.width, s.ffn_width) / s.ffn_width**0.5
        yield [x, w1, draw(s.ffn_width), w2, draw(s.width)], lambda f, *t, p: f(*t, p), 0.0
    else:
        labels = torch.arange(tokens, device=device) * 7919 % s.vocab_size
        labels[5] = IGNORE
        yield [x, draw(s.vocab_size, s.width) / s.width**0.5], lambda f, *t, p: f(*t, labels, 0.1)[0], 0.0


def _call_attend(kernel: Any, *qkv: Tensor, rows: Layout, cols: Layout, causal: bool, p: float) -> Tensor:
    return kernel(*qkv, rows, cols, causal=causal, dropout=p)
