"""This variant selects learned position embeddings (Gehring et al., 2017).

The table itself is in `nn/inputs.py`, because GPT and BERT use it too.
"""

from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import Variant


class LearnedPositions(Variant):
    """This variant only checks that `model.positions` is `learned` and that no other variant brings positions."""

    fixed_shapes = True

    def check(self, config: ModelConfig) -> None:
        for name in ("rotary", "relative_positions", "universal"):
            if name in config.variants:
                raise ValueError(
                    f"{name} brings its own positions. To add a table to them, set model.positions=learned"
                )
        if config.positions != "learned":
            raise ValueError(f"model.positions is {config.positions}")


VARIANT = LearnedPositions
