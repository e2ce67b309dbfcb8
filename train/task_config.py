"""Define the base class of the config's `task` section, and find a task's modules by its name.

The task NAME has its config in `train/tasks/NAME_config.py`, which does not import torch, and its code in
`train/tasks/NAME.py`.
"""

import re
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

from pydantic import PositiveFloat

from polyhead.data_pipeline.config import PAIRS, Section, Text
from polyhead.data_pipeline.imports import modules_in

_TASKS = "polyhead.train.tasks"


class Metric(NamedTuple):
    """Says how an evaluation metric is printed, and in which direction it improves."""

    form: str  # a format string, such as "BLEU {:.2f}"
    higher: bool  # whether a higher value is better

    @property
    def title(self) -> str:
        """Return the label without the number, such as "BLEU"."""
        return re.sub(r"\{.*\}", "", self.form).strip()

    @property
    def digits(self) -> str:
        """Return the format specification of the number, such as ".2f"."""
        return self.form.partition("{:")[2].partition("}")[0]


LOSS = Metric("loss {:.3f}", higher=False)


class TaskConfig(Section):
    """Holds the `task` section of the config. Each task subclasses it to add its own keys and metrics.

    The section is stored with every model, so a new key needs a default.
    """

    metrics: ClassVar[Mapping[str, Metric]] = {}  # what is printed, and what `eval.metric` may be beside the loss
    data_kinds: ClassVar[tuple[str, ...]] = (PAIRS,)
    starts_from: ClassVar[tuple[str, ...]] = ()  # the other tasks whose models `train.init_from` may name

    name: Text
    # The learning rate that trains a small model from scratch would wipe out what a large pretrained one knows.
    fine_tuning_lr: PositiveFloat | None = None

    def metric(self, name: str) -> Metric:
        return LOSS if name == "loss" else self.metrics[name]

    @classmethod
    def show(cls, scores: Mapping[str, Any], prefix: str = "", between: str = "  ") -> str:
        """Format the task's metrics as one line. Each is looked up in `scores` as `prefix` plus its name."""
        metrics = cls.metrics or {"loss": LOSS}
        found = {metric.form: scores.get(prefix + name) for name, metric in metrics.items()}
        return between.join(form.format(value) for form, value in found.items() if value is not None)

    def check(self, config: Any) -> None:
        """Raise ValueError if the run's whole config does not suit the task."""

    def adopt(self, config: Any, origin: Any, typed: Collection[str]) -> Any:
        """Return the config with any further settings that the task takes from the model in `train.init_from`.

        `origin` is that model's `ModelMetadata`, and `typed` holds the keys that the user set on the command line.
        """
        return config


def updated(config: Any, section: str, **keys: Any) -> Any:
    """Return a copy of the config with these keys of one section changed. The copy is not validated again."""
    return config.model_copy(update={section: getattr(config, section).model_copy(update=keys)})


def task_names() -> list[str]:
    return modules_in(_TASKS, "_config")


def config_of(name: str) -> type[TaskConfig]:
    """Return the `TaskConfig` subclass of the named task."""
    if name not in task_names():
        raise ValueError(f"unknown task.name {name}. The choices are {', '.join(task_names())}")
    return import_module(f"{_TASKS}.{name}_config").Config


def task_of(name: str) -> Any:
    """Import and return the named task's subclass of `tasks.base.Task`."""
    return import_module(f"{_TASKS}.{name}").TASK
