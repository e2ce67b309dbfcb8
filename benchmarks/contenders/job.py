"""Define the job that each contender's training driver reads, and the meter that times it and writes the result.

torch is imported late, because a driver must be able to read the job before torch reads its environment variables.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

MAX_PIECES = 256
SPECIAL_SYMBOLS = 4  # Eole and Sockeye add padding, unknown, start and end.

# The paper's Adam, at a rate low enough to need no schedule: a diverged model would not run at a typical speed.
LEARNING_RATE = 2e-4
ADAM_BETAS = (0.9, 0.98)
ADAM_EPSILON = 1e-9


@dataclass(frozen=True)
class Job:
    """Describes one timed training run. The text is already split into subwords, so no peer pays for a tokenizer."""

    source: str
    target: str
    vocab: str
    layers: int
    width: int
    ffn_width: int
    heads: int
    dropout: float
    inner_dropout: float
    label_smoothing: float
    batch_tokens: int
    precision: str
    device: str
    warmup_steps: int
    steps: int
    seed: int
    workdir: str

    def __post_init__(self) -> None:
        if self.precision not in ("fp32", "bf16"):
            raise ValueError(f"precision must be fp32 or bf16, not {self.precision!r}")
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f"device must be cpu or cuda, not {self.device!r}")
        if self.warmup_steps < 1 or self.steps < 1:
            raise ValueError("warmup_steps and steps must be at least 1: the clock starts at the end of a step")

    def pieces(self) -> list[str]:
        """Read the vocabulary. Not `splitlines`, which also splits at characters that can be pieces."""
        return Path(self.vocab).read_bytes().decode().removesuffix("\n").split("\n")

    def folder(self, peer: str) -> Path:
        """Make the peer's own scratch folder, so that peers can share a `workdir`."""
        path = Path(self.workdir, peer)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def paper_parameters(self) -> int:
        """Count the parameters of the paper's model at this size, with biases in every layer and none on the output."""
        attention = 4 * (self.width + 1) * self.width
        ffn = 2 * self.width * self.ffn_width + self.ffn_width + self.width
        norm = 2 * self.width
        embedding = (len(self.pieces()) + SPECIAL_SYMBOLS) * self.width
        return embedding + self.layers * (3 * attention + 2 * ffn + 5 * norm)


def read_command_line() -> tuple[Job, Path]:
    """Return the job and the path for its result. Keys that `Job` does not name are the caller's own."""
    parser = argparse.ArgumentParser(description="Time a peer's training steps.")
    parser.add_argument("job", type=Path, help="JSON file that describes the run")
    parser.add_argument("result", type=Path, help="JSON file to write")
    args = parser.parse_args()
    args.result.unlink(missing_ok=True)  # A failed run must not leave an older result to be read.
    settings = json.loads(args.job.read_bytes())
    try:
        return Job(**{field.name: settings[field.name] for field in fields(Job)}), args.result
    except KeyError as error:
        parser.error(f"{args.job} lacks {error}")
    except ValueError as error:
        parser.error(str(error))


class _FinishedError(BaseException):
    """Leaves the peer's training loop before it validates or saves.

    It is not an `Exception`, which the peers would log as a crash.
    """


class Meter:
    """Times the steps after the warm-up, from the end of one step to the end of another, so loading counts."""

    def __init__(self, job: Job) -> None:
        import torch

        if job.device == "cuda" and not torch.cuda.is_available():  # Sockeye would fall back to the CPU.
            raise SystemExit("device is cuda, but the peers' torch sees no GPU")
        self.job = job
        self.threads = torch.get_num_threads
        self.synchronize = torch.cuda.synchronize
        self.gpu_bytes = torch.cuda.max_memory_reserved
        self.done = 0
        self.parameters = 0
        self.start = self.end = 0.0
        # Summed where the batch lies and read once at the end, so that counting never waits for a GPU.
        self.source_tokens: torch.Tensor | int = 0
        self.target_tokens: torch.Tensor | int = 0

    def check_model(self, model: torch.nn.Module) -> None:
        """Refuse a model of the wrong size, such as one whose embeddings are not tied."""
        self.parameters = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        expected = self.job.paper_parameters()
        print(f"{self.parameters:,} parameters (the paper's model: {expected:,}), {self.threads()} threads")
        # The peers differ from the paper in a few biases and norms, whose share falls as the width grows.
        if abs(self.parameters - expected) > expected * 4 / self.job.width:
            raise RuntimeError(f"the peer built {self.parameters:,} parameters, not about {expected:,}")

    def step(self, source_tokens: torch.Tensor, target_tokens: torch.Tensor) -> None:
        """Record an optimizer step that has just ended, and stop the peer after the last one."""
        self.done += 1
        if self.done == self.job.warmup_steps:
            self.start = self._now()
        elif self.done > self.job.warmup_steps:
            self.source_tokens = self.source_tokens + source_tokens
            self.target_tokens = self.target_tokens + target_tokens
            if self.done == self.job.warmup_steps + self.job.steps:
                self.end = self._now()
                raise _FinishedError

    def run(self, train: Callable[[], object], result: Path) -> None:
        """Call the peer's entry point, which must reach `step` after every update, and write the result."""
        try:
            train()
        except _FinishedError:
            report = {
                "seconds": self.end - self.start,
                "source_tokens": int(self.source_tokens),
                "target_tokens": int(self.target_tokens),
                "steps": self.job.steps,
                "parameters": self.parameters,
                "gpu_bytes": self.gpu_bytes() if self.job.device == "cuda" else 0,
            }
            result.write_text(json.dumps(report) + "\n", encoding="utf-8")
        else:
            raise RuntimeError(f"the peer stopped after {self.done} steps")

    def _now(self) -> float:
        if self.job.device == "cuda":
            self.synchronize()
        return time.perf_counter()
