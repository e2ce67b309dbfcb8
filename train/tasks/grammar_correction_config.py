"""This module defines the `task` section of the config for grammar correction."""

from polyhead.train.tasks import Metric
from polyhead.train.tasks.text_to_text import TextToTextConfig


class Config(TextToTextConfig):
    """The grammar correction task adds `margin`, the gain in log-probability (in nats) that an edit needs to be kept.

    If it is None, the search's output is kept as it is.
    """

    metrics = {
        "gleu": Metric("GLEU {:.2f}", higher=True),
        "uncorrected_gleu": Metric("uncorrected {:.2f}", higher=True),
    }
    data_kinds = ("corrections",)

    margin: float | None = None
