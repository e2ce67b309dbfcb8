"""Load models for a command. Unlike a library, a command may tune its process's threads, allocator and collector."""

import argparse
import atexit
import gc
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import large_imports
from polyhead.launch.console.flags import engine_options
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.storage.model_folder import StoredModel

log = logging.getLogger(__name__)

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


def load_as_flagged(
    models: Sequence[str], options: argparse.Namespace, task: str | None = None, *, samples: bool = False
) -> TextToText:
    """Load models as the flags of `add_precision` and `add_fastest` say. `options` gets what `--fastest` chooses."""
    if not options.fastest:
        return load_text_to_text(models, options.device, task, **engine_options(options))
    if engine_options(options) != {"precision": "fp32", "engine": "torch", "shortlist": None}:
        raise InputError("--fastest chooses the engine, so leave out --engine, --precision and --shortlist.")
    model, options.engine, options.precision = load_fastest(models, options.device, samples=samples)
    log.info("translating with %s in %s", options.engine, options.precision)
    return model


def load_fastest(models: Sequence[str], device: str | None, *, samples: bool = False) -> tuple[TextToText, str, str]:
    """Load models into the fastest engine that can run them, and return them with its name and their precision.

    That is CTranslate2 in int8, if it is installed. It runs no ensemble, and cannot repeat its `samples`.
    """
    if not samples:
        with suppress(InputError):
            return load_text_to_text(models, device, precision="int8", engine="ctranslate2"), "ctranslate2", "int8"
    import torch

    from polyhead.train.devices import find_device

    has_bf16 = find_device(device).type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    precision = "bf16" if has_bf16 else "fp32"
    threads, model = torch.get_num_threads(), load_text_to_text(models, device, precision=precision)
    torch.set_num_threads(min(threads, torch.get_num_threads()))  # A rank may have only a share of the cores.
    return model, "torch", precision


@large_imports()
def load_language_model(path: str, device_name: str | None, *, precision: str = "fp32") -> tuple[Any, Any]:
    """Return the task of a stored GPT or Transformer-XL, and its model on the device."""
    from polyhead.train.devices import find_device, tune_host
    from polyhead.train.inference.precision import placed

    device, stored = find_device(device_name), StoredModel.load(path, tasks=("gpt", "transformer_xl"))
    tune_host(device, 1)
    return stored.metadata.make_task(stored.vocabulary), placed(stored.model, device, precision)
