"""This package holds the built-in variants of the Transformer, one in each module.

Start reading at `Variant` in `nn/variant.py`, then at `rms_norm.py` for a short example. The names exported here are
what another package needs to write its own variant.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from polyhead.train.nn.variant import Site, Variant

if TYPE_CHECKING:
    from polyhead.data_pipeline.batch import Layout
    from polyhead.train.nn.cache import State
    from polyhead.train.nn.scoring import Scoring

__all__ = ["Layout", "Scoring", "Site", "State", "Variant"]

# These are imported on demand, so that reading a model's config does not wait for torch.
_MODULES = {"Layout": "data_pipeline.batch", "State": "train.nn.cache", "Scoring": "train.nn.scoring"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return pkgutil.resolve_name(f"polyhead.{_MODULES[name]}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
