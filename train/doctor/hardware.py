"""Check each rank's device and torch build, and whether any rank computes more slowly than the rest."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from polyhead.data_pipeline.errors import Failure
from polyhead.train.devices import available_host_memory, synchronize
from polyhead.train.doctor.check import Check, Context, alike, spans
from polyhead.train.doctor.report import Finding
from polyhead.train.engine.engine import check_precision

_TAKEN_SHARE = 0.15  # a GPU with more of its memory in use is probably running someone else's process
_ROUNDS, _ROUND_SECONDS = 10, 0.2
# A rank gets a note below the first share of the usual speed, and fails below the second. The scheduler alone can
# halve one CPU rank's speed for seconds, when it leaves two processes on one core and one on another.
_SLOW = {"cuda": (0.92, 0.8), "cpu": (0.7, 0.35)}
_SLOW_ADVICE = {
    "cuda": "Look there for other processes, heat or a power limit with `nvidia-smi -q -d PERFORMANCE,PIDS`",
    "cpu": "Look there for other processes with `top`, and give every rank the same number of cores",
}


def _describe(context: Context) -> dict[str, Any]:
    """Describe this rank's device and torch build, after checking that they can train at all."""
    device = context.device
    context.ranks.check_devices()
    check_precision(context.dtype)
    # Sums of small whole numbers are exact in any order.
    matrix = torch.randint(-3, 4, (128, 128), generator=torch.Generator().manual_seed(0))
    on_device = matrix.to(device, torch.float32)
    if not torch.equal(torch.mm(on_device, on_device).cpu().long(), matrix @ matrix):
        raise Failure(f"{device} gets a matrix product wrong. Leave its host out, and tell the administrator.")
    facts: dict[str, Any] = {
        "host": socket.gethostname(),
        "device": str(device),
        "name": "CPU",
        "torch": torch.__version__,
        "precision": str(context.dtype).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "free_host_bytes": available_host_memory(),
        "unused_gpu": device.type == "cpu" and Path("/dev/nvidiactl").exists(),
    }
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        facts |= {
            "name": torch.cuda.get_device_name(device),
            "capability": ".".join(map(str, torch.cuda.get_device_capability(device))),
            "cuda": torch.version.cuda,
            "nccl": ".".join(map(str, torch.cuda.nccl.version())),
            "free_bytes": free,
            "bytes": total,
        }
    return facts


def _judge_devices(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    def line(facts: dict[str, Any]) -> str:
        device, build = f"CPU, {facts['threads']} thread{'s' * (facts['threads'] > 1)} a rank", facts["torch"]
        if "cuda" in facts:
            device = f"{facts['name']} with {facts['bytes'] / 1e9:.0f} GB, compute capability {facts['capability']}"
            build += f" (CUDA {facts['cuda']}, NCCL {facts['nccl']})"
        return f"on {facts['host']}: {device}; torch {build}; trains in {facts['precision']}"

    for text, ranks in alike({rank: line(facts) for rank, facts in found.items()}).items():
        yield Finding("ok", f"{spans(ranks)} {text}")
    kinds = alike({r: f"{facts['device'].partition(':')[0]} in {facts['precision']}" for r, facts in found.items()})
    if len(kinds) > 1:
        message = "the ranks would train differently: " + "; ".join(f"{spans(r)} on {k}" for k, r in kinds.items())
        advice = "Use hosts with the same kind of device, or set a precision= that all of them have."
        yield Finding("failed", message, advice, min(kinds.values(), key=len))
    if unused := [rank for rank, facts in found.items() if facts.get("unused_gpu")]:
        advice = "If that is not meant, install a CUDA build of torch, and check CUDA_VISIBLE_DEVICES."
        yield Finding("note", f"{name(unused)}: the host has a GPU, but training would use the CPU", advice, unused)
    taken = [r for r, facts in found.items() if facts.get("free_bytes", 1) < (1 - _TAKEN_SHARE) * facts.get("bytes", 1)]
    if taken:
        message = f"{name(taken)}: over {_TAKEN_SHARE:.0%} of the GPU's memory is in use already"
        yield Finding("note", message, "`nvidia-smi` shows whose process has it.", taken)


def _time_products(context: Context) -> dict[str, Any]:
    """Measure this rank's sustained FLOP/s in several rounds. All ranks do so at once, as they will train at once."""
    device = context.device
    size, dtype = (4096, context.dtype) if device.type == "cuda" else (256, torch.float32)
    a = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    out, rates = torch.mm(a, a), []
    for _ in range(_ROUNDS):
        synchronize(device)
        start, products = time.perf_counter(), 0
        while not products or time.perf_counter() - start < _ROUND_SECONDS:
            for _ in range(10):  # a GPU gets a queue of them, so that it does not wait for the host
                torch.mm(a, a, out=out)
            synchronize(device)
            products += 10
        rates.append(2 * size**3 * products / (time.perf_counter() - start))
    return {"device": device.type, "flops_per_second": rates}


def _judge_speed(found: dict[int, Any], name: Callable[[list[int]], str]) -> Iterator[Finding]:
    """Call a rank slow only if even its best round is far below the usual rank's median round.

    Other work on a busy machine comes and goes, so it spoils some rounds of every rank but not all rounds of one.
    """
    rates = {rank: facts["flops_per_second"] for rank, facts in found.items()}
    usual = statistics.median_high(map(statistics.median, rates.values()))
    shares = {rank: max(own) / usual for rank, own in rates.items()}
    yield Finding("ok", f"the median rank multiplies matrices at {usual / 1e9:,.0f} GFLOP/s")
    grades = {r: sum(shares[r] < bound for bound in _SLOW[facts["device"]]) for r, facts in found.items()}
    for grade, ranks in alike(grades).items():
        if grade:
            best = max(shares[rank] for rank in ranks)
            message = f"{name(ranks)}: slower than the rest, with at best {best:.0%} of that speed"
            advice = f"Each step waits for the slowest rank. {_SLOW_ADVICE[found[ranks[0]]['device']]}."
            yield Finding("failed" if grade == 2 else "note", message, advice, ranks)


DEVICES = Check(
    "devices",
    _describe,
    _judge_devices,
    "Run `nvidia-smi` on that host. If it works, install the torch build that suits the GPU and its driver.",
)
SPEED = Check("speed", _time_products, _judge_speed, "Look for Xid errors in that host's `dmesg`.", needs=("devices",))
