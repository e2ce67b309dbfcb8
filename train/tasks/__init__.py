"""A task defines what a model is trained to do: it builds the model, collates its batches and evaluates it.

The task NAME is two files in this folder, which are found by their names. NAME_config.py holds the class `Config`, a
`TaskConfig`, and imports no torch. NAME.py holds `TASK`, a subclass of `base.Task`. Start reading at base.py, then see
translation.py for a complete example.
"""

from polyhead.train.task_config import Metric, TaskConfig, updated

__all__ = ["Metric", "TaskConfig", "updated"]
