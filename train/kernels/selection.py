"""Choosing the kernels of a run. A GPU kernel is used only once it has matched its reference on that GPU."""

import importlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE, Layout
from polyhead.train.kernels import PLAIN, PORTABLE, Kernels

log = logging.getLogger(__name__)

# Imported only on a GPU: a CPU build of torch comes without Triton.
_GPU_MODULES = {
    "attend": "triton_attention",
    "dropout_add_norm": "triton_norm",
    "feed_forward": "triton_feed_forward",
    "smoothed_loss": "triton_loss",
}
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 3e-2, torch.bfloat16: 1e-1}


@dataclass(frozen=True)
class Shapes:
    """The model's sizes and rates. Kernels compile for each, so the check runs the code that training will."""

    width: int
    ffn_width: int
    heads: int
    key_width: int
    value_width: int
    vocab_size: int
    dropout: float
    attention_dropout: float


def select(device: torch.device, dtype: torch.dtype, shapes: Shapes) -> tuple[Kernels, list[str]]:
    """The fastest sound kernels, and the names of those that fell back to their reference."""
    if device.type == "cpu":
        return PORTABLE, []
    candidates = {name: partial(_import, module, name) for name, module in _GPU_MODULES.items()}
    return checked(candidates, device, dtype, shapes)


def checked(
    candidates: Mapping[str, Callable[[], Any]], device: torch.device, dtype: torch.dtype, shapes: Shapes
) -> tuple[Kernels, list[str]]:
    chosen = {}
    for name, load in candidates.items():
        try:
            kernel = load()
            _check(name, kernel, device, dtype, shapes)
        except Exception as error:  # compilers and drivers fail in many ways, and none should cost the run
            reason = str(error).strip().rpartition("\n")[2] or type(error).__name__
            log.warning("the fast kernel %s failed its check (%s); using the slower reference", name, reason)
        else:
            chosen[name] = kernel
    return replace(PLAIN, **chosen), [name for name in candidates if name not in chosen]


def _import(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"polyhead.train.kernels.{module}"), name)


def _check(name: str, kernel: Any, device: torch.device, dtype: torch.dtype, shapes: Shapes) -> None:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    def results(function: Any, inputs: list[Tensor], call: Callable[..., Tensor]) -> list[Tensor]:
        inputs = [x.detach().requires_grad_() for x in inputs]
        out = call(function, *inputs)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
        return [out.detach(), *torch.autograd.grad(out, inputs, direction)]

    for inputs, call, rate in _cases(name, draw, shapes, device):
        expected = results(getattr(PLAIN, name), [x.float() for x in inputs], partial(call, p=0.0))
        for got, want in zip(results(kernel, inputs, partial(call, p=0.0)), expected, strict=True):
            error = float((got.float() - want).norm() / want.norm())
            if not error < _TOLERANCES[dtype]:
                raise ArithmeticError(f"it is off by a relative {error:.1e}")
        if rate > 0:
            # Masks differ between kernels, but how far they move the results must not.
            plain = results(getattr(PLAIN, name), [x.float() for x in inputs], partial(call, p=rate))
            fast = results(kernel, inputs, partial(call, p=rate))
            for got, want, undropped in zip(fast, plain, expected, strict=True):
                moved, should = (float((x.float() - undropped).norm() / undropped.norm()) for x in (got, want))
                if not abs(moved - should) < 0.5 * should + _TOLERANCES[dtype]:
                    raise ArithmeticError(f"its dropout moves results by {moved:.2f} instead of {should:.2f}")


def _cases(
    name: str, draw: Callable[..., Tensor], s: Shapes, device: torch.device
) -> Iterator[tuple[list[Tensor], Callable[..., Tensor], float]]:
    """Inputs, how to call a kernel on them at a dropout rate `p`, and the run's rate."""
    tokens = 128
    x = draw(tokens, s.width)
    if name == "attend":
        rows, cols = (Layout.of(n).map(lambda t: t.to(device)) for n in ([1, 70, 24, 33], [40, 3, 19, 66]))
        for keys, causal in ((rows, True), (cols, False)):
            qkv = [draw(tokens, s.heads, width) for width in (s.key_width, s.key_width, s.value_width)]
            yield qkv, partial(_call_attend, rows=rows, cols=keys, causal=causal), s.attention_dropout
    elif name == "dropout_add_norm":
        yield [x, draw(tokens, s.width), draw(s.width), draw(s.width)], lambda f, *t, p: f(*t, p), s.dropout
    elif name == "feed_forward":
        w1, w2 = draw(s.ffn_width, s.width) / s.width**0.5, draw(s.width, s.ffn_width) / s.ffn_width**0.5
        yield [x, w1, draw(s.ffn_width), w2, draw(s.width)], lambda f, *t, p: f(*t, p), 0.0
    else:
        labels = torch.arange(tokens, device=device) * 7919 % s.vocab_size
        labels[5] = IGNORE
        yield [x, draw(s.vocab_size, s.width) / s.width**0.5], lambda f, *t, p: f(*t, labels, 0.1)[0], 0.0


def _call_attend(kernel: Any, *qkv: Tensor, rows: Layout, cols: Layout, causal: bool, p: float) -> Tensor:
    return kernel(*qkv, rows, cols, causal=causal, dropout=p)
