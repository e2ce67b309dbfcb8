"""Compare a training step's time and peak memory in Polyhead and in `transformers`, in interleaved turns.

Each turn is a process of its own. Polyhead's step is its engine's, DeepSpeed included; the other is a plain loop with
SDPA attention. Both have fused AdamW and clip the gradient. `+allocator` gives `transformers` Polyhead's settings for
malloc, which are faster and hold more memory.

A model is a file in steps/ with: OVERRIDES, VOCAB_SIZE, FACTS, `batch(task)`, `theirs(config)`, and `inputs(batch)`,
the arguments with which that model returns its mean loss.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from turns import ALLOCATOR, HERE

from polyhead.launch.config import load_config
from polyhead.train.devices import release_host_memory, synchronize, tune_host
from polyhead.train.trainer.setup import Setup

CONTENDERS = ("polyhead", "transformers", "transformers+allocator")
RATE = 1e-4


def our_step(setup: Setup, batch: Any) -> Callable[[], object]:
    from polyhead.train.distributed.ranks import Ranks

    ranks = Ranks()
    from polyhead.train.engine.engine import Engine

    tune_host(setup.device, 1)
    engine = Engine(setup.build, setup.config, setup.dtype, ranks, kernels=setup.kernels, use_graphs=setup.use_graphs)
    release_host_memory()
    return lambda: engine.step([engine.stage_batch(batch)], batch.count, RATE)


def their_step(setup: Setup, batch: Any, case: Any) -> Callable[[], object]:
    model = case.theirs(setup.config).to(setup.device).train()
    if (count := sum(parameter.numel() for parameter in model.parameters())) != setup.cost.parameters:
        raise SystemExit(f"the models differ: {count:,} parameters against Polyhead's {setup.cost.parameters:,}")
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)

    def step() -> None:
        with torch.autocast(setup.device.type, setup.dtype, enabled=setup.dtype != torch.float32):
            loss = model(**case.inputs(batch.to(setup.device))).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def take_turn(options: argparse.Namespace) -> dict[str, float]:
    case, device = import_module(f"steps.{options.model}"), torch.device(options.device)
    config = load_config([*case.OVERRIDES, "optim=adam", "optim.clip_norm=1", *options.set])
    setup = Setup(config, case.VOCAB_SIZE, device, facts=case.FACTS)
    batch = case.batch(setup.task)
    step = our_step(setup, batch) if options.turn == "polyhead" else their_step(setup, batch, case)
    times = []
    for _ in range(options.warmup_steps + options.steps):
        start = time.perf_counter()
        step()
        synchronize(device)
        times.append(time.perf_counter() - start)
    on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory = torch.cuda.max_memory_reserved() if device.type == "cuda" else on_host
    return {"seconds": statistics.median(times[options.warmup_steps :]), "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", choices=sorted(path.stem for path in (HERE / "steps").glob("[!_]*.py")))
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    add("--turns", type=int, default=3)
    add("--steps", type=int, default=5, help="timed in each turn")
    add("--warmup-steps", type=int, default=2)
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--set", nargs="*", default=[], metavar="KEY=VALUE", help="overrides; the model's reach both sides")
    add("--turn", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turn:
        print(json.dumps(take_turn(options)))
        return
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in options.contenders}
    for _ in range(options.turns):
        for name, taken in turns.items():
            env = {**os.environ, "DS_ACCELERATOR": options.device, **(ALLOCATOR if "+" in name else {})}
            done = subprocess.run([sys.executable, *sys.argv, "--turn", name], env=env, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{name} failed:\n{done.stderr[-3000:]}")
            taken.append(json.loads(done.stdout.splitlines()[-1]))
    print(f"{'':24}seconds a step (range)    peak memory, GB")
    for name, taken in turns.items():
        seconds, memory = ([turn[key] for turn in taken] for key in ("seconds", "memory"))
        spread = f"{statistics.median(seconds):.3f} ({min(seconds):.3f}-{max(seconds):.3f})"
        print(f"{name:24}{spread:26}{max(memory) / 1e9:.2f}")


if __name__ == "__main__":
    main()
