"""Choose between our attention kernel and torch's for a run on GPUs: once, and alike on all ranks."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.loading.loader import Loader, packs_in_step
from polyhead.train.distributed.ranks import Ranks
from polyhead.train.kernels import PLAIN, attention_race, padded_attention, selection
from polyhead.train.kernels.attention_race import Times
from polyhead.train.kernels.fused_attention import LONG
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.trainer.setup import Setup

log = logging.getLogger(__name__)

_TIMED_TOKENS, _TIMED_PACKS = 8192, 64  # A micro-batch of this size already keeps a GPU busy.
_LONGEST = 1024  # torch's attention stores its weights, which beyond this length would fill the memory.


def choose_attention(setup: Setup, data: Dataset, state: TrainerState, ranks: Ranks) -> None:
    """Give `setup` torch's attention, and no CUDA graphs, if that is clearly faster. Every rank must call this.

    The two kernels draw different dropout masks. So `state` keeps the choice, and a resumed run is timed again only on
    other GPUs or in another precision.
    """
    if setup.kernels is PLAIN or _name(setup.device) == "cpu":
        return
    hardware = f"{' + '.join(sorted(set(ranks.all_gather_object(_name(setup.device)))))} {setup.dtype}"
    if state.step and not state.attention:  # The run began when there was no choice.
        state.attention = {hardware: "triton"}
    if hardware not in state.attention:
        times = ranks.all_gather_object(_time(setup, data, ranks.size))
        state.attention = state.attention | {hardware: "torch" if attention_race.torch_wins(times) else "triton"}
        ours, theirs, _ = map(max, zip(*times, strict=True))
        if math.isfinite(ours + theirs):
            message = "attention takes %.2f ms with our Triton kernel and %.2f ms with torch's products; using %s"
            log.info(message, 1e3 * ours, 1e3 * theirs, state.attention[hardware])
    if state.attention[hardware] == "torch":
        setup.kernels, setup.use_graphs = replace(setup.kernels, attend=padded_attention.by_products), False


def _name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _time(setup: Setup, data: Dataset, ranks: int) -> Times:
    """Time both kernels on this rank. Where ours failed its check, the reference has taken its place."""
    config = setup.config
    shapes = selection.Shapes.of(config.model, len(data.vocabulary))

    def timed(attend: Callable[..., torch.Tensor], lengths: np.ndarray) -> float:
        return attention_race.seconds(attend, lengths, setup.device, setup.dtype, shapes)

    try:
        lengths = _sample_lengths(setup, data, ranks)
        # A micro-batch size that the user has set may leave no room for the weights of long sequences.
        has_room = config.train.micro_batch_tokens == "auto" or lengths @ lengths < LONG * lengths.sum()
        if has_room and data.manifest.splits["train"].longest <= _LONGEST:
            selection.check("attend", padded_attention.by_products, setup.device, setup.dtype, shapes)
            ours = timed(setup.kernels.attend, lengths)
            return Times(ours, timed(padded_attention.by_products, lengths), setup.use_graphs)
    except Exception as error:  # Memory may run out, for one, and the run can do without the comparison.
        log.warning("the attention kernels could not be timed (%s)", str(error).partition("\n")[0])
    return Times(0.0, math.inf, setup.use_graphs)


def _sample_lengths(setup: Setup, data: Dataset, ranks: int) -> np.ndarray:
    """Return the lengths of the sequences in a micro-batch like the run's first. They are the same on every rank."""
    config, packs, split = setup.config, data.splits["train"], data.manifest.splits["train"]
    wanted = config.train.micro_batch_tokens
    tokens = max(split.longest, min(_TIMED_TOKENS, wanted) if isinstance(wanted, int) else _TIMED_TOKENS)
    share = min(_TIMED_PACKS, math.ceil(packs_in_step(split, config.train.batch_tokens) / ranks))
    loader = Loader(packs, data.order(config.run.seed), share, tokens, setup.task.collate, fetch=packs.fetch)
    batch = replace(loader, draw=lambda pack, _: setup.task.draw(pack, np.random.default_rng(0))).micro_batches(0)[0]
    return max((layout.lengths for layout in batch.layouts.values()), key=np.sum)
