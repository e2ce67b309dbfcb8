"""Fit the final model's length penalty on the validation set, for `decode.alpha=auto`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from polyhead.train.task_config import updated
from polyhead.train.tasks.base import Task
from polyhead.train.tasks.evaluation import Trial

log = logging.getLogger(__name__)

_STEP, _HIGHEST = 0.4, 3.0
_LEAST_GAIN = 0.3  # A step that gains less is within the noise of a validation set.
_FEWEST_SENTENCES, _MOST_SENTENCES = 300, 1000  # With fewer, the scores' noise would choose.


def fitted_alpha(task: Task, model: Any, trial: Trial) -> float:
    """Return the α near the model's own with the highest mean of BLEU and chrF. Every rank must call this.

    chrF alone favours outputs that are too long, and BLEU alone is noisy for a weak model.
    """
    start = trial.metadata.decode.alpha
    is_too_small = trial.data.manifest.splits[trial.split].pairs < _FEWEST_SENTENCES
    if trial.beam == 1 or trial.metadata.task != "translation" or is_too_small:
        return start
    log.info("fitting decode.alpha on the validation set")

    @cache
    def score(alpha: float) -> float:
        own = replace(trial, about=updated(trial.metadata, "decode", alpha=alpha), max_sentences=_MOST_SENTENCES)
        scores = task.evaluate(model, own).scores
        return (scores["bleu"] + scores["chrf"]) / 2

    alpha = climb(score, start)
    gain = score(alpha) - score(start)
    log.info("decode.alpha=%s gains %.2f over %s in the mean of BLEU and chrF", alpha, gain, start)
    return alpha


def climb(score: Callable[[float], float], alpha: float) -> float:
    """Step upwards, or else downwards, for as long as the score clearly rises, and return where that ends."""
    start = alpha
    for step in (_STEP, -_STEP):
        while 0 <= (further := round(alpha + step, 2)) <= _HIGHEST and score(further) > score(alpha) + _LEAST_GAIN:
            alpha = further
        if alpha != start:
            break
    return alpha
