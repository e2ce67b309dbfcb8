"""In grouped-query attention (Ainslie et al., 2023), heads share keys and values, so the KV cache is smaller."""

from pydantic import PositiveInt

from polyhead.train.nn.config import ModelConfig
from polyhead.train.nn.variant import Site, Variant


class GroupedQuery(Variant):
    """This variant gives every attention `groups` key and value heads.

    The default is half the number of heads, or their largest divisor below that.
    """

    fixed_shapes = True

    groups: PositiveInt | None = None

    def check(self, config: ModelConfig) -> None:
        if self.groups and config.heads % self.groups:
            raise ValueError(f"model.heads={config.heads} cannot form {self.groups} equal groups")
        if others := config.replacing("heads"):
            raise ValueError(f"its heads form equal groups, and {others[0]} changes their number")

    def key_value_heads(self, site: Site) -> int:
        heads = site.config.heads
        return self.groups or max(count for count in range(1, max(2, heads)) if heads % count == 0)


VARIANT = GroupedQuery
