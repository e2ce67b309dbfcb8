"""Report a run's metrics from rank 0 to `metrics.jsonl`, W&B and the terminal, and show its progress."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from polyhead.data_pipeline.progress import Bar
from polyhead.train.config import Config
from polyhead.train.monitoring.metrics import MetricsFile
from polyhead.train.monitoring.tracking import Tracker
from polyhead.train.storage.checkpoint import TrainerState
from polyhead.train.storage.history import METRICS
from polyhead.train.task_config import TaskConfig
from polyhead.train.tasks.evaluation import Evaluation

# The terminal shows these metrics, in these formats.
_FORMATS = {
    "train/loss": "loss {:.3f}",
    "train/lr": "lr {:.2e}",
    "train/grad_norm": "norm {:.2f}",
    "perf/target_tokens_per_s": "{:,.0f} tokens/s",
    "valid/loss": "valid loss {:.3f}",
}


class Reporter:
    """Sends each row of metrics to `metrics.jsonl`, W&B and the terminal. Only rank 0 has one."""

    def __init__(self, config: Config, run_id: str, state: TrainerState, facts: Mapping[str, Any]) -> None:
        self._metrics = MetricsFile(config.run.path / METRICS, state.step)
        self.tracker = Tracker(config, run_id, facts)
        self.progress = Progress(config.train.budget_used(state.step, state.seconds), type(config.task))

    def log(self, row: Mapping[str, Any], evaluation: Evaluation | None) -> None:
        if row["step"] or 0 not in self._metrics.steps:  # A run that begins anew has logged its initial model before.
            self._metrics.append(row)
        self.tracker.log(row, evaluation)
        self.progress.show(row)

    def close(self, exit_code: int) -> None:
        self.progress.close()
        self.tracker.close(exit_code)


class Progress:
    """Shows training's progress on stderr, as a bar on a terminal and as plain lines elsewhere.

    Progress is the share of the budget that is `spent`, so the time left is right whether steps or minutes end the run.
    """

    def __init__(self, spent: float, task: type[TaskConfig] = TaskConfig) -> None:
        self._task = task
        self._start, self._start_spent = time.perf_counter(), spent
        self._spent, self._figures = spent, ""
        bar = Bar(total=1.0, bar_format="{percentage:3.0f}%|{bar}| {desc}", miniters=0)
        self._bar = None if bar.disable else bar

    def advance(self, step: int, spent: float) -> None:
        self._spent = min(spent, 1.0)
        if self._bar is not None:
            self._bar.set_description_str(f"step {step:,}  {self._time_left()}  {self._figures}", refresh=False)
            self._bar.update(self._spent - self._bar.n)

    def show(self, row: Mapping[str, Any]) -> None:
        """Put a row's metrics on the bar. Print them as a line if there is no bar, or after a validation."""
        if not row["step"]:  # Scoring the initial model says nothing of the time that the steps will take.
            self._start = time.perf_counter()
        texts = {key: form.format(row[key]) for key, form in _FORMATS.items() if key in row}
        self._figures = "  ".join(text for key, text in texts.items() if not key.startswith("valid/"))
        if self._bar is None or "valid/loss" in row:
            figures = [*texts.values(), self._task.show(row, "valid/") if self._task.metrics else ""]
            line = f"step {row['step']:,} ({self._spent:.0%}, {self._time_left()})  {'  '.join(filter(None, figures))}"
            if general := self._task.show(row, "general/"):
                line += f"  general {general}"
            ways = [key.split("/")[1] for key in row if key.startswith("valid/") and key.endswith("/off_target")]
            for way in (way for way in ways if way != "off_target"):
                line += f"\n  {way}  {self._task.show(row, f'valid/{way}/')}"
            if sys.stderr is not None:
                with suppress(OSError):  # A terminal that has hung up, or a log on a full disk, must not end the run.
                    Bar.write(line, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _time_left(self) -> str:
        if not self._spent:
            return "the initial model"
        pace = (time.perf_counter() - self._start) / max(self._spent - self._start_spent, 1e-12)
        return f"{Bar.format_interval(pace * (1 - self._spent))} left"
