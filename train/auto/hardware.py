"""The hardware, as the rules see it."""

import statistics
import time

import numpy as np
import torch

from polyhead.data_pipeline.examples import Examples
from polyhead.train.auto.rules import GAUGE, Hardware
from polyhead.train.config import Config
from polyhead.train.devices import GPUS, peak_rate, training_dtype
from polyhead.train.kernels import PORTABLE
from polyhead.train.nn.config import ModelConfig
from polyhead.train.ranks import Ranks
from polyhead.train.tasks.translation import Translation

_PASSES_IN_A_STEP = 0.85  # their share of its time; the rest is the update


def of_job(config: Config, ranks: Ranks) -> Hardware:
    """All ranks call, and measure at once, as they will train at once."""
    return _described(ranks.device, ranks.size, *ranks.table(_measured(config, ranks.device)).sum(0).tolist())


def planned(config: Config, gpu_name: str | None, ranks: int) -> Hardware:
    """So many of a named GPU, or of this machine's. A host's ranks share its cores."""
    if gpu_name:
        return Hardware(f"{ranks} x {gpu_name}", ranks * GPUS[gpu_name].flops, ranks)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    flops, *rest = _measured(config, device)
    return _described(device, ranks, flops * (ranks if device.type == "cuda" else 1), *rest)


def _measured(config: Config, device: torch.device) -> list[float]:
    dtype = training_dtype(config.precision, config.zero.stage, device)
    flops = max(peak_rate(device, dtype) for _ in range(4))  # a CPU's first readings are low
    gauged = _training_rate(dtype) if device.type == "cpu" and config.train.max_minutes else 0.0
    return [flops, gauged, torch.get_num_threads()]


def _training_rate(dtype: torch.dtype) -> float:
    """FLOP/s of `GAUGE` on this CPU. They follow its caches as much as its arithmetic, so no formula gives them."""
    task = Translation(ModelConfig(**GAUGE._asdict(), norm="pre", dropout=0.1), 4000)
    model, random, rates = task.build(PORTABLE, recompute=False).to(dtype), np.random.default_rng(0), []
    for _ in range(5):
        sentences = [random.integers(task.vocab_size, size=n).tolist() for n in random.integers(8, 25, size=96)]
        start = time.perf_counter()
        batch = task.collate(Examples.of(source=sentences, target=sentences))
        model(batch, 0.1)[0].backward()
        rates.append(batch.flops / (time.perf_counter() - start))
    return _PASSES_IN_A_STEP * statistics.median(rates[1:])


def _described(device: torch.device, ranks: int, flops: float, gauged: float, threads: float) -> Hardware:
    if device.type == "cuda":
        return Hardware(f"{ranks} x {torch.cuda.get_device_name(device)}", flops, ranks)
    name = f"{threads:.0f} CPU thread{'s' * (threads > 1)} of {flops / 1e9:,.0f} GFLOP/s in all"
    return Hardware(name, flops, 0, gauged)
