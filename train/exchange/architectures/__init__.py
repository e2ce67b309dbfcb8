"""Each module here converts one Hugging Face architecture to and from Polyhead's model.

A new module is discovered automatically, and must implement the `Architecture` protocol. gpt2.py is a short example.
"""

import importlib
import pkgutil
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from torch import Tensor

from polyhead.train.exchange.hub import Repository
from polyhead.train.exchange.shapes import Unsupported, expect
from polyhead.train.storage.model_folder import StoredModel

__all__ = ["Architecture", "Exported", "Unsupported", "architectures", "expect"]


@dataclass(frozen=True)
class Exported:
    """This holds a converted model, for `to_huggingface.export` to write to disk."""

    config: dict[str, Any]  # config.json, without the dtype
    weights: dict[str, Tensor]
    pipeline: str  # the Hub's pipeline tag
    usage: str  # the model card's Python example, which runs in the export's folder
    # These are further files, as JSON or bytes. An imported tokenizer is written without being listed.
    files: dict[str, dict[str, Any] | bytes] = field(default_factory=dict)


class Architecture(Protocol):
    """An architecture is a module of this package that has these members."""

    MODEL_TYPES: tuple[str, ...]  # the values of `model_type` in config.json that it imports

    def read(self, repository: Repository) -> StoredModel:
        """Import the repository's model, or raise `Unsupported`.

        It may also raise KeyError for a missing weight or setting, and torch's errors for wrong shapes.
        """

    def fits(self, stored: StoredModel) -> bool:
        """Return whether this module's `write` is the one to export the model, or to say why it cannot."""

    def write(self, stored: StoredModel) -> Exported:
        """Convert the model for export, or raise `Unsupported` or InputError with the reason."""


def architectures() -> list[Architecture]:
    """Import and return all modules of this package, sorted by name."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [cast(Architecture, importlib.import_module(f"{__name__}.{name}")) for name in names]
