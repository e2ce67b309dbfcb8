"""Polyhead from Python: train a model, score it and translate with it. docs/python.md describes each name."""

from typing import TYPE_CHECKING, Any

import polyhead.train
from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.launch.api.evaluation import evaluate
from polyhead.launch.api.results import Results, Scores
from polyhead.launch.api.training import train
from polyhead.train import Translation
from polyhead.train.distributed.stopping import Stopped

if TYPE_CHECKING:
    from polyhead.train import Translator

__all__ = ["Failure", "InputError", "Results", "Scores", "Stopped", "Translation", "Translator", "evaluate", "train"]


def __getattr__(name: str) -> Any:
    # `Translator` is imported on demand, so that a program that only trains does not load torch itself.
    if name == "Translator":
        return polyhead.train.Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
