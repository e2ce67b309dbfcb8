"""Find the largest micro-batch that fits in memory whatever sentences it holds, for `train.micro_batch_tokens=auto`."""

from collections.abc import Callable

import torch

from polyhead.data_pipeline.errors import InputError
from polyhead.train.devices import available_host_memory
from polyhead.train.kernels.fused_attention import LONG
from polyhead.train.trainer.setup import Setup

# Training may use this share of the free memory. The rest is left for fragmentation, validation and checkpoints.
USABLE = {"cpu": 0.7, "cuda": 0.85}
_VALIDATION_BYTES = 2e9  # for decoding; validation also takes an fp32 model, and as much again to gather it


def largest(fits: Callable[[int], bool], low: int, high: int) -> int | None:
    """Bisect for the largest size from `low` to `high` that fits, to within 5%. Return None if none fits."""
    if fits(high):
        return high
    if not fits(low):
        return None
    while high - low > max(1, low // 20):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def find(setup: Setup, longest: int, share: int, ranks: int, ranks_on_host: int) -> int:
    """Return the most tokens that a micro-batch can hold on this rank, or raise `InputError` if the model does not fit.

    `longest` is the length of the corpus's longest sentence. `share` is the most tokens that a rank gets in a step, and
    so an upper bound on the size that is needed.
    """
    gpu = setup.device.type == "cuda"
    if gpu:
        torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info(setup.device)[0] if gpu else available_host_memory() / ranks_on_host
    usable = USABLE[setup.device.type] * free
    state, update = setup.state_bytes(setup.config.zero.stage, ranks)
    if setup.use_graphs:  # the graphs never give their memory back, so validation needs room of its own
        usable = min(usable, free - _VALIDATION_BYTES - 8 * setup.cost.parameters)
    found = None
    if update < free:
        fits = (
            _fits_by_trial(setup, longest, usable - state) if gpu else _fits_by_formula(setup, longest, usable - state)
        )
        found = largest(fits, longest, max(longest, share))
    if found is None:
        raise InputError(
            f"this model does not fit: a rank has {free / 1e9:.1f} GB free, and needs {update / 1e9:.1f} GB for "
            f"weights and optimizer, and room for a sentence of {longest:,} tokens. `polyhead plan` shows what a "
            "higher zero.stage, more ranks, zero.offload or train.activation_checkpointing would save."
        )
    return found


def _fits_by_formula(setup: Setup, longest: int, room: float) -> Callable[[int], bool]:
    """Return a test of whether a micro-batch's calculated activations fit in `room` bytes.

    A host that runs out of memory kills the process, so on a CPU the size is calculated and not tried.
    """
    lengths = longest, min(longest, LONG - 1)  # attention may store its weights at the second and not at the first
    return lambda tokens: max(setup.activation_bytes(tokens, length) for length in lengths) <= room


def _fits_by_trial(setup: Setup, longest: int, room: float) -> Callable[[int], bool]:
    """Return a test of whether a micro-batch fits in `room` bytes, which runs a real pass over the longest sentences.

    It uses a model without DeepSpeed, so that running out of memory cannot hang the other ranks.
    """
    with torch.device(setup.device):
        model = setup.build().to(setup.dtype)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None

    def fits(tokens: int) -> bool:
        if setup.activation_bytes(tokens, longest) > 2 * room:
            return False
        batch = setup.task.synthetic(-(-tokens // longest), longest).to(setup.device)
        before = torch.cuda.memory_allocated(setup.device)
        torch.cuda.reset_peak_memory_stats(setup.device)
        try:
            model(batch, setup.config.train.label_smoothing)[0].backward()
        except torch.OutOfMemoryError:
            return False
        return torch.cuda.max_memory_allocated(setup.device) - before <= room

    return fits
