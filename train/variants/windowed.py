"""This variant implements sliding-window, or restricted, self-attention (Vaswani et al., 2017, section 4)."""

from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import Site, Variant


class Windowed(Variant):
    """This variant lets a token attend only to the tokens at most `model.window` positions away."""

    def check(self, config: ModelConfig) -> None:
        if config.window is None:
            raise ValueError("model.window is null. Give it a number of positions")

    def window(self, site: Site) -> int | None:
        return None if site.kind == "cross" else site.config.window


VARIANT = Windowed
