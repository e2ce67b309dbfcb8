"""Load models for a command. Unlike a library, a command may tune its process's threads, allocator and collector."""

import atexit
import gc
from collections.abc import Sequence
from typing import Any

from polyhead.data_pipeline.imports import large_imports
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.storage.model_folder import StoredModel

# Python's last search for garbage among torch's objects would take a tenth of a short command.
atexit.register(gc.freeze)


@large_imports()
def load_text_to_text(
    models: Sequence[str],
    device: str | None,
    task: str | None = None,
    *,
    precision: str = "fp32",
    engine: str = "torch",
    shortlist: str | None = None,
) -> TextToText:
    """Load a model, or an ensemble of several. If `task` is given, they must be models for that task."""
    model = TextToText.load(models, device, task and [task], precision=precision, engine=engine, shortlist=shortlist)
    if engine == "torch":
        from polyhead.train.devices import find_device, tune_host

        tune_host(find_device(device), 1)
    return model


@large_imports()
def load_language_model(path: str, device_name: str | None, *, precision: str = "fp32") -> tuple[Any, Any]:
    """Return the task of a stored GPT or Transformer-XL, and its model on the device."""
    from polyhead.train.devices import find_device, tune_host
    from polyhead.train.inference.precision import placed

    device, stored = find_device(device_name), StoredModel.load(path, tasks=("gpt", "transformer_xl"))
    tune_host(device, 1)
    return stored.metadata.make_task(stored.vocabulary), placed(stored.model, device, precision)
