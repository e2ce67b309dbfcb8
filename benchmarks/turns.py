"""Run one turn of a contender in a process of its own, and measure its speed and its peak memory."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
# What `polyhead.train.devices.tune_host` sets through mallopt.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclass(frozen=True)
class Turn:
    """Holds what was measured in one turn of a contender."""

    tokens_per_s: float
    memory: float  # bytes: on a CPU, the peaks of the training process and its children; on a GPU, torch's reserve
    data_wait: float | None = None


def script(name: str, job: Mapping[str, Any], python: Path, env: Mapping[str, str]) -> tuple[dict[str, Any], int]:
    """What a script of `contenders/` reports of a job, and its peak memory."""
    folder = Path(job["workdir"])
    (folder / "job.json").write_text(json.dumps(job))
    command = [python, HERE / "contenders" / f"{name}.py", folder / "job.json", folder / "result.json"]
    memory = watch(command, env, folder / f"{name}.log", lambda: False)
    return json.loads((folder / "result.json").read_text()), memory


def driver(name: str, job: Mapping[str, Any], python: Path, env: Mapping[str, str]) -> Turn:
    result, memory = script(f"run_{name}", job, python, env)
    return Turn(result["target_tokens"] / result["seconds"], result["gpu_bytes"] or memory)


def deepspeed(overrides: Sequence[str]) -> list[object]:
    """The command that users run, on one device."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = (sys.executable, "-m", "deepspeed.launcher.runner", "--num_gpus=1", f"--master_port={port}")
    return [*launcher, HERE.parent / "launch" / "train.py", *overrides]


def polyhead(job: Mapping[str, Any], overrides: Sequence[str], env: Mapping[str, str] | None = None) -> Turn:
    """Timed by its own `metrics.jsonl` and ended once that has enough lines."""
    run = Path(job["workdir"]) / "run"
    shutil.rmtree(run, ignore_errors=True)
    every = 10 if job["device"] == "cuda" else 1
    quiet = ["wandb.mode=offline", f"log.every_steps={every}", "eval.every_steps=0", "checkpoint.every_steps=0"]
    command = deepspeed([f"run.dir={run}", f"run.seed={job['seed']}", *quiet, *overrides])

    def timed_rows() -> list[dict[str, float]]:
        lines = (run / "metrics.jsonl").read_text().split("\n")[:-1] if (run / "metrics.jsonl").exists() else []
        return [json.loads(line) for line in lines][job["warmup_steps"] // every :][: job["steps"] // every]

    env = {"DS_ACCELERATOR": job["device"], **(env or {})}
    memory = watch(command, env, run.with_suffix(".log"), lambda: len(timed_rows()) == job["steps"] // every)
    rows = timed_rows()
    seconds = [row["train/target_tokens"] / row["perf/target_tokens_per_s"] for row in rows]
    return Turn(
        sum(row["train/target_tokens"] for row in rows) / sum(seconds),
        rows[-1]["perf/peak_memory_gb"] * 1e9 if job["device"] == "cuda" else memory,
        sum(row["perf/data_wait"] * part for row, part in zip(rows, seconds, strict=True)) / sum(seconds),
    )


def watch(command: Sequence[object], env: Mapping[str, str], log: Path, enough: Callable[[], bool]) -> int:
    """Run to the end, or until `enough`. Returns the summed memory peaks of all but DeepSpeed's two idle launchers."""
    peaks: dict[int, int] = {}
    with log.open("w") as output:
        root = psutil.Popen([*map(str, command)], env={**os.environ, **env}, stdout=output, stderr=subprocess.STDOUT)
    family = [root]
    try:
        while root.poll() is None and not enough():
            time.sleep(0.5)
            with suppress(psutil.Error, OSError, StopIteration):
                family = [root, *root.children(recursive=True)]
                for process in family:
                    # A process that lives for a moment may be a fork, which shows its parent's memory as its own.
                    settled = time.time() - process.create_time() > 3
                    if settled and not any(word.startswith("deepspeed.launcher.") for word in process.cmdline()):
                        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                        peaks[process.pid] = 1024 * int(next(s for s in status if s.startswith("VmHWM")).split()[1])
        if root.poll():
            raise SystemExit(f"a contender failed:\n{log.read_text()[-3000:]}")
    finally:
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(family, timeout=10)
    return sum(peaks.values())
