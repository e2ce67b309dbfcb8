"""This module runs a trained model in fp32, bf16 or fp16, and recovers from an overflow of fp16.

fp16 ends at 65,504, which the activations of a model trained in fp32 or bf16 may pass. The infinity then becomes NaN in
the next norm or softmax and reaches the output, so checking the output is enough. bf16 has the range of fp32.
"""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from polyhead.data_pipeline.errors import InputError
from polyhead.train.devices import DTYPES
from polyhead.train.search import Decoder

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=nn.Module)
Result = TypeVar("Result")
Reader = Callable[[Sequence[int]], Tensor]

_warned: WeakSet[nn.Module] = WeakSet()


def placed(model: Model, device: torch.device, precision: str) -> Model:
    """Move the model to the device and convert it to the precision, in place."""
    if precision == "int8":
        raise InputError("torch does not run a model in int8. Add --engine ctranslate2.")
    if not isinstance(precision, str) or precision not in DTYPES:
        raise InputError(f"there is no precision {precision}. The choices are {', '.join(DTYPES)}.")
    if precision == "bf16" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        raise InputError("this GPU has no bf16. Choose the precision fp16 or fp32.")
    if precision == "fp16":
        for name, weight in model.named_parameters():
            if not weight.half().isfinite().all():
                raise InputError(f"the model's {name} holds numbers too large for fp16. Choose bf16 or fp32.")
    return model.to(device, DTYPES[precision])


def can_overflow(model: nn.Module) -> bool:
    """Return whether the model computes in fp16."""
    return next(model.parameters()).dtype == torch.float16


def without_overflow(model: Model, compute: Callable[[Model], Result]) -> Result:
    """Return `compute(model)`. If that overflows in fp16, warn once and compute it again on an fp32 copy.

    The result is a tensor or an array, or a tuple whose tensors and arrays are checked. Nothing is raised, so the ranks
    of a validation stay in step when only one of them overflows.
    """
    result = compute(model)
    return compute(_in_fp32(model)) if can_overflow(model) and not _is_finite(result) else result


def reader_without_overflow(model: Model, make_reader: Callable[[Model], Reader]) -> Reader:
    """Return a language model's reader. If fp16 overflows, it reads the text again in fp32, and stays in fp32."""
    read = make_reader(model)
    if not can_overflow(model):
        return read
    history: list[Sequence[int]] | None = []

    def checked(tokens: Sequence[int]) -> Tensor:
        nonlocal read, history
        logits = read(tokens).cpu()  # The caller needs them on the host, so the check adds no wait for the device.
        if history is not None:
            history.append(tokens)
            if not _is_finite(logits):
                read = make_reader(_in_fp32(model))
                for earlier in history:
                    logits = read(earlier)
                history = None
        return logits

    return checked


class Watched:
    """This `Decoder` notes on the device whether another one overflows, so that a search need not check each step."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self.checksum: Tensor | float = 0.0  # It is finite unless a step has overflowed.

    def step(self, tokens: Tensor) -> Tensor:
        scores = self._decoder.step(tokens)
        self.checksum = self.checksum + scores[:, 0].sum()  # One bad logit makes its whole row NaN.
        return scores

    def select(self, hypotheses: Tensor, sentences: Tensor | None) -> None:
        self._decoder.select(hypotheses, sentences)


def _is_finite(result: Any) -> bool:
    parts = result if isinstance(result, tuple) else (result,)
    return all(torch.as_tensor(part).isfinite().all() for part in parts if isinstance(part, Tensor | np.ndarray))


def _in_fp32(model: Model) -> Model:
    """Return an fp32 copy. The model itself stays as it is, since other threads may be running it."""
    if model not in _warned:
        _warned.add(model)
        log.warning("the model overflows fp16, so the inputs on which it does are run again in fp32. Prefer bf16")
    return deepcopy(model).float()
