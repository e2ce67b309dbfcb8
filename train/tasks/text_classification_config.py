"""This module defines the `task` section of the config for text classification."""

from polyhead.train.tasks.encoder_options import CLASSIFIER_METRICS, EncoderOptions


class Config(EncoderOptions):
    """The text classification task may start from a masked language model, and has no keys of its own."""

    metrics = CLASSIFIER_METRICS
    data_kinds = ("labelled",)
    starts_from = ("masked_lm",)
