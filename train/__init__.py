"""Holds the models, their training and their decoding. Start reading at `trainer/trainer.py`.

It exports `Translator` with the types that it returns and raises. docs/python.md lists what else is public.
"""

from typing import TYPE_CHECKING, Any

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.imports import keep_released_paths
from polyhead.train.inference.lines import Translation

if TYPE_CHECKING:
    from polyhead.train.inference.translator import Translator

__all__ = ["Failure", "InputError", "Translation", "Translator"]

keep_released_paths(
    __name__,
    {
        "model_folder": [".storage.model_folder", "Description=.storage.model_folder:ModelMetadata"],
        "stack_cost": [".models.cost"],
        "translating": [],
        "translating.lines": [".inference.lines"],
        "translating.sentences": ["polyhead.data_pipeline.text.sentences"],
        "translator": [".inference.translator"],
        "writing": [".inference.generate"],
    },
)


def __getattr__(name: str) -> Any:
    # Imported on demand, so that checking a config does not wait for torch.
    if name == "Translator":
        from polyhead.train.inference.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
