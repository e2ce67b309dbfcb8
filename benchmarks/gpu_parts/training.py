"""Time Transformer-big's steps beside those of the plain loop, profile them, and train each variant for a few steps."""

import gc
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import train_speed
import turns
from torch import Tensor, profiler

from gpu_parts.report import SPEED, TRAINING
from gpu_parts.setting import BATCH_TOKENS, BIG, FOLDER, REHEARSAL, TIMED_STEPS, WARMUP_STEPS, case, record
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.launch import job
from polyhead.launch.config import groups, load_config
from polyhead.train.devices import peak_memory, synchronize, tune_host
from polyhead.train.distributed.ranks import Ranks

_PROFILED_STEPS, _PROFILED_ROWS = 2, 20
_VARIANT_STEPS = 12


def _train(overrides: list[str], ranks: Ranks, steps: int, after_step: Callable[[int, int, Tensor], None]) -> str:
    """Run the real training loop without saving or validating, and return how it ran its steps.

    `after_step` gets each step's number, its target tokens on all ranks, and this rank's summed loss.
    """
    from polyhead.train.storage.checkpoint import TrainerState
    from polyhead.train.trainer.trainer import Trainer  # DeepSpeed must be imported after `Ranks` has chosen a device

    gc.collect()  # the previous case's engine lies in reference cycles
    if ranks.device.type == "cuda":
        torch.cuda.empty_cache()
    tune_host(ranks.device, ranks.on_these_cores)
    config, state = load_config([*BIG, "eval.every_steps=0", *overrides]), TrainerState()
    trainer: Any = Trainer(config, Dataset.open(config.data), state, ranks)
    step = trainer.engine.step

    def observed(batches: Any, tokens: int, lr: float) -> Tensor:
        loss = step(batches, tokens, lr)
        if state.step <= steps:  # several ranks take one more step before they agree to stop
            after_step(state.step, tokens, loss)
        return loss

    trainer.engine.step, trainer._save = observed, lambda: None
    trainer.train(None, lambda: state.step >= steps)
    if skipped := int(trainer.engine.guard.skipped) * (trainer.engine.loss_scale is None):
        raise ArithmeticError(f"{skipped} gradients were not finite")
    return ", ".join(filter(None, [str(trainer.setup.dtype).removeprefix("torch."), trainer.engine.method]))


def big(*cases: str) -> int:
    """Time the steps with each case's overrides. On one GPU, the first case is profiled as well."""

    def work(_: object, ranks: Ranks) -> int:
        failed: list[str] = []
        for overrides in cases:
            with case(TRAINING, {"Setup": f"Polyhead {overrides}".strip(), "GPUs": ranks.size}, failed) as row:
                row["Method"] = _time(overrides.split(), ranks, row, ranks.size == 1 and overrides == cases[0])
        return int(bool(failed))

    return job.launch(lambda: True, work)


def _time(overrides: list[str], ranks: Ranks, row: dict[str, Any], profiled: bool) -> str:
    """Put the speed of the steps after the warm-up into `row`, and return how they were run."""
    last, start, counted, trace = WARMUP_STEPS + TIMED_STEPS, 0.0, 0, profiler.profile()

    def after_step(step: int, tokens: int, _: Tensor) -> None:
        nonlocal start, counted
        counted += tokens
        if step in (WARMUP_STEPS, last, last + _PROFILED_STEPS):
            synchronize(ranks.device)
        if step == WARMUP_STEPS:
            if ranks.device.type == "cuda":
                torch.cuda.reset_peak_memory_stats()
            start, counted = time.perf_counter(), 0
        elif step == last:
            seconds = time.perf_counter() - start
            row[SPEED], row["ms a step"] = round(counted / seconds), round(1e3 * seconds / TIMED_STEPS, 1)
            row["Peak GB"] = round(peak_memory(ranks.device) / 1e9, 1)
            if profiled:
                trace.start()
        elif step == last + _PROFILED_STEPS:
            trace.stop()
            _record_profile(trace, ranks.device)

    batch = f"train.batch_tokens={BATCH_TOKENS * ranks.size}"
    return _train([batch, *overrides], ranks, last + _PROFILED_STEPS * profiled, after_step)


def _record_profile(trace: profiler.profile, device: torch.device) -> None:
    """Record the GPU's costliest kernels, or in a rehearsal the CPU's operators, and write the trace for Perfetto."""
    gpu = device.type == "cuda"
    kind = torch.autograd.DeviceType.CUDA if gpu else torch.autograd.DeviceType.CPU
    events = [event for event in trace.key_averages() if event.device_type == kind and not event.is_user_annotation]
    costs = [(e.self_device_time_total if gpu else e.self_cpu_time_total, e.count, e.key) for e in events]
    total = (sum(cost[0] for cost in costs), sum(cost[1] for cost in costs), "all")
    for microseconds, calls, name in [total, *sorted(costs, reverse=True)[:_PROFILED_ROWS]]:
        figures = {"ms": round(microseconds / 1e3 / _PROFILED_STEPS, 2), "Calls": calls // _PROFILED_STEPS}
        record("Profile of a step", {"Kernel": name[:100], **figures})
    trace.export_chrome_trace(str(Path(os.environ["OUT"], "profile.json.gz")))


def plain_loop() -> int:
    """Time the loop of `contenders/run_plain.py` with the same model, pairs and batch size."""
    precision = "fp32" if REHEARSAL or not torch.cuda.is_bf16_supported(including_emulation=False) else "bf16"
    options = Namespace(inner_dropout=0.0, batch_tokens=BATCH_TOKENS, device="cpu" if REHEARSAL else "cuda")
    options.warmup_steps, options.steps = WARMUP_STEPS, TIMED_STEPS
    (folder := FOLDER / "plain").mkdir()
    described, _ = train_speed.make_job(options, load_config([*BIG, f"precision={precision}"]), folder)
    result, memory = turns.script("run_plain", {**described, "seed": 1}, Path(sys.executable), {})
    row = {"Setup": "Plain PyTorch loop", "GPUs": 1, SPEED: round(result["target_tokens"] / result["seconds"])}
    row["ms a step"] = round(1e3 * result["seconds"] / TIMED_STEPS, 1)
    record(TRAINING, {**row, "Peak GB": round((result["gpu_bytes"] or memory) / 1e9, 1), "Method": precision})
    return 0


def variants() -> int:
    """Train a small model of each variant for a few steps, in which its loss must fall."""
    size = [] if REHEARSAL else ["model=small"]
    settings = [*size, f"train.batch_tokens={min(BATCH_TOKENS, 4096)}", "optim.warmup_steps=2"]
    settings.append(f"optim.lr={1e-2 if REHEARSAL else 1e-3}")

    def train(name: str, ranks: Ranks, row: dict[str, Any]) -> None:
        losses: list[float] = []
        row["Method"] = _train(
            [*settings, f"variant={name}"], ranks, _VARIANT_STEPS, lambda _, n, loss: losses.append(float(loss) / n)
        )
        if not losses[-1] < losses[0]:
            raise ArithmeticError(f"the loss went from {losses[0]} to {losses[-1]}")
        row |= {"First loss": round(losses[0], 3), f"After {_VARIANT_STEPS} steps": round(losses[-1], 3)}

    def work(_: object, ranks: Ranks) -> int:
        failed: list[str] = []
        for name in groups()["variant"]:
            with case("Variants", {"Variant": name}, failed) as row:
                train(name, ranks, row)
        return int(bool(failed))

    return job.launch(lambda: True, work)
