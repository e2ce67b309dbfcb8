"""Models, training and decoding. `Translator` is the public interface; the modules beneath are internal."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyhead.train.translator import Translator

__all__ = ["Translator"]


def __getattr__(name: str) -> Any:
    # Imported on demand, so that checking a config does not wait for torch.
    if name == "Translator":
        from polyhead.train.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
