"""The `task` section of `counting.py`."""

from polyhead.train.tasks import Metric, TaskConfig


class Config(TaskConfig):
    metrics = {"perplexity": Metric("perplexity {:.2f}", higher=False)}
    data_kinds = ("numerals",)
