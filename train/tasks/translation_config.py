"""This module defines the `task` section of the config for translation."""

from typing import Any

from polyhead.train.tasks import Metric, TaskConfig


class Config(TaskConfig):
    """The translation task requires an encoder and a decoder, and has no keys of its own."""

    metrics = {"bleu": Metric("BLEU {:.2f}", higher=True), "chrf": Metric("chrF {:.2f}", higher=True)}
    metrics |= {"off_target": Metric("wrong language {:.1%}", higher=False)}  # Only several directions have this.

    def check(self, config: Any) -> None:
        if config.eval.metric == "off_target":
            raise ValueError("eval.metric=off_target says nothing of quality. Choose bleu, chrf or loss")
        if not (config.model.encoder_layers and config.model.decoder_layers):
            raise ValueError(f"{self.name} needs model.encoder_layers and model.decoder_layers of 1 or more")
