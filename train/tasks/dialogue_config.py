"""This module defines the `task` section of the config for dialogue."""

from polyhead.train.tasks import Metric
from polyhead.train.tasks.text_to_text import TruncatingConfig


class Config(TruncatingConfig):
    """The dialogue task declares its metrics and its kind of data, and has no keys of its own."""

    metrics = {
        "perplexity": Metric("perplexity {:.2f}", higher=False),
        "distinct_1": Metric("distinct-1 {:.3f}", higher=True),
        "distinct_2": Metric("distinct-2 {:.3f}", higher=True),
        "own_context": Metric("likelier after its own context {:.1%}", higher=True),
    }
    data_kinds = ("dialogues",)
