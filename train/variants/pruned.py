"""This variant gives each layer its own number of heads, as `polyhead prune` leaves them (Voita et al., 2019)."""

from pydantic import NonNegativeInt

from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import Site, Variant


class Pruned(Variant):
    """This variant lists each layer's number of heads, for each kind of attention. An empty list keeps all heads."""

    fixed_shapes = True

    encoder: tuple[NonNegativeInt, ...] = ()
    decoder: tuple[NonNegativeInt, ...] = ()
    cross: tuple[NonNegativeInt, ...] = ()

    def check(self, config: ModelConfig) -> None:
        for kind, counts in self:
            layers = config.encoder_layers if kind == "encoder" else config.decoder_layers
            blocks = min(1, layers) if "universal" in config.variants else layers
            if counts and len(counts) != blocks:
                raise ValueError(f"its {kind} lists the heads of {len(counts)} blocks, and there are {blocks}")
        if self.cross and not any(self.cross):
            raise ValueError("without a head of cross attention, nothing reads the source")

    def heads(self, site: Site) -> int | None:
        counts = getattr(self, site.kind)
        return counts[site.depth] if counts else None


VARIANT = Pruned
